"""The densest corner of a matrix: its longest rows against its longest columns."""

from __future__ import annotations

import torch
from torch import Tensor

from tritonmf.layout.rows import CompressedRows


def dense_core(
    rows: CompressedRows, row_counts: Tensor, column_counts: Tensor, entries: int
) -> CompressedRows:
    """A corner of about that many entries, renumbered and on the host. The counts are the whole matrix's."""
    device = rows.offsets.device
    ranked = [counts.to(device).sort(descending=True, stable=True) for counts in (row_counts, column_counts)]
    # If rows met columns at random, the first k of each would share this many entries.
    sizes = torch.arange(1, max(len(row_counts), len(column_counts)) + 1, device=device)
    kept = [sizes.clamp(max=len(side.values)) for side in ranked]
    row_sums, column_sums = (
        side.values.cumsum(0)[k - 1].double() for side, k in zip(ranked, kept, strict=True)
    )
    expected = (row_sums * column_sums / row_sums[-1]).minimum(kept[0] * kept[1])
    size = int((expected < entries).sum()) + 1
    top_rows, top_columns = (side.indices[:size].sort().values for side in ranked)

    lengths = rows.lengths()[top_rows]
    ends = lengths.cumsum(0)
    places = (rows.offsets[top_rows + 1] - ends).repeat_interleave(lengths)
    places += torch.arange(len(places), device=device)
    numbers = torch.full((rows.column_count,), -1, dtype=torch.int32, device=device)
    numbers[top_columns] = torch.arange(len(top_columns), dtype=torch.int32, device=device)
    columns = numbers[rows.columns[places]]
    inside = (columns >= 0).nonzero().flatten()
    offsets = torch.searchsorted(inside, torch.cat([ends.new_zeros(1), ends]))
    values = None if rows.values is None else rows.values[places[inside]]
    return CompressedRows(offsets, columns[inside], values, len(top_columns)).to(torch.device("cpu"))
