"""The densest corner of a matrix: its longest rows against its longest columns."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import torch
from torch import Tensor

from tritonmf.layout.rows import CompressedRows


def dense_core(
    rows: CompressedRows,
    row_counts: Tensor,
    column_counts: Tensor,
    entries: int,
    groups: Callable[[int], Iterable[slice]],
) -> CompressedRows:
    """A corner of about that many entries, renumbered and on the host. The counts are the whole matrix's.

    `groups` divides so many rows into those that are read at a time.
    """
    device = rows.offsets.device
    top_rows, top_columns = _corner(row_counts.to(device), column_counts.to(device), entries)
    numbers = torch.full((rows.column_count,), -1, dtype=torch.int32, device=device)
    numbers[top_columns] = torch.arange(len(top_columns), dtype=torch.int32, device=device)
    parts = [_entries_within(rows, top_rows[group], numbers) for group in groups(len(top_rows))]
    lengths, columns, *values = (torch.cat(pieces).cpu() for pieces in zip(*parts, strict=True))
    offsets = torch.cat([lengths.new_zeros(1), lengths.cumsum(0)])
    return CompressedRows(offsets, columns, values[0] if values else None, len(top_columns))


def _corner(row_counts: Tensor, column_counts: Tensor, entries: int) -> list[Tensor]:
    """Its rows and its columns, ascending."""
    ranked = [counts.sort(descending=True, stable=True) for counts in (row_counts, column_counts)]
    # If rows met columns at random, the first k of each would share this many entries.
    sizes = torch.arange(1, max(len(row_counts), len(column_counts)) + 1, device=row_counts.device)
    kept = [sizes.clamp(max=len(side.values)) for side in ranked]
    row_sums, column_sums = (
        side.values.cumsum(0)[k - 1].double() for side, k in zip(ranked, kept, strict=True)
    )
    expected = (row_sums * column_sums / row_sums[-1]).minimum(kept[0] * kept[1])
    size = int((expected < entries).sum()) + 1
    return [side.indices[:size].sort().values for side in ranked]


def _entries_within(rows: CompressedRows, some_rows: Tensor, numbers: Tensor) -> list[Tensor]:
    """Some rows' lengths, columns and any values, in the columns whose new number is not -1."""
    lengths = rows.offsets[some_rows + 1] - rows.offsets[some_rows]
    ends = lengths.cumsum(0)
    places = (rows.offsets[some_rows + 1] - ends).repeat_interleave(lengths)
    places += torch.arange(len(places), device=places.device)
    columns = numbers[rows.columns[places]]
    inside = (columns >= 0).nonzero().flatten()
    lengths = torch.searchsorted(inside, ends).diff(prepend=ends.new_zeros(1))
    return [lengths, columns[inside], *([] if rows.values is None else [rows.values[places[inside]]])]
