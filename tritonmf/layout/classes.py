"""Rows in classes by length, and long rows cut into slabs.

Work is listed as spans: an int64 tensor [count, 4] of (row, first, count, the row's length), one for each
program of a kernel. `first` and `count` select entries, or, in a batch's `groups`, slabs.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from tritonmf.layout.rows import CompressedRows

ROW, FIRST, COUNT, LENGTH = range(4)


@dataclass(frozen=True)
class Batch:
    """Rows whose partial Grams are in memory together."""

    slabs: Tensor  # spans of entries; slab i writes partial Gram i
    groups: Tensor  # for each row, the span of its partial Grams


def row_spans(rows: CompressedRows) -> Tensor:
    """A span for each whole row."""
    lengths = rows.lengths()
    numbers = torch.arange(rows.row_count, device=lengths.device)
    return torch.stack([numbers, rows.offsets[:-1], lengths, lengths], dim=1)


def classify(spans: Tensor, limits: Sequence[int]) -> list[Tensor]:
    """The spans of up to each of the ascending limits that no earlier limit took, and then the rest.

    Within a class long rows come first, so that no program starts late and ends alone. Rows within a factor
    of two keep their order, and with it whatever a reordering has brought together.
    """
    counts = spans[:, COUNT].contiguous()
    classes = torch.bucketize(counts, counts.new_tensor(limits))
    octaves = torch.bucketize(counts, counts.new_tensor([1 << power for power in range(32)]))
    order = (classes * 64 - octaves).argsort(stable=True)
    return list(spans[order].split(classes.bincount(minlength=len(limits) + 1).tolist()))


def cut_into_slabs(spans: Tensor, pieces: Tensor) -> Tensor:
    """Cut each span into its number of even pieces."""
    owners = torch.repeat_interleave(pieces)
    slabs, shares = spans[owners], pieces[owners]
    places = torch.arange(len(slabs), device=spans.device) - (pieces.cumsum(0) - pieces)[owners]
    begins, ends = slabs[:, COUNT] * places // shares, slabs[:, COUNT] * (places + 1) // shares
    slabs[:, FIRST] += begins
    slabs[:, COUNT] = ends - begins
    return slabs


def cut_into_batches(spans: Tensor, slab_entries: int, capacity: int) -> tuple[Batch, ...]:
    """Cut rows into even slabs of up to `slab_entries`, and batch them by up to `capacity` slabs.

    A row stays in one batch: one that would need more slabs than a batch holds gets longer ones.
    """
    pieces = ((spans[:, COUNT] + slab_entries - 1) // slab_entries).clamp(1, capacity)
    firsts = pieces.cumsum(0) - pieces
    slabs = cut_into_slabs(spans, pieces)
    bounds = np.append(firsts.cpu().numpy(), len(slabs))
    batches, first = [], 0
    while first < len(spans):
        last = int(bounds.searchsorted(bounds[first] + capacity, side="right")) - 1
        groups = spans[first:last].clone()
        groups[:, FIRST], groups[:, COUNT] = firsts[first:last] - int(bounds[first]), pieces[first:last]
        batches.append(Batch(slabs[bounds[first] : bounds[last]], groups))
        first = last
    return tuple(batches)
