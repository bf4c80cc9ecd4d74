"""Quality on held-out entries: errors for ratings, and ranking metrics for implicit feedback."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from tritonmf.data.columns import chunks
from tritonmf.data.interactions import as_interactions
from tritonmf.protocols.scoring import Scoring
from tritonmf.serving import history
from tritonmf.serving.arguments import check_unknown, check_values, checked_k, recode
from tritonmf.serving.baseline import biases_alone
from tritonmf.serving.lists import BestItems, Lists, Queries
from tritonmf.serving.scorer import Scorer
from tritonmf.serving.state import Fitted

RANKING_METRICS = ("precision", "recall", "ndcg", "map", "hit_rate")


def evaluate(
    fitted: Fitted, scoring: Scoring, test: Any, k: int = 10, unknown: str = "skip"
) -> dict[str, Any]:
    """The metrics and counts of a model on test data. To repeat this while fitting, keep a `Holdout`."""
    return Holdout(fitted, test, k, unknown).metrics(Scorer(fitted, scoring))


class Holdout:
    """Test data matched once to a model's ids and history. It then measures any factors that share them.

    `counts` has the entries that are `evaluated`, that have an `unknown` id, and whose pair was `seen` in
    training. A seen rating is still predicted; a seen item cannot be listed, so it is skipped.
    """

    def __init__(self, fitted: Fitted, test: Any, k: int = 10, unknown: str = "skip") -> None:
        self.k = checked_k(k)
        check_unknown(unknown)
        test, implicit = as_interactions(test), fitted.objective.implicit
        if len(test) == 0:
            raise ValueError("the test data has no entries")
        check_values(test, implicit)
        users = recode(fitted.users, test.user_index, test.user_codes, "user", unknown)
        items = recode(fitted.items, test.item_index, test.item_codes, "item", unknown)
        known, seen = (users >= 0) & (items >= 0), np.zeros(len(test), bool)
        seen[known] = history.contains(fitted.events.offsets, fitted.events.items, users[known], items[known])
        used = (known | (unknown == "baseline")) & ~(seen & implicit)
        skipped = len(test) - int(used.sum())
        if implicit:
            used &= test.values is None or test.values > 0
            # An unknown item keeps a number of its own, past the model's, so that it counts as one miss.
            items = np.where(items < 0, test.item_codes + len(fitted.items), items)
            distinct, rows = np.unique(test.user_codes[used], return_inverse=True)
            self.relevant = history.grouped(rows, items[used], len(distinct)).merged("max")
            self.queries = Queries(distinct, fitted.users.find(test.user_index)[distinct])
        else:
            assert test.values is not None
            self.users, self.items, self.values = users[used], items[used], test.values[used]
        self.counts = {"evaluated": int(used.sum()), "unknown": int((~known).sum()), "seen": int(seen.sum())}
        self.skipped, self.total = skipped, len(test)

    def warn(self) -> None:
        """Warn the caller's caller if the figures leave out much of the test data."""
        skipped, total = self.skipped, self.total
        if skipped > total / 10:
            counts = (
                "{unknown:,} have a user or item that the model lacks, and {seen:,} were seen in training"
            )
            message = f"{skipped:,} of {total:,} test entries were skipped: {counts.format_map(self.counts)}"
            warnings.warn(message, stacklevel=3)
        elif not self.counts["evaluated"]:
            warnings.warn("no test entry is above zero, so there is nothing to measure", stacklevel=3)

    def metrics(self, scorer: Scorer) -> dict[str, Any]:
        """The model's metrics and the counts. With nothing evaluated, the metrics are NaN."""
        if not scorer.base.objective.implicit:
            return self._errors(scorer) | self.counts
        search = BestItems(scorer, scorer.audience, self.queries, self.k)
        return self._ranking(search, search.lists) | self.counts

    def baseline_metrics(self, scorer: Scorer) -> dict[str, Any]:
        """The same for popularity, or for the mean and biases fitted alone."""
        if not scorer.base.objective.implicit:
            return self.metrics(Scorer(biases_alone(scorer.fitted), scorer.scoring))
        search = BestItems(scorer, scorer.audience, self.queries, self.k)
        return self._ranking(search, search.popular_lists) | self.counts

    def _errors(self, scorer: Scorer) -> dict[str, float]:
        squares = absolutes = 0.0
        for part in chunks(len(self.values)):
            predicted = scorer.predict(self.users[part], self.items[part], clip=True)
            errors = np.abs(predicted.astype(np.float64) - self.values[part])
            squares, absolutes = squares + float(np.square(errors).sum()), absolutes + float(errors.sum())
        count = len(self.values) or np.nan
        return {"rmse": (squares / count) ** 0.5, "mae": absolutes / count}

    def _ranking(self, search: BestItems, lists_of: Callable[[slice], Lists]) -> dict[str, float]:
        relevant, sizes = self.relevant, np.diff(self.relevant.offsets)
        sums, listed = np.zeros(len(RANKING_METRICS)), np.zeros(len(search.index), bool)
        for part in search.parts():
            counts, _, items = lists_of(part)
            offsets = history.offsets_of(np.broadcast_to(counts, len(sizes[part])))
            rows = history.row_of_entries(offsets)
            hits = np.flatnonzero(
                history.contains(relevant.offsets[part.start :], relevant.items, rows, items)
            )
            sums += _ranking_sums(rows[hits], hits - offsets[rows[hits]], sizes[part], self.k)
            listed[items] = True
        means = dict(zip(RANKING_METRICS, (sums / (len(sizes) or np.nan)).tolist(), strict=True))
        return means | {"coverage": float(listed.mean()) if len(sizes) else np.nan}


def _ranking_sums(rows: np.ndarray, ranks: np.ndarray, sizes: np.ndarray, k: int) -> list[float]:
    """The metrics summed over users, from each hit's user and rank (from 0), and each user's test items."""
    hits = np.bincount(rows, minlength=len(sizes))
    ideal_hits = np.minimum(sizes, min(k, int(sizes.max(initial=0))))[rows]
    ideal_gains = np.cumsum(1 / np.log2(np.arange(ideal_hits.max(initial=0)) + 2))[ideal_hits - 1]
    hits_so_far = np.arange(1, len(rows) + 1) - history.offsets_of(hits)[rows]
    return [
        len(rows) / k,
        (hits / sizes).sum(),
        (1 / np.log2(ranks + 2) / ideal_gains).sum(),
        (hits_so_far / (ranks + 1) / ideal_hits).sum(),
        float(np.count_nonzero(hits)),
    ]
