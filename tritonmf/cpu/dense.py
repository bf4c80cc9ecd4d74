"""Products with a tall table of factors, whose stride is whole vectors, in chunks on the thread pool.

Both read a matrix as panels: [stride / 16, rows, 16], a vector of each row in turn. Unlike BLAS they work in
place, and do half of the work for a triangular or symmetric matrix at every rank.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numba.core.codegen import get_host_cpu_features

from tritonmf.cpu.jit import helper, kernel
from tritonmf.cpu.simd import LANES, aligned_zeros, at, fma, load, on_stack, prefetch, splat, store
from tritonmf.cpu.threads import run_chunks, thread_count

ZERO, ONE = np.float32(0), np.float32(1)

# Eight sums in flight keep the multipliers busy. Without AVX-512 each vector is two registers or more.
TILE = 8 if "+avx512f" in get_host_cpu_features() else 4
TILE_FLOATS = TILE * LANES

# The rows that each product copies into the cache at a time.
GRAM_ROWS, TRANSFORM_ROWS = 128, 32

# The most floats in the chunks' Grams that wait to be added.
WAITING_FLOATS = 1 << 22


@helper
def _multiply(
    sums: Any, left: Any, start: int, across: int, along: int, panel: Any, first: int, last: int
) -> None:
    """sums[i] = Σ left[start + i·across + k·along]·panel[first + k], over the panel's vectors first to last."""
    for i in range(TILE):
        store(sums, i * LANES, splat(ZERO))
    for k in range(last - first):
        vector = load(panel, (first + k) * LANES)
        for i in range(TILE):
            factor = splat(at(left, start + i * across + k * along))
            store(sums, i * LANES, fma(factor, vector, load(sums, i * LANES)))


@kernel
def _add_gram(table: np.ndarray, weights: np.ndarray, panels: np.ndarray, out: np.ndarray) -> None:
    """Add to the panels of `out`, each as far down as the diagonal goes."""
    stride, sums = table.shape[1], on_stack(TILE_FLOATS)
    for first in range(0, len(table), GRAM_ROWS):
        count = min(GRAM_ROWS, len(table) - first)
        for row in range(count):
            root = splat(np.sqrt(at(weights, first + row)) if len(weights) else ONE)
            for k in range(0, stride, LANES):
                store(
                    panels, k * (GRAM_ROWS + 1) + row * LANES, root * load(table, (first + row) * stride + k)
                )
        for k in range(0, stride, LANES):
            panel = k // LANES * (GRAM_ROWS + 1)
            for i in range(0, k + LANES, TILE):
                start = (i - i % LANES) * (GRAM_ROWS + 1) + i % LANES
                _multiply(sums, panels, start, 1, LANES, panels, panel, panel + count)
                for j in range(0, TILE_FLOATS, LANES):
                    place = k * stride + i * LANES + j
                    store(out, place, load(out, place) + load(sums, j))


@kernel
def _transform(
    table: np.ndarray, panels: np.ndarray, lows: np.ndarray, highs: np.ndarray, copy: np.ndarray
) -> None:
    """Panel p is zero outside its rows lows[p] to highs[p]."""
    stride, wide, sums = table.shape[1], copy.shape[1], on_stack(TILE_FLOATS)
    for first in range(0, len(table), TRANSFORM_ROWS):
        count = min(TRANSFORM_ROWS, len(table) - first)
        for row in range(count):
            for k in range(0, stride, LANES):
                store(copy, row * wide + k, load(table, (first + row) * stride + k))
        for panel in range(stride // LANES):
            low, high = at(lows, panel), at(highs, panel)
            for row in range(0, count, TILE):
                _multiply(
                    sums, copy, row * wide + low, wide, 1, panels, panel * stride + low, panel * stride + high
                )
                for i in range(TILE):
                    place = (first + row + i) * stride + panel * LANES
                    prefetch(table, place + TRANSFORM_ROWS * stride)
                    if row + i < count:
                        store(table, place, load(sums, i * LANES))


def _chunks(table: np.ndarray) -> list[slice]:
    """Enough work to be worth a call, and at high ranks the adding of its Gram."""
    stride = table.shape[1]
    if stride % LANES or not table.flags.c_contiguous:
        raise ValueError(f"a table must be contiguous, with a stride that is a multiple of {LANES}")
    step = max((1 << 17) // stride, min(4 * stride, 4096))
    return [slice(first, first + step) for first in range(0, len(table), step)]


def gram(table: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Σ weight·y·yᵀ in float64. Empty weights are all 1."""
    chunks, stride = _chunks(table), table.shape[1]

    def product(rows: slice) -> np.ndarray:
        # A panel has a spare row, or all of them would compete for the same sets of the cache.
        panels, part = aligned_zeros(GRAM_ROWS + 1, stride), aligned_zeros(stride, stride)
        _add_gram(table[rows], weights[rows], panels, part)
        return part

    # Products are added in a fixed order, so that the sum does not depend on the threads.
    total = np.zeros((stride, stride))
    batch = max(thread_count(), WAITING_FLOATS // total.size)
    for first in range(0, len(chunks), batch):
        some = chunks[first : first + batch]
        for part in run_chunks(lambda index, some=some: product(some[index]), len(some)):  # type: ignore[misc]
            total += part
    upper = total.reshape(-1, stride, LANES).transpose(1, 0, 2).reshape(stride, stride)
    return np.where(np.tri(stride, dtype=bool), upper.T, upper)


def transform(table: np.ndarray, matrix: np.ndarray) -> None:
    """table ← table·matrix."""
    chunks, stride = _chunks(table), table.shape[1]
    panels = aligned_zeros(stride, stride).reshape(-1, stride, LANES)
    panels[:] = matrix.reshape(stride, -1, LANES).transpose(1, 0, 2)
    used = panels.any(axis=2)
    lows, highs = used.argmax(axis=1), stride - used[:, ::-1].argmax(axis=1)

    def product(index: int) -> None:
        _transform(table[chunks[index]], panels, lows, highs, aligned_zeros(TRANSFORM_ROWS, stride + LANES))

    run_chunks(product, len(chunks))
