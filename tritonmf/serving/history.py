"""Building, searching and extending `Events` on NumPy."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from tritonmf.data.columns import chunks, take
from tritonmf.data.events import Events, RepeatedPairError
from tritonmf.data.ids import Ids
from tritonmf.data.interactions import Interactions
from tritonmf.serving.arguments import recode

# Binary searches advance this many at a time, so that what they read stays in the cache.
SEARCHES_AT_ONCE = 1 << 14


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


def pieces(events: Events) -> Iterator[tuple[np.ndarray, slice]]:
    """The entries in pieces of bounded size: each entry's row, and the piece's place."""
    for part in chunks(len(events)):
        first, last = events.offsets.searchsorted([part.start, part.stop - 1], side="right") - 1
        yield row_of_entries(events.offsets[first : last + 2].clip(part.start, part.stop)) + first, part


def merged(events: Events, duplicates: str, users: Ids, items: Ids) -> Events:
    """`events.merged`, with an error that names the ids."""
    try:
        return events.merged(duplicates)
    except RepeatedPairError as error:
        pair = users.take([error.user]).tolist()[0], items.take([error.item]).tolist()[0]
        raise ValueError(f'the pair {pair!r} is repeated, which duplicates="error" refuses') from None


def values_of(events: Events) -> np.ndarray:
    return np.ones(len(events), np.float32) if events.values is None else events.values


def spans(offsets: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray | slice]:
    """Offsets for some rows alone, and the places of their entries. Row -1 has none."""
    if len(rows) == 1 and (row := rows.item()) >= 0:
        begin, end = offsets.item(row), offsets.item(row + 1)
        return np.array((0, end - begin)), slice(begin, end)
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
    values, times = (None if column is None else column[places] for column in (events.values, events.times))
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
    """Both, the new ones after the old within a pair. `new` may have more rows. Nothing is sorted."""
    offsets = np.pad(old.offsets, (0, len(new.offsets) - len(old.offsets)), mode="edge")
    places = places_after(offsets, old.items, row_of_entries(new.offsets), new.items)
    values = times = None
    if old.values is not None or new.values is not None:
        values = _inserted(values_of(old), places, values_of(new))
    if old.times is not None or new.times is not None:
        earlier, later = _times(old, new)
        times = _inserted(earlier, places, later)
    return Events(offsets + new.offsets, _inserted(old.items, places, new.items), values, times)


def _times(old: Events, new: Events) -> tuple[np.ndarray, np.ndarray]:
    """Events without times keep their order of arrival: old ones before all others, new ones after."""
    earliest = np.iinfo(np.int64).min
    earlier = np.full(len(old), earliest) if old.times is None else old.times
    return earlier, np.full(len(new), earlier.max(initial=earliest)) if new.times is None else new.times


def _inserted(old: np.ndarray, places: np.ndarray, new: np.ndarray) -> np.ndarray:
    """`np.insert`, which copies through a mask; between few places, plain copies are several times faster."""
    if len(new) * 1000 > len(old):
        return np.insert(old.astype(np.result_type(old, new), copy=False), places, new)
    kept = np.split(old, places)
    return np.concatenate(
        [kept[0], *(part for pair in zip(new[:, None], kept[1:], strict=True) for part in pair)]
    )
