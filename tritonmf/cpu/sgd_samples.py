"""The CPU's form of `layout.samples.arrange`: it sorts and shuffles in one pass, a user band at a time."""

from __future__ import annotations

import numpy as np
import torch

from tritonmf.cpu.grouping import read_only, row_chunks
from tritonmf.cpu.jit import kernel
from tritonmf.cpu.simd import at, put
from tritonmf.cpu.threads import run_chunks
from tritonmf.layout.rows import CompressedRows
from tritonmf.layout.samples import ITEM, USER, VALUE, Grid, Samples, bands, shuffle_seed

# Item bands are balanced on about this many entries.
COUNTED_ENTRIES = 1 << 16

# The work that a thread takes at a time.
CHUNK_ENTRIES = 1 << 16

# Knuth's linear congruential generator; only the upper half of its state is used.
MULTIPLIER, INCREMENT, HALF = np.uint64(6364136223846793005), np.uint64(1442695040888963407), np.uint64(32)


@kernel
def _arrange_bands(
    offsets: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    band_rows: np.ndarray,
    item_bands: np.ndarray,
    records: np.ndarray,
    starts: np.ndarray,
    cursors: np.ndarray,
    state: np.uint64,
    first: int,
    last: int,
) -> None:
    """Fill the records of user bands first to last, and the `starts` of their tiles."""
    width = len(cursors)
    for band in range(first, last):
        position = at(offsets, at(band_rows, band))
        for tile in range(width):
            put(cursors, tile, 0)
        for entry in range(position, at(offsets, at(band_rows, band + 1))):
            tile = at(item_bands, at(columns, entry))
            put(cursors, tile, at(cursors, tile) + 1)
        for tile in range(width):
            count = at(cursors, tile)
            put(starts, band * width + tile, position)
            put(cursors, tile, position)
            position += count

        # Fisher and Yates's shuffle, inside out: a sample takes a random place, whose holder goes to the end.
        for row in range(at(band_rows, band), at(band_rows, band + 1)):
            for entry in range(at(offsets, row), at(offsets, row + 1)):
                column = at(columns, entry)
                tile = at(item_bands, column)
                start, end = at(starts, band * width + tile), at(cursors, tile)
                put(cursors, tile, end + 1)
                state = state * MULTIPLIER + INCREMENT
                place = start + np.int64((state >> HALF) * np.uint64(end - start + 1) >> HALF)
                for field in range(3):
                    put(records, 3 * end + field, at(records, 3 * place + field))
                put(records, 3 * place + USER, row)
                put(records, 3 * place + ITEM, column)
                put(records, 3 * place + VALUE, at(values, entry))


def arrange(rows: CompressedRows, grid: Grid, seed: int) -> Samples:
    assert rows.values is not None
    height, width = grid.shape
    counted = rows.columns[:: rows.entry_count // max(COUNTED_ENTRIES, 64 * width) | 1]
    item_bands = bands(counted.bincount(minlength=rows.column_count), width).numpy()
    band_rows = bands(rows.lengths(), height).numpy().searchsorted(np.arange(height + 1, dtype=np.int32))
    entries = [
        read_only(part.numpy()) for part in (rows.offsets, rows.columns, rows.values.view(torch.int32))
    ]
    records = np.empty((rows.entry_count, 3), np.int32)
    offsets = np.full(height * width + 1, rows.entry_count, np.int64)
    borders = row_chunks(entries[0][band_rows], CHUNK_ENTRIES)
    states = np.random.default_rng(shuffle_seed(seed)).bit_generator.random_raw(len(borders))

    def work(chunk: int) -> None:
        outputs = records, offsets, np.empty(width, np.int64)
        _arrange_bands(*entries, band_rows, item_bands, *outputs, states[chunk], *borders[chunk : chunk + 2])

    run_chunks(work, len(borders) - 1)
    return Samples(torch.from_numpy(records), torch.from_numpy(offsets), grid)
