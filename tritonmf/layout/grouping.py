"""From a list of entries to the matrix in both orientations, built on the backend's device."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from tritonmf.data.events import Events, RepeatedPairError
from tritonmf.data.interactions import Interactions
from tritonmf.layout.crossing import as_array, as_tensor
from tritonmf.layout.rows import CompressedRows, Matrix
from tritonmf.layout.store import Store
from tritonmf.protocols.backend import Backend

# Repeats are merged in pieces of this many entries, which bounds the temporaries.
MERGING_PIECE = 1 << 18


@dataclass(frozen=True)
class Grouped:
    events: Events  # every entry, on the host
    matrix: Matrix  # one entry for each pair, with the user's values: all of them, or one process's
    whole: CompressedRows  # all of them, by user


def group(data: Interactions, values: np.ndarray | None, duplicates: str, backend: Backend) -> Grouped:
    """Sort the entries both ways and merge repeated pairs."""
    carried = values
    if data.times is not None:  # Two columns must follow the sort, so it carries positions instead.
        carried = np.arange(len(data), dtype=np.int32 if len(data) < 2**31 else np.int64)
    by_user = backend.compress(
        as_tensor(data.user_codes, backend.device),
        as_tensor(data.item_codes, backend.device),
        None if carried is None else as_tensor(carried, backend.device),
        data.shape,
    )
    by_item = backend.transpose(by_user)
    distinct = _columns_ascend(by_user)
    if not distinct:
        del by_user
        by_user = backend.transpose(by_item)
        distinct = _columns_ascend(by_user)
    times = None
    if data.times is not None:
        times = data.times[_host(by_user.values)]
        by_user, by_item = (_looked_up(rows, values, backend.device) for rows in (by_user, by_item))
    events = Events(as_array(by_user.offsets), as_array(by_user.columns), _host(by_user.values), times)
    if not distinct:
        del by_item
        by_user = merge_repeats(events, data, duplicates, MERGING_PIECE, Store()).to(backend.device)
        by_item = backend.transpose(by_user)
    return Grouped(events, Matrix(by_user, by_item), by_user)


def cut_rows(offsets: np.ndarray, entries: int, rows: int = 2**62) -> list[int]:
    """Borders between runs of up to so many rows and entries. A longer row is a run of its own."""
    borders = [0]
    while (first := borders[-1]) < len(offsets) - 1:
        fitting = int(np.searchsorted(offsets, offsets[first] + entries, side="right")) - 1
        borders.append(max(first + 1, min(fitting, first + rows)))
    return borders


def merge_repeats(
    events: Events, data: Interactions, duplicates: str, piece: int, store: Store
) -> CompressedRows:
    """One entry for each pair, worked out a piece at a time. Without repeats, the events' own arrays."""
    runs = list(pairwise(cut_rows(events.offsets, piece)))
    count = sum(int(np.count_nonzero(some.starts_of_pairs())) for some in _runs_of(events, runs, store))
    offsets, items, values = events.offsets, events.items, events.values
    if count < len(events):
        offsets, items = np.zeros_like(offsets), store.array(count, np.int32)
        values = store.array(count, np.float32) if values is not None or duplicates == "sum" else None
        for (first, last), some in zip(runs, _runs_of(events, runs, store), strict=True):
            merged = _merged(some, first, data, duplicates)
            offsets[first : last + 1] = merged.offsets + offsets[first]
            span = slice(offsets[first], offsets[last])
            items[span] = merged.items
            if values is not None:
                values[span] = 1 if merged.values is None else merged.values
    given = None if values is None else torch.from_numpy(values)
    return CompressedRows(torch.from_numpy(offsets), torch.from_numpy(items), given, data.shape[1])


def _runs_of(events: Events, runs: list[tuple[int, int]], store: Store) -> Iterator[Events]:
    for first, last in runs:
        offsets = events.offsets[first : last + 1]
        span = slice(offsets[0], offsets[-1])
        values, times = (None if array is None else array[span] for array in (events.values, events.times))
        yield Events(offsets - offsets[0], events.items[span], values, times)
        store.release()


def _columns_ascend(rows: CompressedRows) -> bool:
    rises = torch.empty(rows.entry_count + 1, dtype=torch.bool, device=rows.columns.device)
    torch.gt(rows.columns[1:], rows.columns[:-1], out=rises[1:-1])
    return bool(rises.index_fill_(0, rows.offsets, True).view(torch.uint8).min())


def _host(values: Tensor | None) -> np.ndarray | None:
    return None if values is None else as_array(values)


def _looked_up(rows: CompressedRows, values: np.ndarray | None, device: torch.device) -> CompressedRows:
    """The rows with each position replaced by the value there."""
    assert rows.values is not None
    return replace(
        rows, values=None if values is None else as_tensor(values, device).index_select(0, rows.values)
    )


def _merged(events: Events, first_user: int, data: Interactions, duplicates: str) -> Events:
    try:
        return events.merged(duplicates)
    except RepeatedPairError as error:
        user = data.user_index.take([first_user + error.user]).tolist()[0]
        item = data.item_index.take([error.item]).tolist()[0]
        raise ValueError(
            f'user {user!r} and item {item!r} occur more than once, and duplicates="error"'
        ) from None
