"""New events for a fitted model: users who are folded in for one answer, and lasting updates."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tritonmf.data.interactions import Interactions
from tritonmf.serving import history
from tritonmf.serving.arguments import check_values
from tritonmf.serving.folding import RowSolver
from tritonmf.serving.scorer import Scorer
from tritonmf.serving.state import Fitted


def folded_in(scorer: Scorer, data: Interactions, unknown: str) -> Fitted:
    """The model's items with the users of `data`, each solved from those entries alone."""
    fitted, users = scorer.fitted, data.user_index
    check_values(data, fitted.objective.implicit)
    events = history.events_of(data, users, fitted.items, unknown)
    vectors, biases = scorer.user_solver.solve(history.merged(events, fitted.duplicates, users, fitted.items))
    return replace(fitted, users=users, user_factors=vectors, user_biases=biases, events=events)


def updated(scorer: Scorer, data: Interactions) -> Fitted:
    """The model with these events in its history, their users solved again, and their new items solved.

    Users without a vector are solved first, so that they can inform the new items; then the items; then all
    the touched users, whose vectors so fit the final items exactly.
    """
    old = scorer.fitted
    check_values(data, old.objective.implicit)
    users, items = old.users.extend(data.user_index), old.items.extend(data.item_index)
    new = history.events_of(data, users, items)
    events = history.appended(old.events, new)
    touched = np.flatnonzero(np.diff(new.offsets))
    entries = history.merged(history.select(events, touched), old.duplicates, users.subset(touched), items)
    fresh = _grown(scorer.empty_items, len(items), fill=True)[entries.items]
    fitted = replace(
        old,
        users=users,
        items=items,
        user_factors=_grown(old.user_factors, len(users)),
        user_biases=_grown(old.user_biases, len(users)),
        events=events,
        value_range=_widened(old.value_range, entries.values),
    )
    solver = scorer.user_solver
    if fresh.any() or items is not old.items:
        vectors, biases = _grown(old.item_factors, len(items)), _grown(old.item_biases, len(items))
        fitted = replace(fitted, item_factors=vectors, item_biases=biases)
        blank = np.flatnonzero(~fitted.user_factors[touched].any(axis=1))
        if len(blank):
            solved = RowSolver(fitted, vectors, biases).solve(history.select(entries, blank))
            fitted.user_factors[touched[blank]], fitted.user_biases[touched[blank]] = solved
        raters = touched[history.row_of_entries(entries.offsets)[fresh]]
        _solve_items(fitted, entries.items[fresh], raters, history.values_of(entries)[fresh])
        solver = RowSolver(fitted, vectors, biases)
    fitted.user_factors[touched], fitted.user_biases[touched] = solver.solve(entries)
    return fitted


def _solve_items(fitted: Fitted, items: np.ndarray, users: np.ndarray, values: np.ndarray) -> None:
    """Solve, in place, the items of these entries, which are all that they have."""
    distinct, rows = np.unique(items, return_inverse=True)
    solver = RowSolver(fitted, fitted.user_factors, fitted.user_biases)
    solved = solver.solve(history.grouped(rows, users, len(distinct), values))
    fitted.item_factors[distinct], fitted.item_biases[distinct] = solved


def _grown(array: np.ndarray, rows: int, fill: bool = False) -> np.ndarray:
    """A copy, with new rows at its end."""
    return np.concatenate([array, np.full((rows - len(array), *array.shape[1:]), fill, array.dtype)])


def _widened(limits: tuple[float, float] | None, values: np.ndarray | None) -> tuple[float, float] | None:
    if limits is None or values is None:
        return limits
    return min(limits[0], float(values.min())), max(limits[1], float(values.max()))
