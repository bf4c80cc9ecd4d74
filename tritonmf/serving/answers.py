"""The short answers, from ids: predictions, explanations, and vectors for an index."""

from __future__ import annotations

from typing import Any

import numpy as np

from tritonmf.serving.arguments import check_flag, check_unknown, checked_k, id_list, is_one_id, rows_of
from tritonmf.serving.audience import Audience
from tritonmf.serving.lists import Queries
from tritonmf.serving.recommendations import Recommendations
from tritonmf.serving.scorer import Scorer
from tritonmf.serving.state import Fitted


def predict(scorer: Scorer, users: Any, items: Any, clip: bool, unknown: str) -> np.ndarray:
    """A score for each pair. Two single ids give one NumPy number."""
    check_flag("clip", clip)
    check_unknown(unknown, ("error", "baseline"))
    one_user, one_item = is_one_id(users), is_one_id(items)
    users, items = id_list(users), id_list(items)
    if len(users) != len(items) and not (one_user or one_item):
        raise ValueError(
            f"pairs need as many users as items, but there are {len(users):,} and {len(items):,}"
        )
    rows = rows_of(scorer.audience.ids, users, "user", unknown)
    columns = rows_of(scorer.base.items, items, "item", unknown)
    if len(rows) != len(columns):
        rows, columns = np.broadcast_arrays(rows, columns)
    scores = scorer.predict(rows, columns, clip)
    return scores[0] if one_user and one_item else scores


def explain(scorer: Scorer, user: Any, item: Any, k: int) -> Recommendations:
    """The k largest terms of a score, one for each item of the user's history."""
    base, audience, k = scorer.base, scorer.audience, checked_k(k)
    if not (is_one_id(user) and is_one_id(item)):
        raise TypeError("explain takes one user and one item")
    rows = rows_of(audience.ids, id_list(user), "user")
    (column,) = rows_of(base.items, id_list(item), "item")
    events = audience.events(rows).merged(base.duplicates)
    terms = scorer.user_solver.contributions(events, column)
    best = np.argsort(-terms, kind="stable")[:k]
    return Recommendations(
        audience.ids.take(rows).repeat(len(best)), base.items.take(events.items[best]), terms[best]
    )


def user_vectors(audience: Audience, users: Any) -> tuple[np.ndarray, np.ndarray]:
    ids, rows = Queries.of(audience.ids, users, "user", "error")
    return ids, _extended(audience.base, audience.vectors(rows), np.ones(len(rows), np.float32))


def item_vectors(scorer: Scorer) -> tuple[np.ndarray, np.ndarray]:
    fitted, rows = scorer.base, scorer.items.members
    return fitted.items.take(rows), _extended(fitted, fitted.item_factors[rows], fitted.item_biases[rows])


def _extended(fitted: Fitted, vectors: np.ndarray, last: np.ndarray) -> np.ndarray:
    """An array that the caller may change."""
    return np.column_stack([vectors, last]) if fitted.objective.biases else vectors.copy()
