"""Products with a tall table of factors, whose stride is whole vectors, in chunks on the thread pool.

Both read a matrix as panels: [stride / 16, rows, 16], a vector of each row in turn. Unlike BLAS they work in
place, and do half of the work for a triangular or symmetric matrix at every rank.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numba.core.codegen import get_host_cpu_features

from tritonmf.cpu.claims import Claims, run_claimed
from tritonmf.cpu.jit import helper, kernel
from tritonmf.cpu.simd import LANES, aligned_zeros, at, claim, fma, load, on_stack, prefetch, splat, store
from tritonmf.cpu.threads import thread_count

ZERO, ONE = np.float32(0), np.float32(1)

# Eight sums in flight keep the multipliers busy. Without AVX-512 each vector is two registers or more.
TILE = 8 if "+avx512f" in get_host_cpu_features() else 4
TILE_FLOATS = TILE * LANES

# The rows that each product copies into the cache at a time.
GRAM_ROWS, TRANSFORM_ROWS = 128, 32

# A spare row keeps a Gram's panels from competing for the same sets of the cache.
PANEL_ROWS = GRAM_ROWS + 1

# The least multiply-adds in a chunk: about as long as a thread takes to wake.
CHUNK_WORK = 1 << 22

# The most floats in the chunks' Grams that wait to be added.
WAITING_FLOATS = 1 << 21


@helper
def _multiply(
    sums: Any, left: Any, start: int, across: int, along: int, panel: Any, first: int, last: int
) -> None:
    """sums[i] = Σ left[start + i·across + k·along]·panel[first + k], for k below last − first."""
    for i in range(TILE):
        store(sums, i * LANES, splat(ZERO))
    for k in range(last - first):
        vector = load(panel, (first + k) * LANES)
        for i in range(TILE):
            factor = splat(at(left, start + i * across + k * along))
            store(sums, i * LANES, fma(factor, vector, load(sums, i * LANES)))


@kernel
def _add_grams(
    table: np.ndarray, weights: np.ndarray, parts: np.ndarray, step: int, panels: np.ndarray, claims: Claims
) -> None:
    """Add the Gram of each chunk of `step` rows to its part, as panels that go down to the diagonal."""
    stride, sums = table.shape[1], on_stack(TILE_FLOATS)
    for _ in range(claims.quota):
        chunk = claim(claims.cursor)
        if chunk >= claims.chunks:
            return
        end = min((chunk + 1) * step, len(table))
        for first in range(chunk * step, end, GRAM_ROWS):
            count = min(GRAM_ROWS, end - first)
            for row in range(count):
                root = splat(np.sqrt(at(weights, first + row)) if len(weights) else ONE)
                for k in range(0, stride, LANES):
                    store(
                        panels, k * PANEL_ROWS + row * LANES, root * load(table, (first + row) * stride + k)
                    )
            for k in range(0, stride, LANES):
                panel = k // LANES * PANEL_ROWS
                for i in range(0, k + LANES, TILE):
                    start = (i - i % LANES) * PANEL_ROWS + i % LANES
                    _multiply(sums, panels, start, 1, LANES, panels, panel, panel + count)
                    for j in range(0, TILE_FLOATS, LANES):
                        place = (chunk * stride + k) * stride + i * LANES + j
                        store(parts, place, load(parts, place) + load(sums, j))


@kernel
def _transform(
    table: np.ndarray, panels: np.ndarray, used: np.ndarray, step: int, copy: np.ndarray, claims: Claims
) -> None:
    """Transform chunks of `step` rows. Panel p is zero outside its rows used[p, 0] to used[p, 1]."""
    stride, wide, sums = table.shape[1], copy.shape[1], on_stack(TILE_FLOATS)
    for _ in range(claims.quota):
        chunk = claim(claims.cursor)
        if chunk >= claims.chunks:
            return
        end = min((chunk + 1) * step, len(table))
        for first in range(chunk * step, end, TRANSFORM_ROWS):
            count = min(TRANSFORM_ROWS, end - first)
            for row in range(count):
                for k in range(0, stride, LANES):
                    store(copy, row * wide + k, load(table, (first + row) * stride + k))
            for panel in range(stride // LANES):
                top, low, high = panel * stride, at(used, 2 * panel), at(used, 2 * panel + 1)
                for row in range(0, count, TILE):
                    _multiply(sums, copy, row * wide + low, wide, 1, panels, top + low, top + high)
                    for i in range(TILE):
                        place = (first + row + i) * stride + panel * LANES
                        prefetch(table, place + TRANSFORM_ROWS * stride)
                        if row + i < count:
                            store(table, place, load(sums, i * LANES))


def _stride(table: np.ndarray) -> int:
    if table.shape[1] % LANES or not table.flags.c_contiguous:
        raise ValueError(f"a table must be contiguous, with a stride that is a multiple of {LANES}")
    return table.shape[1]


def _run(call: Callable[..., None], table: np.ndarray, step: int, scratch: tuple[int, int]) -> None:
    run_claimed(
        lambda claims: call(step, aligned_zeros(*scratch), claims),
        -(-len(table) // step),
        step * table.shape[1] ** 2,
    )


def gram(table: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Σ weight·y·yᵀ in float64. Empty weights are all 1."""
    stride = _stride(table)
    # Chunks are long enough to be worth adding their parts, and the same for any number of threads.
    step = max(CHUNK_WORK // stride**2, min(8 * stride, 4096))
    batch = step * max(thread_count(), WAITING_FLOATS // stride**2)
    total = np.zeros(stride**2)
    for first in range(0, len(table), batch):
        rows = table[first : first + batch]
        parts = aligned_zeros(-(-len(rows) // step), stride**2)
        _run(
            partial(_add_grams, rows, weights[first : first + batch], parts), rows, step, (PANEL_ROWS, stride)
        )
        total += parts.sum(axis=0, dtype=np.float64)
    upper = total.reshape(-1, stride, LANES).transpose(1, 0, 2).reshape(stride, stride)
    return np.where(np.tri(stride, dtype=bool), upper.T, upper)


def transform(table: np.ndarray, matrix: np.ndarray) -> None:
    """table ← table·matrix."""
    stride = _stride(table)
    panels = aligned_zeros(stride, stride).reshape(-1, stride, LANES)
    panels[:] = matrix.reshape(stride, -1, LANES).transpose(1, 0, 2)
    filled = panels.any(axis=2)
    used = np.column_stack([filled.argmax(axis=1), stride - np.fliplr(filled).argmax(axis=1)])
    step = TRANSFORM_ROWS * max(4, CHUNK_WORK // (TRANSFORM_ROWS * stride**2))
    _run(partial(_transform, table, panels, used), table, step, (TRANSFORM_ROWS, stride + LANES))
