"""Tiles as the kernels read them.

A kernel takes a tile's list `step` columns at a time and needs to know at once which rows have which of
them, so each run's local indices become bits: one word for each row and step. The word also says how many of
the run's entries came before, so a kernel finds the values with no cursor, which would stop its prefetching.
"""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from tritonmf.layout.classes import COUNT, FIRST, ROW, row_spans
from tritonmf.layout.rows import CompressedRows
from tritonmf.layout.tiles import Tiles, offsets_of


@dataclass(frozen=True)
class Panels:
    """Some of a matrix's tiles, none of them in a last band that is short of rows."""

    spans: Tensor  # int64 [tiles, height, 4]: every row's run, which may be empty
    lists: Tensor  # int64 [tiles, 3]: where its list begins in `columns`, its length, and its first step
    columns: Tensor  # int32
    masks: Tensor  # int64 [steps, height]: bit i for the step's i-th column; from bit 32, the entries before

    @classmethod
    def of(cls, rows: CompressedRows, tiles: Tiles, chosen: Tensor, step: int) -> Panels:
        """The tiles that a mask has chosen, for steps of up to 32 columns."""
        height, loads = tiles.height, tiles.loads()[chosen]
        first_steps = offsets_of((loads + step - 1) // step)
        lists = torch.stack([offsets_of(loads)[:-1], loads, first_steps[:-1]], dim=1)
        runs = tiles.runs[chosen.repeat_interleave(tiles.run_offsets.diff())]
        owners, lanes = torch.repeat_interleave(tiles.run_offsets.diff()[chosen]), runs[:, ROW] % height

        members = tiles.bands[chosen, None] * height + torch.arange(height, device=chosen.device)
        spans = row_spans(rows)[members]
        spans[..., COUNT] = 0
        spans[owners, lanes] = runs

        counts = runs[:, COUNT]
        numbers = torch.arange(int(counts.sum()), device=counts.device)
        numbers -= offsets_of(counts)[:-1].repeat_interleave(counts)
        indices = tiles.local_indices[runs[:, FIRST].repeat_interleave(counts).add_(numbers)].long()
        words = (first_steps[owners] * height + lanes).repeat_interleave(counts)
        words.add_(indices // step, alpha=height)
        masks = words.new_zeros(int(first_steps[-1]) * height)
        masks.scatter_reduce_(0, words, numbers << 32, "amin", include_self=False)
        masks.index_add_(0, words, 1 << indices % step)
        columns = tiles.columns[chosen.repeat_interleave(tiles.loads())]
        return cls(spans, lists, columns, masks.view(-1, height))
