"""New events for a fitted model: users who are folded in for one answer, and lasting updates."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from tritonmf.data.events import Events
from tritonmf.data.ids import Ids
from tritonmf.data.interactions import Interactions
from tritonmf.serving import history
from tritonmf.serving.arguments import check_values, recode, within_range
from tritonmf.serving.audience import Audience, Changed, grown
from tritonmf.serving.folding import RowSolver
from tritonmf.serving.matching import by_own_user
from tritonmf.serving.scorer import Scorer
from tritonmf.serving.state import Fitted


def folded_in(scorer: Scorer, data: Any, unknown: str) -> Audience:
    """The users of `data`, each solved from those entries alone."""
    base = scorer.base
    users, events = by_own_user(data, base, unknown)
    vectors, biases = scorer.user_solver.solve(_entries(base, events, users, base.items))
    return Audience(replace(base, users=users, user_factors=vectors, user_biases=biases, events=events))


def updated(scorer: Scorer, data: Interactions) -> Scorer:
    """The model with these events in its history, their users solved again, and their new items solved."""
    base = scorer.base
    check_values(data, base.objective.implicit)
    users, rows = _extended(scorer.audience.ids, data.user_index, data.user_codes)
    items, columns = _extended(base.items, data.item_index, data.item_codes)
    audience = scorer.audience.with_ids(users)
    touched, new = _by_user(rows, columns, data)
    events = history.appended(audience.events(touched), new)
    if items is base.items and not np.count_nonzero(scorer.empty_items.take(columns)):
        entries = _entries(base, events, users, items, touched)
        changed = Changed(touched, *scorer.user_solver.solve(entries), events)
        return scorer.successor(audience.with_changes(changed, _widened(base.value_range, entries.values)))
    entries = history.merged(events, base.duplicates, users, items, touched)
    merged = audience.whole_with(
        Changed(touched, audience.vectors(touched), audience.biases(touched), events)
    )
    merged = replace(merged, value_range=_widened(base.value_range, entries.values))
    fresh = grown(scorer.empty_items, len(items), fill=True)[entries.items]
    return Scorer(_with_new_items(merged, items, touched, entries, fresh), scorer.scoring)


def _extended(index: Ids, theirs: Ids, codes: np.ndarray) -> tuple[Ids, np.ndarray]:
    """The ids with any new ones after them, and the int32 row of each code."""
    if len(theirs) == 1 and (row := index.find_one(theirs.array.item())) >= 0:
        return index, np.array([row] * len(codes), np.int32)
    if not within_range(theirs, index):
        index = index.extend(theirs)
    return index, recode(index, theirs, codes, "id")


def _by_user(rows: np.ndarray, columns: np.ndarray, data: Interactions) -> tuple[np.ndarray, Events]:
    """The ascending rows that have new events, and those events as `history.appended` takes them."""
    if len(data.user_index) == 1:
        return rows[:1].copy(), Events(np.array((0, len(rows))), columns, data.values, data.times)
    touched, places = np.unique(rows.astype(np.int64), return_inverse=True)
    return touched, history.grouped(places, columns, len(touched), data.values, data.times)


def _entries(base: Fitted, events: Events, users: Ids, items: Ids, rows: np.ndarray | None = None) -> Events:
    """The events as the solver takes them. It adds up repeats itself, which is all that plays need."""
    if base.duplicates == "sum" and base.value_range is None:
        return events
    return history.merged(events, base.duplicates, users, items, rows)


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
    return min(limits[0], values.item(values.argmin())), max(limits[1], values.item(values.argmax()))
