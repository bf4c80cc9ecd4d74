"""The 2-D tiled format of BALS (Chen, Fang, Liu and Yang, IEEE TPDS 2021), and the reuse that it exposes.

A band is `height` consecutive rows, a slab is `width` consecutive columns, and a tile is where they cross.
A tile lists its distinct columns once; each of its rows is a run of local indices into that list. Neither
an empty tile nor an empty run is stored, so the memory is proportional to the entries for every shape.

Columns must ascend within each row, as they do in a `Matrix`. A run is then a stretch of the row as it
stands, and the tiles share the matrix's values.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from tritonmf.layout.classes import COUNT, FIRST
from tritonmf.layout.rows import CompressedRows

# Counting goes by pieces of about this many entries, which bounds its temporaries.
PIECE = 1 << 22


@dataclass(frozen=True)
class Tiles:
    """The tiles that hold entries, band by band, and within a band slab by slab."""

    height: int
    bands: Tensor  # int64 [tiles]
    column_offsets: (
        Tensor  # int64 [tiles + 1]: tile t lists columns[column_offsets[t] : column_offsets[t + 1]]
    )
    columns: Tensor  # int32, ascending within a tile
    run_offsets: Tensor  # int64 [tiles + 1], into `runs`
    runs: Tensor  # the spans (see `layout.classes`) of each tile's rows
    local_indices: Tensor  # int32 [entries], in the matrix's order: the column's place in its tile's list

    @classmethod
    def of(cls, rows: CompressedRows, height: int, width: int) -> Tiles:
        if height < 1 or width < 1:
            raise ValueError(f"a tile needs a height and a width of at least 1, not {height} × {width}")
        slabs = -(-rows.column_count // width)
        keys = rows.row_of_entries().long().div_(height, rounding_mode="floor")
        keys, places = keys.mul_(rows.column_count).add_(rows.columns).unique(return_inverse=True)
        columns = keys % rows.column_count
        numbers, loads = (keys // rows.column_count * slabs + columns // width).unique_consecutive(
            return_counts=True
        )
        column_offsets = offsets_of(loads)
        runs = cut_runs(rows, width)
        owners = torch.searchsorted(column_offsets, places[runs[:, FIRST]], right=True) - 1
        places -= column_offsets[owners].repeat_interleave(runs[:, COUNT])
        run_offsets = offsets_of(owners.bincount(minlength=len(numbers)))
        by_tile = runs[owners.argsort(stable=True)]
        return cls(
            height, numbers // slabs, column_offsets, columns.int(), run_offsets, by_tile, places.int()
        )

    def loads(self) -> Tensor:
        """For each tile, the vectors that it loads: one for each listed column."""
        return self.column_offsets.diff()

    def entry_counts(self) -> Tensor:
        return offsets_of(self.runs[:, COUNT])[self.run_offsets].diff()

    def reuse(self, overhead: float = 0.0) -> Tensor:
        """Each tile's score: entries for each vector loaded, if a tile also costs `overhead` loads."""
        return self.entry_counts().double() / (self.loads() + overhead)


def offsets_of(counts: Tensor) -> Tensor:
    """Where each of some counts begins, and their sum."""
    return torch.nn.functional.pad(counts.cumsum(0), (1, 0))


def cut_runs(rows: CompressedRows, width: int) -> Tensor:
    """The spans that are left when every row is cut at the borders of slabs, in the entries' order."""
    borders = _run_borders(rows, width).nonzero()[:, 0]
    firsts = borders[:-1]
    owners = torch.searchsorted(rows.offsets, firsts, right=True) - 1
    return torch.stack([owners, firsts, borders.diff(), rows.lengths()[owners]], dim=1)


def count_runs(rows: CompressedRows, width: int) -> int:
    """The runs in tiles of some width, without building them.

    A band lists a column once for each run of that column in the transposed matrix, so the transpose's
    runs at a width of `height` are the vectors that tiles of that height load.
    """
    return sum(int(_run_borders(piece, width).count_nonzero()) - 1 for piece in pieces(rows, PIECE))


def pieces(rows: CompressedRows, entries: int) -> Iterator[CompressedRows]:
    """All the rows, in slices of up to `entries` entries and one row more."""
    marks = torch.arange(0, rows.entry_count, entries, device=rows.offsets.device)
    borders = sorted({0, *torch.searchsorted(rows.offsets, marks).tolist(), rows.row_count})
    return map(rows.slice, borders, borders[1:])


def _run_borders(rows: CompressedRows, width: int) -> Tensor:
    """bool [entries + 1]: where a run begins, and the end."""
    slabs = rows.columns // min(width, max(rows.column_count, 1))
    borders = torch.empty(rows.entry_count + 1, dtype=torch.bool, device=slabs.device)
    torch.ne(slabs[1:], slabs[:-1], out=borders[1:-1])
    return borders.index_fill_(0, rows.offsets, True)
