"""New events for a fitted model: users who are folded in for one answer, and lasting updates."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tritonmf.data.events import Events
from tritonmf.data.ids import Ids
from tritonmf.data.interactions import Interactions
from tritonmf.serving import history
from tritonmf.serving.arguments import check_values, recode
from tritonmf.serving.audience import Audience, Changed, grown
from tritonmf.serving.folding import RowSolver
from tritonmf.serving.scorer import Scorer
from tritonmf.serving.state import Fitted


def folded_in(scorer: Scorer, data: Interactions, unknown: str) -> Audience:
    """The users of `data`, each solved from those entries alone."""
    base, users = scorer.base, data.user_index
    check_values(data, base.objective.implicit)
    events = history.events_of(data, users, base.items, unknown)
    vectors, biases = scorer.user_solver.solve(history.merged(events, base.duplicates, users, base.items))
    return Audience(replace(base, users=users, user_factors=vectors, user_biases=biases, events=events))


def updated(scorer: Scorer, data: Interactions) -> Scorer:
    """The model with these events in its history, their users solved again, and their new items solved."""
    base = scorer.base
    check_values(data, base.objective.implicit)
    users, items = scorer.audience.ids.extend(data.user_index), base.items.extend(data.item_index)
    audience = scorer.audience.with_ids(users)
    rows = recode(users, data.user_index, data.user_codes, "user")
    columns = recode(items, data.item_index, data.item_codes, "item")
    touched, rows = np.unique(rows.astype(np.int64), return_inverse=True)
    new = history.grouped(rows, columns, len(touched), data.values, data.times)
    events = history.appended(audience.events(touched), new)
    entries = history.merged(events, base.duplicates, users, items, touched)
    limits = _widened(base.value_range, entries.values)
    if items is base.items and not scorer.empty_items[columns].any():
        changed = Changed(touched, *scorer.user_solver.solve(entries), events)
        return scorer.successor(audience.with_changes(changed, limits))
    unsolved = Changed(touched, audience.vectors(touched), audience.biases(touched), events)
    fresh = grown(scorer.empty_items, len(items), fill=True)[entries.items]
    fitted = _with_new_items(audience.with_changes(unsolved, limits).whole, items, touched, entries, fresh)
    return Scorer(fitted, scorer.scoring)


def _with_new_items(
    merged: Fitted, items: Ids, touched: np.ndarray, entries: Events, fresh: np.ndarray
) -> Fitted:
    """Solve the items of the `fresh` entries, and the touched users. It takes over the users' tables.

    Users without a vector are solved first, so that they can inform the new items; then the items; then all
    the touched users, whose vectors so fit the final items exactly.
    """
    x, user_biases = merged.user_factors, merged.user_biases
    y, item_biases = grown(merged.item_factors, len(items)), grown(merged.item_biases, len(items))
    blank = np.flatnonzero(~x[touched].any(axis=1))
    if len(blank):
        solved = RowSolver(merged, y, item_biases).solve(history.select(entries, blank))
        x[touched[blank]], user_biases[touched[blank]] = solved
    solving, rows = np.unique(entries.items[fresh], return_inverse=True)
    raters = touched[history.row_of_entries(entries.offsets)[fresh]]
    by_item = history.grouped(rows, raters, len(solving), history.values_of(entries)[fresh])
    y[solving], item_biases[solving] = RowSolver(merged, x, user_biases).solve(by_item)
    x[touched], user_biases[touched] = RowSolver(merged, y, item_biases).solve(entries)
    return replace(merged, items=items, item_factors=y, item_biases=item_biases)


def _widened(limits: tuple[float, float] | None, values: np.ndarray | None) -> tuple[float, float] | None:
    if limits is None or values is None:
        return limits
    return min(limits[0], float(values.min())), max(limits[1], float(values.max()))
