"""What every fitted model can do: its attributes, answers, updates and saving."""

from __future__ import annotations

import threading
from typing import Any, ClassVar, NamedTuple, Self, TextIO

import numpy as np

from tritonmf.data.columns import read_only
from tritonmf.data.interactions import as_interactions
from tritonmf.devices import resolve_device, scoring_backend
from tritonmf.files import AnyPath
from tritonmf.models.plan import Plan, Record
from tritonmf.models.storage import StoredModel, write_model
from tritonmf.serving import answers
from tritonmf.serving.arguments import check_flag, check_unknown, checked_k
from tritonmf.serving.audience import Audience
from tritonmf.serving.evaluation import Holdout
from tritonmf.serving.lists import BestItems, Neighbours, Queries
from tritonmf.serving.loss import loss
from tritonmf.serving.recommendations import Recommendations, write_tables
from tritonmf.serving.scorer import Scorer
from tritonmf.serving.state import Fitted
from tritonmf.serving.updating import folded_in, updated


class NotFittedError(ValueError, AttributeError):
    """A model was asked for something that only a fit gives it."""


class _State(NamedTuple):
    """Replaced whole, so a call in another thread sees the model before an update or after it."""

    scorer: Scorer
    device: str
    plan: Plan
    history: list[Record]
    updating: threading.Lock


class FittedModel:
    """The fitted half of a model. Its methods may be called from several threads at once.

    Wherever data is taken, `Interactions`, a path, a data frame and a sparse matrix all work.
    """

    name: ClassVar[str]  # on the command line and in a saved file
    _state: _State | None = None

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The constructor's keywords."""
        raise NotImplementedError

    def _adopt(self, fitted: Fitted, device: str, plan: Plan, history: list[Record]) -> None:
        self._state = _State(Scorer(fitted, scoring_backend(device)), device, plan, history, threading.Lock())

    @property
    def _current(self) -> _State:
        if self._state is None:
            raise NotFittedError(f"this {type(self).__name__} is not fitted yet: call fit(data) first")
        return self._state

    @property
    def _fitted(self) -> Fitted:
        return self._current.scorer.fitted

    def __sklearn_is_fitted__(self) -> bool:
        return self._state is not None

    def __getstate__(self) -> dict[str, Any]:
        state = self._state
        return vars(self) | {
            "_state": state and (state.scorer.fitted, state.device, state.plan, state.history)
        }

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes, _state=None)
        if attributes["_state"] is not None:
            fitted, device, plan, history = attributes["_state"]
            try:
                device = resolve_device(device)
            except ValueError:
                device = "cpu"  # The model has moved to a machine without the GPU that fitted it.
            self._adopt(fitted, device, plan, history)

    @property
    def user_ids(self) -> np.ndarray:
        """The id of each row of `user_factors`."""
        return self._current.scorer.audience.ids.array

    @property
    def item_ids(self) -> np.ndarray:
        """The id of each row of `item_factors`."""
        return self._current.scorer.base.items.array

    @property
    def user_factors(self) -> np.ndarray:
        """float32 [users, factors], read-only. To serve changed factors, pass them to `from_factors`."""
        return read_only(self._fitted.user_factors)

    @property
    def item_factors(self) -> np.ndarray:
        """float32 [items, factors], read-only."""
        return read_only(self._current.scorer.base.item_factors)

    @property
    def user_biases(self) -> np.ndarray:
        """float32 [users]; zeros in a model without biases."""
        return read_only(self._fitted.user_biases)

    @property
    def item_biases(self) -> np.ndarray:
        """float32 [items]; zeros in a model without biases."""
        return read_only(self._current.scorer.base.item_biases)

    @property
    def global_mean(self) -> float:
        """The mean training rating; zero in a model without biases."""
        return self._current.scorer.base.objective.mean

    @property
    def history(self) -> list[Record]:
        """A record for each iteration: `iteration`, `seconds` and the validation metric."""
        return self._current.history

    @property
    def plan(self) -> Plan:
        """The device, the kernel configuration and what each "auto" became. Print it."""
        return self._current.plan

    def predict(self, users: Any, items: Any, clip: bool = True, unknown: str = "error") -> np.ndarray:
        """A float32 score for each (user, item) pair. A single id on either side pairs with all the others.

        `clip` keeps ratings within the training range. An unknown id raises KeyError; with
        `unknown="baseline"` it is answered from the mean and the known bias, or from the item's popularity.
        """
        return answers.predict(self._current.scorer, users, items, clip, unknown)

    def recommend(
        self,
        users: Any = None,
        k: int = 10,
        exclude_seen: bool = True,
        candidates: Any = None,
        exclude: Any = None,
        unknown: str = "error",
    ) -> Recommendations:
        """The k best items for one user, a list of users, or all of them. Scores are not clipped.

        `candidates` (only these) and `exclude` (never these) are item ids for all the users, or (user, item)
        data for each. They apply before the best are taken, and exclusion wins. An unknown user or candidate
        raises KeyError; `unknown="baseline"` lists popular or well-rated items for such a user, and `"skip"`
        lists nothing.
        """
        return _best_items(
            self._current.scorer, None, users, k, exclude_seen, candidates, exclude, unknown
        ).run()

    def recommend_for(
        self,
        data: Any,
        k: int = 10,
        exclude_seen: bool = True,
        candidates: Any = None,
        exclude: Any = None,
        unknown: str = "error",
    ) -> Recommendations:
        """`recommend` for users given by their entries alone, in the order of `data.user_ids`.

        Each is solved exactly against the fitted items, and the model does not change. An entry with an
        unknown item raises KeyError, and is left out with `unknown="skip"` or `"baseline"`.
        """
        scorer = self._current.scorer
        checked_k(k)
        check_unknown(unknown)
        audience = folded_in(scorer, data, unknown)
        return _best_items(scorer, audience, None, k, exclude_seen, candidates, exclude, unknown).run()

    def write_recommendations(
        self,
        target: AnyPath | TextIO,
        users: Any = None,
        k: int = 10,
        exclude_seen: bool = True,
        candidates: Any = None,
        exclude: Any = None,
        unknown: str = "error",
    ) -> None:
        """Stream what `recommend` would return, in bounded memory, under the header user,item,score.

        `target` is a text stream or a path: Parquet if it ends in .parquet, and otherwise CSV.
        """
        search = _best_items(self._current.scorer, None, users, k, exclude_seen, candidates, exclude, unknown)
        write_tables(search.tables(), target)

    def similar_items(
        self, items: Any, k: int = 10, candidates: Any = None, exclude: Any = None, unknown: str = "error"
    ) -> Recommendations:
        """The k nearest items to each, by the cosine of their vectors, without the item itself.

        The filters are those of `recommend`. With `unknown="skip"` an unknown item has no list.
        """
        scorer = self._current.scorer
        directions, ids = scorer.item_directions, scorer.base.items
        return Neighbours(directions, ids, "item", items, k, candidates, exclude, unknown).run()

    def similar_users(
        self, users: Any, k: int = 10, candidates: Any = None, exclude: Any = None, unknown: str = "error"
    ) -> Recommendations:
        """`similar_items` among users. The neighbours are in the result's `items`."""
        scorer = self._current.scorer
        directions, ids = scorer.user_directions, scorer.audience.ids
        return Neighbours(directions, ids, "user", users, k, candidates, exclude, unknown).run()

    def explain(self, user: Any, item: Any, k: int = 5) -> Recommendations:
        """The k items of a user's history that add most to the score of `item`, and what each adds.

        Over the whole history these sum to the score of the user's exact solve, less the mean and item bias.
        """
        return answers.explain(self._current.scorer, user, item, k)

    def update(self, data: Any) -> Self:
        """Merge new events into the history, and solve the users that they touch and any new items.

        Other vectors stay bit for bit, so refit now and then. After an error the model is as it was.
        """
        with self._current.updating:
            state, events = self._current, as_interactions(data)
            if len(events):
                self._state = _State(updated(state.scorer, events), *state[1:])
        return self

    def user_vectors(self, users: Any = None, *, data: Any = None) -> tuple[np.ndarray, np.ndarray]:
        """`(ids, vectors)` to query an inner-product index of `item_vectors` with.

        `users` picks some. With `data`, the users are those of its entries, solved as in `recommend_for`.
        """
        scorer = self._current.scorer
        audience = scorer.audience if data is None else folded_in(scorer, data, "error")
        return answers.user_vectors(audience, users)

    def item_vectors(self) -> tuple[np.ndarray, np.ndarray]:
        """`(ids, vectors)` of the items that `recommend` can list. Inner products rank as it does.

        A model with biases has one more column: the bias here, and 1 in `user_vectors`.
        """
        return answers.item_vectors(self._current.scorer)

    def loss(self, data: Any) -> float:
        """The objective that a fit minimises, on this data: a sum with penalties, in the values' units."""
        return loss(self._current.scorer, data)

    def evaluate(self, test: Any, k: int = 10, unknown: str = "skip") -> dict[str, Any]:
        """Quality on held-out entries, with counts of those `evaluated`, `unknown` and `seen` in training.

        Ratings give `rmse` and `mae`. Implicit feedback gives `precision`, `recall`, `ndcg`, `map`,
        `hit_rate` and `coverage` of the top k, over users with test entries above zero. Entries with an
        unknown id are skipped, with a warning past a tenth; `unknown="baseline"` scores them, and `"error"`
        raises KeyError.
        """
        scorer = self._current.scorer
        holdout = Holdout(scorer.fitted, test, k, unknown)
        holdout.warn()
        return holdout.metrics(scorer)

    def evaluate_baseline(self, test: Any, k: int = 10, unknown: str = "skip") -> dict[str, Any]:
        """`evaluate` for what a model must beat: popularity, or the mean and biases fitted alone."""
        scorer = self._current.scorer
        return Holdout(scorer.fitted, test, k, unknown).baseline_metrics(scorer)

    def save(self, path: AnyPath) -> None:
        """Write factors, ids, training entries and settings to one file, atomically. `tmf.load` reads it."""
        state = self._current
        write_model(
            path, StoredModel(self.name, self.get_params(), state.scorer.fitted, state.plan, state.history)
        )


def _best_items(
    scorer: Scorer,
    audience: Audience | None,
    users: Any,
    k: int,
    exclude_seen: bool,
    candidates: Any,
    exclude: Any,
    unknown: str,
) -> BestItems:
    check_flag("exclude_seen", exclude_seen)
    audience = audience or scorer.audience
    queries = Queries.of(audience.ids, users, "user", unknown)
    return BestItems(scorer, audience, queries, k, exclude_seen, candidates, exclude, unknown)
