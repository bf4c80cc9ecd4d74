"""Entries as 12-byte samples for SGD: grouped in tiles that fit a cache, and shuffled within each tile.

Users and items are cut into bands with equal numbers of entries, and a tile is a user band by an item band.
Tiles form a square grid of blocks with one block row for each worker. An epoch's order is a list of
*spans*, int64 pairs (first sample, end), drawn from the seed and the epoch.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from tritonmf.layout.rows import CompressedRows

# The columns of `Samples.records`.
USER, ITEM, VALUE = range(3)

# Bands widen until the average tile has this many samples: in a smaller one no row is used twice.
FEWEST_PER_TILE = 1024

_SHUFFLE, _ORDER = 2, 3  # random streams; 0 and 1 draw the start


@dataclass(frozen=True)
class Grid:
    """There are `workers` × `workers` blocks, each of `user_bands` × `item_bands` tiles."""

    workers: int
    user_bands: int = 1
    item_bands: int = 1
    laps: int = 1  # a wavefront goes over the grid this often in an epoch, taking a part of each tile

    @classmethod
    def fitting(cls, rows: CompressedRows, workers: int, band_rows: int, laps: int = 1) -> Grid:
        """Tiles of about `band_rows` users by as many items."""
        users, items = (
            math.ceil(count / workers / band_rows) for count in (rows.row_count, rows.column_count)
        )
        if users * items > 1 and rows.entry_count < FEWEST_PER_TILE * workers**2 * users * items:
            return cls.fitting(rows, workers, 2 * band_rows, laps)
        return cls(workers, max(users, 1), max(items, 1), laps)

    @property
    def shape(self) -> tuple[int, int]:
        """In tiles."""
        return self.workers * self.user_bands, self.workers * self.item_bands


@dataclass(frozen=True)
class Samples:
    records: Tensor  # int32 [samples, 3]: user, item, and the bits of the float32 value
    offsets: Tensor  # int64 [tiles + 1]: where each tile begins, user band by user band
    grid: Grid


def bands(counts: Tensor, number: int) -> Tensor:
    """Each row's band, ascending, for bands with about equal sums of `counts`."""
    middles = 2 * counts.cumsum(0) - counts
    return (middles * number // (2 * counts.sum() + 1)).int()


def shuffle_seed(seed: int) -> int:
    """The 63 bits from which a fit's shuffle is drawn."""
    return int(np.random.default_rng([seed, _SHUFFLE]).integers(1 << 63))


def arrange(rows: CompressedRows, grid: Grid, seed: int) -> Samples:
    """The samples of a matrix, built on its device."""
    assert rows.values is not None
    device, (user_bands, item_bands) = rows.columns.device, grid.shape
    # One sort groups and shuffles: a sample draws a random key from its tile's own range.
    spread = (2**31 - 1) // (user_bands * item_bands)
    generator = torch.Generator(device).manual_seed(shuffle_seed(seed))
    keys = torch.randint(spread, (rows.entry_count,), generator=generator, dtype=torch.int32, device=device)
    users, item_counts = rows.row_of_entries(), rows.columns.bincount(minlength=rows.column_count)
    keys += (bands(rows.lengths(), user_bands) * (item_bands * spread)).index_select(0, users)
    keys += (bands(item_counts, item_bands) * spread).index_select(0, rows.columns)
    keys, order = keys.sort(stable=True)
    records = users.new_empty(rows.entry_count, 3)
    for field, column in enumerate((users, rows.columns, rows.values.view(torch.int32))):
        records[:, field] = column[order]
    borders = torch.arange(user_bands * item_bands + 1, dtype=keys.dtype, device=device) * spread
    return Samples(records, torch.searchsorted(keys, borders), grid)


def wavefront(samples: Samples, seed: int, epoch: int) -> Tensor:
    """Spans [waves, workers, tiles of a block, 2]. Within a wave no two workers share a user or an item."""
    laps, random = samples.grid.laps, np.random.default_rng([seed, _ORDER, epoch])
    firsts, counts = samples.offsets[:-1, None], samples.offsets.diff()[:, None]
    parts = (firsts + counts * torch.arange(laps + 1, device=firsts.device) // laps).unfold(1, 2, 1)
    return torch.cat([parts[_lap(samples, random), lap] for lap in random.permutation(laps).tolist()])


def _lap(samples: Samples, random: np.random.Generator) -> Tensor:
    """Each tile's number once, as [waves, workers, tiles of a block].

    A wave is a diagonal of blocks, which keeps it even where users mostly rate the items of their own time.
    """
    grid = samples.grid
    shifts, tiles = (
        torch.from_numpy(random.permutation(count)).to(samples.offsets.device)
        for count in (grid.workers, grid.user_bands * grid.item_bands)
    )
    workers = torch.arange(grid.workers, device=shifts.device)
    user_bands = workers[:, None] * grid.user_bands + tiles // grid.item_bands
    item_bands = ((shifts[:, None] + workers) % grid.workers)[..., None] * grid.item_bands
    return user_bands * grid.shape[1] + item_bands + tiles % grid.item_bands


def hogwild(samples: Samples, run_samples: int, seed: int, epoch: int) -> Tensor:
    """Spans [runs, 2] of consecutive samples: the tiles in a random order, and so the runs of each."""
    device, count = samples.offsets.device, len(samples.records)
    generator = torch.Generator(device)
    generator.manual_seed(int(np.random.default_rng([seed, _ORDER, epoch]).integers(1 << 63)))
    firsts = torch.randperm(math.ceil(count / run_samples), generator=generator, device=device) * run_samples
    turns = torch.randperm(len(samples.offsets), generator=generator, device=device)
    firsts = firsts[turns[torch.searchsorted(samples.offsets, firsts, right=True)].argsort(stable=True)]
    return torch.stack([firsts, (firsts + run_samples).clamp_(max=count)], dim=1)
