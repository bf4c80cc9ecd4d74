"""A stable counting sort of entries by row, and sums over rows."""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from tritonmf.cpu.jit import kernel
from tritonmf.cpu.simd import at, prefetch
from tritonmf.cpu.threads import run_chunks, thread_count

# Between pieces of this many entries, Python gets to see Ctrl-C.
PIECE = 1 << 24

# The scatter asks for its targets this many entries ahead.
AHEAD = 16


def read_only(array: np.ndarray) -> np.ndarray:
    """Numba compiles once for writable arrays and again for read-only ones; inputs all go as the latter."""
    view = array.view()
    view.flags.writeable = False
    return view


@kernel
def _count(rows: np.ndarray, counts: np.ndarray, begin: int, end: int) -> bool:
    """False if a row is out of range."""
    for entry in range(begin, end):
        row = np.uint32(at(rows, entry))
        if row >= len(counts):
            return False
        counts[row] += 1
    return True


@kernel
def _scatter(
    rows: np.ndarray,
    columns: np.ndarray,
    source_offsets: np.ndarray,
    values: np.ndarray,
    cursors: np.ndarray,
    out_columns: np.ndarray,
    out_values: np.ndarray,
    source_row: int,
    begin: int,
    end: int,
) -> None:
    """Without `columns`, an entry's column is its row in the source: a transposition."""
    for entry in range(begin, end):
        if entry + AHEAD < end:
            later = at(cursors, at(rows, entry + AHEAD))
            prefetch(out_columns, later)
            if len(values):
                prefetch(out_values, later)
        row = np.uint32(at(rows, entry))
        target = np.uint64(cursors[row])
        cursors[row] += 1
        if len(columns):
            out_columns[target] = at(columns, entry)
        else:
            while at(source_offsets, source_row + 1) <= entry:
                source_row += 1
            out_columns[target] = source_row
        if len(values):
            out_values[target] = at(values, entry)


def compress(
    rows: np.ndarray,
    row_count: int,
    values: np.ndarray | None,
    *,
    columns: np.ndarray | None = None,
    source_offsets: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """(offsets, columns, values) by row. Give `columns`, or the offsets of a matrix to transpose."""
    # Each part has a cursor for every row, so parts are few where rows are many.
    parts = max(1, min(thread_count(), len(rows) // max(2 * row_count, 1 << 15)))
    bounds = np.linspace(0, len(rows), parts + 1).astype(np.int64).tolist()
    pieces = [list(pairwise([*range(begin, end, PIECE), end])) for begin, end in pairwise(bounds)]
    rows, cursors = read_only(rows), np.zeros((parts, row_count), dtype=np.int64)
    if not all(run_chunks(lambda part: all(_count(rows, cursors[part], *p) for p in pieces[part]), parts)):
        raise ValueError("an id array was changed after it was given to Interactions")
    offsets = np.zeros(row_count + 1, dtype=np.int64)
    np.cumsum(cursors.sum(axis=0), out=offsets[1:])
    starts = offsets[:-1]
    for cursor in cursors:
        cursor[:], starts = starts, starts + cursor

    sources = read_only(np.empty(0, np.int64) if source_offsets is None else source_offsets)
    given = read_only(np.empty(0, np.int32) if columns is None else columns)
    bits = read_only(np.empty(0, np.int32) if values is None else values.view(f"i{values.itemsize}"))
    out_columns, out_bits = np.empty(len(rows), np.int32), np.empty(len(bits), bits.dtype)

    def scatter(part: int) -> None:
        for begin, end in pieces[part]:
            source_row = int(np.searchsorted(sources, begin, side="right")) - 1
            _scatter(rows, given, sources, bits, cursors[part], out_columns, out_bits, source_row, begin, end)

    run_chunks(scatter, parts)
    return offsets, out_columns, None if values is None else out_bits.view(values.dtype)


@kernel
def sum_columns(
    offsets: np.ndarray, columns: np.ndarray, vector: np.ndarray, out: np.ndarray, first: int, last: int
) -> None:
    """out[row] = Σ vector[column], for rows first to last."""
    for row in range(first, last):
        total = 0.0
        for entry in range(at(offsets, row), at(offsets, row + 1)):
            total += at(vector, at(columns, entry))
        out[row] = total


def row_chunks(offsets: np.ndarray, entries: int, row_cost: int = 0) -> list[int]:
    """Borders between runs of rows with about `entries` entries each, a row counting as `row_cost` more."""
    work = offsets + row_cost * np.arange(len(offsets))
    inner = np.searchsorted(work, np.arange(entries, work[-1], entries))
    return sorted({0, *inner.tolist(), len(offsets) - 1})
