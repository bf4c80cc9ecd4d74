"""Cutting compressed rows on the host: into shards, into blocks, and by ranges of columns."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch

from tritonmf.layout.rows import CompressedRows


def offsets_of(lengths: np.ndarray) -> np.ndarray:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def count_rows(pieces: Iterable[np.ndarray], row_count: int) -> np.ndarray:
    """The offsets that entries would have if they were grouped, from pieces of their row numbers."""
    offsets = np.zeros(row_count + 1, np.int64)
    for rows in pieces:
        np.add.at(offsets[1:], rows, 1)
    return np.cumsum(offsets, out=offsets)


def even_bounds(offsets: np.ndarray, parts: int) -> tuple[int, ...]:
    """Borders between runs of rows, each as near as it can be to an even share of the entries."""
    targets = offsets[-1] * np.arange(1, parts) / parts
    above = np.searchsorted(offsets, np.ceil(targets).astype(np.int64)).clip(1)
    nearest = above - (targets - offsets[above - 1] < offsets[above] - targets)
    return 0, *nearest.tolist(), len(offsets) - 1


@dataclass(frozen=True)
class Strip:
    """The entries of some rows that lie in the columns low to high. No entry has been read yet."""

    rows: CompressedRows
    low: int
    high: int
    begins: np.ndarray  # where each row's entries in the strip begin among the entries of `rows`
    offsets: np.ndarray  # of the strip's own rows

    @classmethod
    def of(cls, rows: CompressedRows, low: int, high: int) -> Strip:
        begins, ends = _first_from(rows, low), _first_from(rows, high)
        return cls(rows, low, high, begins, offsets_of(ends - begins))

    def take(self, first: int, last: int) -> CompressedRows:
        """Rows first to last of the strip, with columns numbered from 0."""
        if self.high - self.low == self.rows.column_count:
            return self.rows.slice(first, last)
        offsets = self.offsets[first : last + 1] - self.offsets[first]
        places = np.repeat(self.begins[first:last] - offsets[:-1], np.diff(offsets))
        places += np.arange(len(places))
        taken = torch.from_numpy(places)
        values = None if self.rows.values is None else self.rows.values[taken]
        columns = self.rows.columns[taken].sub_(self.low)
        return CompressedRows(torch.from_numpy(offsets), columns, values, self.high - self.low)


def _first_from(rows: CompressedRows, column: int) -> np.ndarray:
    """For each row, the place of its first entry from a column on: one bisection of all the rows at once."""
    offsets, columns = rows.offsets.numpy(), rows.columns.numpy()
    if column in (0, rows.column_count):
        return offsets[1:] if column else offsets[:-1]
    low, high = offsets[:-1].copy(), offsets[1:].copy()
    unsettled = np.flatnonzero(low < high)
    while len(unsettled):
        middle = (low[unsettled] + high[unsettled]) >> 1
        before = columns[middle] < column
        low[unsettled[before]] = middle[before] + 1
        high[unsettled[~before]] = middle[~before]
        unsettled = unsettled[low[unsettled] < high[unsettled]]
    return low
