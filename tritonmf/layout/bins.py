"""Rows in bins by length for CCD++, whose passes give short rows a few lanes each and cut long ones."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import accumulate

import torch
from torch import Tensor

from tritonmf.layout.classes import COUNT, FIRST, LENGTH, ROW, classify, cut_into_batches, row_spans
from tritonmf.layout.rows import CompressedRows

_ONE_BATCH = 1 << 40

# In place of its row's length, a span says where its sums go: to its row, or a slab's among its group's.
SLOT = LENGTH


@dataclass(frozen=True)
class Bins:
    """Spans as in `layout/classes.py`. Each entry is in one of `spans`, and the longest work comes first."""

    spans: Tensor  # slabs, then long, medium and short rows
    ends: tuple[int, ...]  # where each of the four ends
    groups: Tensor  # for each row that was cut, the span of its slabs


def bin_rows(
    rows: CompressedRows, short_entries: int, medium_entries: int, slab_entries: int, by_column: bool = True
) -> Bins:
    spans = row_spans(rows)
    spans[:, SLOT] = spans[:, ROW]
    short, medium, long, cut = classify(spans, (short_entries, medium_entries, slab_entries))
    slabs = groups = cut
    if len(cut):
        (batch,) = cut_into_batches(cut, slab_entries, _ONE_BATCH)
        slabs, groups = batch.slabs, batch.groups
        slabs[:, SLOT] = torch.arange(len(slabs), device=slabs.device)
        # Slabs that run together then gather from the same columns, which stay in the L1 cache.
        if by_column:
            slabs = slabs[rows.columns[slabs[:, FIRST] + slabs[:, COUNT] // 2].argsort(stable=True)]
    parts = slabs, long, medium, short
    return Bins(torch.cat(parts), tuple(accumulate(map(len, parts))), groups.clone())
