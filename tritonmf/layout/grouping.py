"""From a list of entries to the matrix in both orientations, built on the backend's device."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from tritonmf.data.events import Events, RepeatedPairError
from tritonmf.data.interactions import Interactions
from tritonmf.layout.rows import CompressedRows, Matrix
from tritonmf.protocols.backend import Backend

# Work on each entry goes by pieces of this many, which bounds its temporaries.
PIECE = 1 << 22


@dataclass(frozen=True)
class Grouped:
    events: Events  # every entry, on the host
    matrix: Matrix  # one entry for each pair, with the user's values


def as_tensor(array: np.ndarray, device: torch.device) -> Tensor:
    """An array for reading on a device; on the CPU, without a copy."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        return torch.from_numpy(array).to(device)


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
    events = Events(
        by_user.offsets.cpu().numpy(), by_user.columns.cpu().numpy(), _host(by_user.values), times
    )
    if not distinct:
        del by_item
        by_user = _merged(events, data, duplicates).to(backend.device)
        by_item = backend.transpose(by_user)
    return Grouped(events, Matrix(by_user, by_item))


def map_values(rows: CompressedRows, function: Callable[[Tensor], Tensor], in_place: bool) -> CompressedRows:
    """The rows with a function applied to their values."""
    assert rows.values is not None
    mapped = rows.values if in_place else torch.empty_like(rows.values)
    for source, target in zip(rows.values.split(PIECE), mapped.split(PIECE), strict=True):
        target.copy_(function(source))
    return replace(rows, values=mapped)


def _columns_ascend(rows: CompressedRows) -> bool:
    rises = torch.empty(rows.entry_count + 1, dtype=torch.bool, device=rows.columns.device)
    torch.gt(rows.columns[1:], rows.columns[:-1], out=rises[1:-1])
    return bool(rises.index_fill_(0, rows.offsets, True).view(torch.uint8).min())


def _host(values: Tensor | None) -> np.ndarray | None:
    return None if values is None else values.cpu().numpy()


def _looked_up(rows: CompressedRows, values: np.ndarray | None, device: torch.device) -> CompressedRows:
    """The rows with each position replaced by the value there."""
    assert rows.values is not None
    return replace(
        rows, values=None if values is None else as_tensor(values, device).index_select(0, rows.values)
    )


def _merged(events: Events, data: Interactions, duplicates: str) -> CompressedRows:
    try:
        merged = events.merged(duplicates)
    except RepeatedPairError as error:
        user, item = data.user_ids[[error.user]].tolist()[0], data.item_ids[[error.item]].tolist()[0]
        raise ValueError(
            f'user {user!r} and item {item!r} occur more than once, and duplicates="error"'
        ) from None
    values = None if merged.values is None else torch.from_numpy(merged.values)
    return CompressedRows(
        torch.from_numpy(merged.offsets), torch.from_numpy(merged.items), values, data.shape[1]
    )
