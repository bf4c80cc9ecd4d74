"""A fitted model on a scoring backend, with everything that is worth deriving only once."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from tritonmf.layout.catalog import norms_of
from tritonmf.protocols.scoring import NO_ITEM, Catalog, Exclusions, Scoring
from tritonmf.serving.arguments import any_unknown
from tritonmf.serving.audience import Audience
from tritonmf.serving.folding import RowSolver
from tritonmf.serving.history import tally
from tritonmf.serving.pieces import in_pieces
from tritonmf.serving.state import Fitted

FEW_PAIRS = 1 << 12
OF_ITEMS_ALONE = ("empty_items", "items", "item_directions", "user_solver")


class Shelf:
    """The items that one kind of list is drawn from."""

    def __init__(
        self, scoring: Scoring, vectors: np.ndarray, biases: np.ndarray, members: np.ndarray
    ) -> None:
        self.scoring, self.vectors, self.biases, self.members = scoring, vectors, biases, members

    @cached_property
    def placed(self) -> Any:
        return self.scoring.place(self.vectors)

    @cached_property
    def _catalog(self) -> Catalog:
        return self.scoring.catalog(self.vectors, self.biases, self.members)

    @cached_property
    def _is_member(self) -> np.ndarray:
        mask = np.zeros(len(self.vectors), bool)
        mask[self.members] = True
        return mask

    def holds(self, items: np.ndarray) -> np.ndarray:
        """Whether each item is a member."""
        return self._is_member.take(items)

    def only(self, items: np.ndarray) -> Shelf:
        """The members among some ascending int32 items."""
        return Shelf(self.scoring, self.vectors, self.biases, items[self.holds(items)])

    def top_k(self, queries: np.ndarray, k: int, excluded: Exclusions) -> np.ndarray:
        """Keys [queries, k], with k cut to the number of members."""
        k = min(k, len(self.members))
        if k == 0 or len(queries) == 0:
            return np.full((len(queries), k), NO_ITEM)
        return self._catalog.top_k(queries, k, excluded)


class Scorer:
    """It serves one state of a model, so nothing cached here goes stale. Threads may share it."""

    def __init__(self, fitted: Fitted, scoring: Scoring) -> None:
        self.audience, self.scoring = Audience(fitted), scoring

    @property
    def fitted(self) -> Fitted:
        """The whole model. The first use after an update copies its tables."""
        return self.audience.whole

    @property
    def base(self) -> Fitted:
        """The items and settings, at no cost. Its users may be out of date."""
        return self.audience.base

    @property
    def _has_history(self) -> bool:
        return len(self.base.events) > 0 or self.audience.aside.size > 0

    def successor(self, audience: Audience) -> Scorer:
        """The scorer after an update that changed no item. It keeps what was derived from the items alone."""
        scorer, derived = Scorer.__new__(Scorer), vars(self)
        scorer.audience, scorer.scoring = audience, self.scoring
        for name in OF_ITEMS_ALONE if self._has_history else ():
            if name in derived:
                setattr(scorer, name, derived[name])
        return scorer

    def predict(self, users: np.ndarray, items: np.ndarray, clip: bool) -> np.ndarray:
        """The score of each pair of rows. Where either is -1, it is the baseline's."""
        baseline = any_unknown(users) or any_unknown(items)
        scores = self._with_baseline(users, items) if baseline else self.known_scores(users, items)
        return scores.clip(*self.base.value_range, out=scores) if clip and self.base.value_range else scores

    def known_scores(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        """The unclipped scores of pairs of known rows."""
        scores, base = self._products(users, items), self.base
        if base.objective.implicit:
            return scores
        audience = self.audience.for_reading(len(users))

        def add_biases(part: slice) -> None:
            scores[part] += base.item_biases.take(items[part])
            scores[part] += audience.offsets(users[part])

        in_pieces(add_biases, len(scores))
        return scores

    def _with_baseline(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        base, known = self.base, (users >= 0) & (items >= 0)
        scores = np.zeros(len(users), np.float32)
        scores[known] = self.known_scores(users[known], items[known])
        if not base.objective.implicit:
            users, items = users[~known], items[~known]
            offsets = self.audience.for_reading(len(users)).offsets(users)
            scores[~known] = base.item_biases[items] * (items >= 0) + offsets
        elif (strangers := (items >= 0) & ~known).any():
            scores[strangers] = self.popular.biases[items[strangers]]
        return scores

    def _products(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        """A few users bring their own vectors, so that the whole table is neither merged nor placed."""
        if len(users) > min(FEW_PAIRS, len(self.audience.ids) // 2):
            return self.scoring.pairs(self._placed_users, self.items.placed, users, items)
        vectors = self.scoring.place(self.audience.vectors(users))
        return self.scoring.pairs(vectors, self.items.placed, np.arange(len(users)), items)

    @cached_property
    def _placed_users(self) -> Any:
        return self.scoring.place(self.fitted.user_factors)

    @cached_property
    def empty_items(self) -> np.ndarray:
        """True for an item that the model knows nothing about: no entries, a zero vector and no bias."""
        base = self.base
        empty = (base.item_factors[:, 0] == 0) & (base.item_biases == 0)
        empty[empty] = ~base.item_factors[empty].any(axis=1)
        if empty.any():
            empty &= tally(base.events.items, len(empty)) == 0
        return empty

    @cached_property
    def items(self) -> Shelf:
        """What `recommend` lists. An empty item's score of zero would outrank every negative one."""
        base = self.base
        listed = ~self.empty_items if self._has_history else np.ones(len(base.items), bool)
        return Shelf(self.scoring, base.item_factors, base.item_biases, _numbers(listed))

    @cached_property
    def popular(self) -> Shelf:
        """The same items with no vectors, and as their biases the share of users who prefer each."""
        fitted = self.fitted
        events = fitted.events.merged(fitted.duplicates)
        preferred = events.items if events.values is None else events.items[events.values > 0]
        shares = tally(preferred, len(fitted.items)) / max(1, np.count_nonzero(np.diff(events.offsets)))
        vectors = np.zeros((len(shares), 1), np.float32)
        return Shelf(self.scoring, vectors, shares.astype(np.float32), self.items.members)

    @cached_property
    def item_directions(self) -> Shelf:
        return self._directions(self.base.item_factors)

    @cached_property
    def user_directions(self) -> Shelf:
        return self._directions(self.fitted.user_factors)

    def _directions(self, vectors: np.ndarray) -> Shelf:
        """Unit vectors, whose products are cosines. A zero vector has no direction."""
        norms = norms_of(vectors)[:, None]
        units = np.divide(vectors, norms, out=np.zeros_like(vectors), where=norms > 0)
        return Shelf(self.scoring, units, np.zeros(len(units), np.float32), _numbers(norms > 0))

    @cached_property
    def user_solver(self) -> RowSolver:
        return RowSolver(self.base, self.base.item_factors, self.base.item_biases)


def _numbers(mask: np.ndarray) -> np.ndarray:
    return np.flatnonzero(mask).astype(np.int32)
