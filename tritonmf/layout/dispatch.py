"""Dividing a matrix between the tile kernels and the row kernels, by scores of reuse.

Each function takes what pays, and returns a `TiledPart`; `rest` is left to the row kernels. A row that is
taken is covered exactly once: by a tile that is its whole band, or by pieces that write partial Grams.
"""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from tritonmf.layout.classes import COUNT, FIRST, LENGTH, ROW, cut_into_slabs
from tritonmf.layout.panels import Panels
from tritonmf.layout.reorder import positions
from tritonmf.layout.rows import CompressedRows
from tritonmf.layout.tiles import Tiles, offsets_of

# With fewer slabs than this, much of the fixed side stays in the cache under any schedule.
FEWEST_SLABS = 4

# A schedule by slabs can only save the loads after a vector's first.
LEAST_SLAB_REUSE = 2


@dataclass(frozen=True)
class TileBatch:
    """Rows whose partial Grams are in memory together. Tiles and slabs run in the order of their columns."""

    tiles: Tensor  # int64: numbers of panels
    tile_slots: Tensor  # int64 [tiles, height]: the partial Gram that each row of a tile writes
    slabs: Tensor  # spans of entries, for the row kernels' slab kernel
    slab_slots: Tensor  # int64 [slabs]
    groups: Tensor  # for each row, the span of its partial Grams

    @property
    def size(self) -> int:
        return self.tile_slots.numel() + len(self.slabs)


@dataclass(frozen=True)
class TiledPart:
    panels: Panels | None = None
    whole: Tensor | None = None  # int64: the panels that are whole bands and solve their rows, longest first
    batches: tuple[TileBatch, ...] = ()

    def rest(self, spans: Tensor) -> Tensor:
        """The spans of whole rows that are not taken. Empty rows stay, since the row kernels zero them."""
        taken = torch.cat([spans[:0], *self.whole_rows(), *(batch.groups for batch in self.batches)])
        return spans[~torch.isin(spans[:, ROW], taken[:, ROW]) | (spans[:, COUNT] == 0)]

    def whole_rows(self) -> tuple[Tensor, ...]:
        """The spans of the rows in `whole`, if there are any."""
        return () if self.panels is None or self.whole is None else (self.panels.spans.flatten(0, 1),)


@dataclass(frozen=True)
class Tiling:
    """Which tiles a kernel takes."""

    height: int
    width: int
    least_reuse: float
    step: int  # the columns that the kernel loads at a time


@dataclass(frozen=True)
class Batching:
    """How partial Grams are made."""

    slab_entries: int  # the most entries that the slab kernel sums in one program
    capacity: int  # the partial Grams in a batch; only a single band or row may need more


def whole_bands(rows: CompressedRows, tiling: Tiling) -> TiledPart:
    """The bands that have enough reuse, and that list no more than `tiling.width` columns."""
    tiles = Tiles.of(_full_bands(rows, tiling.height), tiling.height, max(rows.column_count, 1))
    chosen = (tiles.reuse() >= tiling.least_reuse) & (tiles.loads() <= tiling.width)
    if not chosen.any():
        return TiledPart()
    order = tiles.loads()[chosen].argsort(descending=True, stable=True)
    return TiledPart(Panels.of(rows, tiles, chosen, tiling.step), whole=order)


def hot_tiles(rows: CompressedRows, tiling: Tiling, batching: Batching, overhead: float) -> TiledPart:
    """The tiles that have enough reuse, if each also costs `overhead` loads, and the rest of their rows."""
    tiles = Tiles.of(_full_bands(rows, tiling.height), tiling.height, tiling.width)
    chosen = tiles.reuse(overhead) >= tiling.least_reuse
    if not chosen.any():
        return TiledPart()
    panels = Panels.of(rows, tiles, chosen, tiling.step)
    hot = tiles.runs[chosen.repeat_interleave(tiles.run_offsets.diff())]
    return TiledPart(panels, batches=_batches(rows, panels, _between(rows, hot, panels), batching))


def column_slabs(
    rows: CompressedRows, spans: Tensor, width: int, least_run: int, batching: Batching
) -> TiledPart:
    """Of some whole rows, those that have `least_run` entries for each slab, cut at the slabs' borders."""
    slabs = -(-rows.column_count // width)
    long = spans[spans[:, COUNT] >= max(least_run * slabs, 1)]
    if slabs < FEWEST_SLABS or long[:, COUNT].sum() < LEAST_SLAB_REUSE * rows.column_count:
        return TiledPart()
    return TiledPart(batches=_batches(rows, None, _cut_at(rows, long, width), batching))


def _cut_at(rows: CompressedRows, spans: Tensor, width: int) -> Tensor:
    """The runs of a few long rows. Bisection finds them with no temporary for each entry of the matrix."""
    borders = torch.arange(0, rows.column_count + width, width, device=spans.device)
    low = spans[:, FIRST, None].expand(-1, len(borders))
    high = low + spans[:, COUNT, None]
    for _ in range(int(spans[:, COUNT].max()).bit_length()):
        middle = (low + high) // 2
        onward = (middle < high) & (rows.columns[middle.clamp(max=rows.entry_count - 1)] < borders)
        low, high = torch.where(onward, middle + 1, low), torch.where(onward, high, middle)
    runs = spans[:, None].repeat(1, len(borders) - 1, 1)
    runs[..., FIRST], runs[..., COUNT] = low[:, :-1], low.diff()
    return runs[runs[..., COUNT] > 0]


def _full_bands(rows: CompressedRows, height: int) -> CompressedRows:
    return rows.slice(0, rows.row_count // height * height)


def _between(rows: CompressedRows, hot: Tensor, panels: Panels) -> Tensor:
    """The stretches of the panels' rows that lie outside the hot runs."""
    members = panels.spans[..., ROW].unique()
    # A stretch begins with its row or after a run, and ends before a run or with its row.
    begins = torch.cat([rows.offsets[members], hot[:, FIRST] + hot[:, COUNT]]).sort().values
    ends = torch.cat([hot[:, FIRST], rows.offsets[members + 1]]).sort().values
    begins, counts = begins[ends > begins], (ends - begins)[ends > begins]
    owners = torch.searchsorted(rows.offsets, begins, right=True) - 1
    return torch.stack([owners, begins, counts, rows.lengths()[owners]], dim=1)


def _batches(
    rows: CompressedRows, panels: Panels | None, runs: Tensor, batching: Batching
) -> tuple[TileBatch, ...]:
    """Give a partial Gram to each row of each panel and to each slab of the runs, a row's lying together."""
    slabs = cut_into_slabs(runs, (runs[:, COUNT] + batching.slab_entries - 1) // batching.slab_entries)
    cells = slabs.new_empty(0, 1, 4) if panels is None else panels.spans
    height = cells.shape[1]
    owners = torch.cat([cells[..., ROW].flatten(), slabs[:, ROW]])
    slots = positions(owners.argsort(stable=True))
    tile_slots, slab_slots = slots[: len(cells) * height].view(-1, height), slots[len(cells) * height :]
    members, counts = owners.unique(return_counts=True)
    groups = members.new_empty(len(members), 4)
    groups[:, ROW], groups[:, LENGTH] = members, rows.lengths()[members]
    groups[:, FIRST], groups[:, COUNT] = offsets_of(counts)[:-1], counts

    tile_columns = slabs.new_empty(0) if panels is None else panels.columns[panels.lists[:, 0]]
    slab_columns = rows.columns[slabs[:, FIRST]]
    batches = []
    for part in _split_between_bands(groups, height, batching.capacity):
        first, end = int(part[0, FIRST]), int(part[-1, FIRST] + part[-1, COUNT])
        tiles = _by_column(tile_slots[:, 0], first, end, tile_columns)
        picks = _by_column(slab_slots, first, end, slab_columns)
        part[:, FIRST] -= first
        batches.append(
            TileBatch(tiles, tile_slots[tiles] - first, slabs[picks], slab_slots[picks] - first, part)
        )
    return tuple(batches)


def _split_between_bands(groups: Tensor, height: int, capacity: int) -> list[Tensor]:
    sizes = groups[:, COUNT].reshape(-1, height).sum(1)
    # A batch is the bands that begin in a stretch of slots, so the last of them needs room past its end.
    stretch = max(capacity - int(sizes.max()) + 1, 1)
    _, bands = (groups[::height, FIRST] // stretch).unique_consecutive(return_counts=True)
    return [part.clone() for part in groups.split((bands * height).tolist())]


def _by_column(slots: Tensor, first: int, end: int, columns: Tensor) -> Tensor:
    """The pieces whose slots are from `first` to `end`, in the order of their first columns."""
    picks = ((first <= slots) & (slots < end)).nonzero()[:, 0]
    return picks[columns[picks].argsort(stable=True)]
