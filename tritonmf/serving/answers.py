"""The short answers, from ids: predictions, explanations, and vectors for an index."""

from __future__ import annotations

from typing import Any

import numpy as np

from tritonmf.serving import history
from tritonmf.serving.arguments import check_flag, check_unknown, checked_k, id_list, is_one_id, rows_of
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
    rows = rows_of(scorer.fitted.users, users, "user", unknown)
    columns = rows_of(scorer.fitted.items, items, "item", unknown)
    rows, columns = np.broadcast_arrays(rows, columns)
    scores = scorer.predict(rows, columns, clip)
    return scores[0] if one_user and one_item else scores


def explain(scorer: Scorer, user: Any, item: Any, k: int) -> Recommendations:
    """The k largest terms of a score, one for each item of the user's history."""
    fitted, k = scorer.fitted, checked_k(k)
    if not (is_one_id(user) and is_one_id(item)):
        raise TypeError("explain takes one user and one item")
    rows = rows_of(fitted.users, id_list(user), "user")
    (column,) = rows_of(fitted.items, id_list(item), "item")
    events = history.select(fitted.events, rows).merged(fitted.duplicates)
    terms = scorer.user_solver.contributions(events, column)
    best = np.argsort(-terms, kind="stable")[:k]
    return Recommendations(
        fitted.users.take(rows).repeat(len(best)), fitted.items.take(events.items[best]), terms[best]
    )


def user_vectors(fitted: Fitted, users: Any) -> tuple[np.ndarray, np.ndarray]:
    ids, rows = Queries.of(fitted.users, users, "user", "error")
    return ids, _extended(fitted, fitted.user_factors[rows], np.ones(len(rows), np.float32))


def item_vectors(scorer: Scorer) -> tuple[np.ndarray, np.ndarray]:
    fitted, rows = scorer.fitted, scorer.items.members
    return fitted.items.take(rows), _extended(fitted, fitted.item_factors[rows], fitted.item_biases[rows])


def _extended(fitted: Fitted, vectors: np.ndarray, last: np.ndarray) -> np.ndarray:
    return np.column_stack([vectors, last]) if fitted.objective.biases else vectors
