"""Building, searching and extending `Events` on NumPy."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np

from tritonmf.data.columns import chunks, take
from tritonmf.data.events import Events, RepeatedPairError
from tritonmf.data.ids import Ids
from tritonmf.data.interactions import Interactions
from tritonmf.serving.arguments import recode

# Binary searches advance this many at a time, so that what they read stays in the cache.
SEARCHES_AT_ONCE = 1 << 14
EARLIEST = np.iinfo(np.int64).min


def events_of(data: Interactions, users: Ids, items: Ids, unknown: str = "error") -> Events:
    """The entries in the rows of these ids. An entry with another id raises KeyError, or is left out."""
    rows = recode(users, data.user_index, data.user_codes, "user", unknown)
    columns = recode(items, data.item_index, data.item_codes, "item", unknown)
    values, times = data.values, data.times
    if unknown != "error" and not (known := (rows >= 0) & (columns >= 0)).all():
        rows, columns = rows[known], columns[known]
        values, times = (None if column is None else column[known] for column in (values, times))
    return grouped(rows, columns, len(users), values, times)


def grouped(
    rows: np.ndarray,
    columns: np.ndarray,
    row_count: int,
    values: np.ndarray | None = None,
    times: np.ndarray | None = None,
) -> Events:
    """Entries by row, then column, then position, in arrays of their own."""
    column_bits, position_bits = int(columns.max(initial=0)).bit_length(), len(rows).bit_length()
    order = rows.astype(np.int64)
    order <<= column_bits
    order |= columns
    if (order[1:] >= order[:-1]).all():
        values, times = (None if column is None else column.copy() for column in (values, times))
        offsets = order.searchsorted(np.arange(row_count + 1) << column_bits)
        return Events(offsets, columns.astype(np.int32), values, times)
    if row_count.bit_length() + column_bits + position_bits < 64:
        # With its position in each key, NumPy's SIMD sort does a stable argsort's work many times faster.
        order <<= position_bits
        for part in chunks(len(order)):
            order[part] |= np.arange(part.start, part.stop)
        order.sort()
        order &= (1 << position_bits) - 1
    else:
        order = np.argsort(order, kind="stable")
    values, times = (None if column is None else take(column, order) for column in (values, times))
    items = take(columns, order).astype(np.int32, copy=False)
    return Events(offsets_of(tally(rows, row_count)), items, values, times)


def tally(codes: np.ndarray, size: int, weights: np.ndarray | None = None) -> np.ndarray:
    """`np.bincount` without widening all the codes at once."""
    totals = np.zeros(size, np.int64 if weights is None else np.float64)
    for part in chunks(len(codes)):
        counted = np.bincount(codes[part], None if weights is None else weights[part])
        totals[: len(counted)] += counted
    return totals


def offsets_of(counts: np.ndarray) -> np.ndarray:
    offsets = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=offsets[1:])
    return offsets


def row_of_entries(offsets: np.ndarray) -> np.ndarray:
    return np.arange(len(offsets) - 1, dtype=np.int32).repeat(np.diff(offsets))


def merged(events: Events, duplicates: str, users: Ids, items: Ids, rows: np.ndarray | None = None) -> Events:
    """`events.merged`, with an error that names the ids. The events are those of some `rows`, or of all."""
    try:
        return events.merged(duplicates)
    except RepeatedPairError as error:
        user = error.user if rows is None else rows[error.user]
        pair = users.take([user]).tolist()[0], items.take([error.item]).tolist()[0]
        raise ValueError(f'the pair {pair!r} is repeated, which duplicates="error" refuses') from None


def values_of(events: Events) -> np.ndarray:
    return np.ones(len(events), np.float32) if events.values is None else events.values


def as_run(rows: np.ndarray) -> slice | None:
    """The rows as a slice, if they are known and consecutive."""
    if len(rows) == 0 or (first := rows.item(0)) < 0 or rows.item(-1) - first != len(rows) - 1:
        return None
    return slice(first, first + len(rows)) if len(rows) < 3 or (rows[1:] > rows[:-1]).all() else None


def spans(offsets: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray | slice]:
    """Offsets for some rows alone, and the places of their entries. Row -1 has none."""
    if (run := as_run(rows)) is not None:
        begin, bounds = offsets.item(run.start), offsets[run.start : run.stop + 1]
        return bounds - begin if begin else bounds, slice(begin, offsets.item(run.stop))
    begins = offsets[rows]
    counts = np.where(rows < 0, 0, offsets[rows + 1] - begins)
    chosen = offsets_of(counts)
    shifts = begins - chosen[:-1]
    if len(rows) and (shifts == shifts[0]).all():
        return chosen, slice(shifts[0], shifts[0] + chosen[-1])
    return chosen, np.arange(chosen[-1]) + shifts.repeat(counts)


def select(events: Events, rows: np.ndarray) -> Events:
    """The events of some rows. Row -1 has none."""
    offsets, places = spans(events.offsets, rows)
    return _at(events, offsets, places)


def each_row(events: Events) -> list[Events]:
    """Views of the rows, one by one."""
    offsets = np.zeros((len(events.offsets) - 1, 2), np.int64)
    offsets[:, 1] = np.diff(events.offsets)
    bounds = pairwise(events.offsets.tolist())
    return [_at(events, own, slice(*span)) for own, span in zip(offsets, bounds, strict=True)]


def _at(events: Events, offsets: np.ndarray, places: np.ndarray | slice) -> Events:
    values = None if events.values is None else events.values[places]
    times = None if events.times is None else events.times[places]
    return Events(offsets, events.items[places], values, times)


def places_after(offsets: np.ndarray, items: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """For each pair, the place after the last of its row's items that is at most its column."""
    found = np.empty(len(rows), np.int64)
    for first in range(0, len(rows), SEARCHES_AT_ONCE):
        part = slice(first, first + SEARCHES_AT_ONCE)
        places, ends = offsets[rows[part]], offsets[1:][rows[part]]
        for power in reversed(range(int((ends - places).max()).bit_length())):
            ahead = places + (1 << power)
            passed = (ahead <= ends) & (items.take(ahead - 1, mode="clip") <= columns[part])
            places += passed * (1 << power)
        found[part] = places
    return found


def contains(offsets: np.ndarray, items: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Whether each pair is among the entries."""
    if len(items) == 0:
        return np.zeros(len(rows), bool)
    places = places_after(offsets, items, rows, columns)
    return (places > offsets[rows]) & (items[places - 1] == columns)


def appended(old: Events, new: Events) -> Events:
    """The events of both, row by row, the new ones after the old within a pair.

    Where there is one row, its new events may be in their order of arrival.
    """
    if new.times is None and old.times is not None:
        new = replace(new, times=np.full(len(new), old.times.max(initial=EARLIEST)))
    if len(old.offsets) == 2:
        order = np.concatenate((old.items, new.items)).argsort(kind="stable")
        return _joined((old, new), old.offsets + new.offsets, lambda *both: np.concatenate(both).take(order))
    places = places_after(old.offsets, old.items, row_of_entries(new.offsets), new.items)
    is_new = np.zeros(len(old) + len(new), bool)
    is_new[places + np.arange(len(new))] = True
    return _joined((old, new), old.offsets + new.offsets, partial(interleaved, is_new))


def replaced(old: Events, rows: np.ndarray, new: Events) -> Events:
    """`old`, with the rows of `new` in the place of some ascending rows."""
    if len(rows) in (0, len(old.offsets) - 1):
        return new if len(rows) else old
    old_counts = np.diff(old.offsets)
    counts, chosen = old_counts.copy(), np.zeros(len(old_counts), bool)
    counts[rows], chosen[rows] = np.diff(new.offsets), True

    def through_masks(kept: np.ndarray, added: np.ndarray) -> np.ndarray:
        return interleaved(chosen.repeat(counts), kept[~chosen.repeat(old_counts)], added)

    def in_runs(kept: np.ndarray, added: np.ndarray) -> np.ndarray:
        begins, ends = [0, *old.offsets[rows + 1].tolist()], [*old.offsets[rows].tolist(), len(old)]
        runs = [kept] * (2 * len(rows) + 1)
        runs[::2] = [kept[begin:end] for begin, end in zip(begins, ends, strict=True)]
        runs[1::2] = [added[begin:end] for begin, end in pairwise(new.offsets.tolist())]
        return np.concatenate(runs)

    # Long runs copy several times faster than through a mask, but each costs most of a microsecond.
    return _joined((old, new), offsets_of(counts), in_runs if len(old) > 200 * len(rows) else through_masks)


def stacked(rows: Sequence[Events]) -> Events:
    """The reverse of `each_row`."""
    return _joined(
        rows, offsets_of(np.array([len(row.items) for row in rows])), lambda *columns: np.concatenate(columns)
    )


def _joined(parts: Sequence[Events], offsets: np.ndarray, join: Callable[..., np.ndarray]) -> Events:
    """Join each column. Where only some have times, the others' events count as the earliest."""
    has_values = has_times = False
    for each in parts:
        has_values, has_times = has_values or each.values is not None, has_times or each.times is not None
    values = join(*map(values_of, parts)) if has_values else None
    times = join(*map(_times_of, parts)) if has_times else None
    return Events(offsets, join(*[each.items for each in parts]), values, times)


def _times_of(events: Events) -> np.ndarray:
    return np.full(len(events), EARLIEST) if events.times is None else events.times


def interleaved(chosen: np.ndarray, others: np.ndarray, these: np.ndarray) -> np.ndarray:
    """`these` where `chosen` is true, and the `others` in between."""
    both = np.empty(len(chosen), np.result_type(others, these))
    both[chosen], both[~chosen] = these, others
    return both
