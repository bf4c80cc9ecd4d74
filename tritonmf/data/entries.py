"""The parts of a data set, as every source hands them to `Interactions`."""

from __future__ import annotations

from operator import length_hint
from typing import Any, NamedTuple

import numpy as np

from tritonmf.cpu.threads import run_chunks
from tritonmf.data.columns import EntryError
from tritonmf.data.ids import Ids
from tritonmf.data.passes import PIECE, all_below, rows_of
from tritonmf.data.times import as_times
from tritonmf.data.values import as_values


class Entries(NamedTuple):
    """Checked columns of equal length, with the ids that the codes stand for."""

    user_index: Ids
    item_index: Ids
    user_codes: np.ndarray
    item_codes: np.ndarray
    values: np.ndarray | None = None
    times: np.ndarray | None = None
    source: str | None = None


def encode_sides(users: Any, items: Any) -> list[tuple[Ids, np.ndarray]]:
    """Each side's ids and codes. Long columns go side by side, since part of the work takes one core."""
    sides = (users, "user id"), (items, "item id")
    if length_hint(users) < PIECE:
        return [Ids.encode(*side) for side in sides]
    return run_chunks(lambda side: Ids.encode(*sides[side]), 2)


def from_columns(user: Any, item: Any, value: Any = None, time: Any = None) -> Entries:
    """Entries from a column for each role."""
    (user_index, user_codes), (item_index, item_codes) = encode_sides(user, item)
    values = None if value is None else as_values(value)
    times = None if time is None else as_times(time)
    return Entries(user_index, item_index, user_codes, item_codes, values, times)


def from_coordinates(shape: tuple[int, ...], rows: np.ndarray, columns: np.ndarray, stored: Any) -> Entries:
    """Entries of a matrix, whose ids are all its row and column numbers."""
    try:
        values = as_values(stored)
    except EntryError as error:
        place = f"row {rows[error.position]}, column {columns[error.position]}"
        raise ValueError(f"At {place}: {error.problem}") from None
    return Entries(Ids.range(shape[0]), Ids.range(shape[1]), rows, columns, values)


def from_scipy(matrix: Any) -> Entries:
    """Every stored entry of a SciPy sparse matrix, zeros and repeats included."""
    if matrix.ndim != 2:
        raise ValueError(
            f"A sparse matrix must have two dimensions, not {matrix.ndim}. Take one row as matrix[[row]]."
        )
    if matrix.format in ("csr", "csc"):
        return _from_compressed(matrix)
    listed = matrix.tocoo(copy=False)
    found = from_coordinates(listed.shape, listed.row, listed.col, listed.data)
    return _without_padding(found, getattr(matrix, "blocksize", (1, 1)))


def _from_compressed(matrix: Any) -> Entries:
    """What `tocoo` would list, which expands and checks the indices on one core."""
    by_row = 1 if matrix.format == "csr" else -1
    offsets, (outer_count, inner_count) = matrix.indptr, matrix.shape[::by_row]
    inner, stored = matrix.indices[: offsets[-1]], matrix.data[: offsets[-1]]
    if not (
        (len(offsets), offsets[0]) == (outer_count + 1, 0)
        and len(inner) == len(stored) == offsets[-1]
        and (offsets[1:] >= offsets[:-1]).all()
        and all_below(inner, inner_count)
    ):
        raise ValueError(f"The sparse matrix is damaged: its indices do not fit its shape, {matrix.shape}.")
    rows, columns = (rows_of(offsets), inner)[::by_row]
    return from_coordinates(matrix.shape, rows, columns, stored)


def from_torch(tensor: Any) -> Entries:
    """Every stored entry of a torch sparse tensor, zeros and repeats included."""
    if tensor.ndim != 2 or tensor.dense_dim():
        raise TypeError("A tensor must be sparse, with two dimensions. Call .to_sparse() on a dense one.")
    tensor = tensor.detach().cpu()
    block = tensor.values().shape[1:] if str(tensor.layout).endswith(("bsr", "bsc")) else (1, 1)
    listed = tensor.to_sparse_coo()
    # indices() and values() insist on coalescing, which would add repeated ratings together.
    rows, columns = listed._indices().numpy()
    return _without_padding(from_coordinates(tuple(tensor.shape), rows, columns, listed._values()), block)


def _without_padding(found: Entries, block: tuple[int, ...]) -> Entries:
    """A block format fills its blocks up with zeros, which nobody rated."""
    if max(block) == 1 or found.values is None:
        return found
    real = found.values != 0
    return found._replace(
        user_codes=found.user_codes[real], item_codes=found.item_codes[real], values=found.values[real]
    )
