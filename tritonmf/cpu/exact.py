"""Exact row solves on NumPy arrays, in float64, over all coordinates at once or block by block (iALS++).

For a block of coordinates, with Z = √a∘Y, D the diagonal and g = Σ (b − a·y·x)·y − D·x, the step is

    primal    δ = (D + ZᵀZ)⁻¹ g                                     for a row longer than the block is wide
    dual      δ = D⁻¹(g − Zᵀ(I + Z·D⁻¹·Zᵀ)⁻¹ Z·D⁻¹ g)               an n × n system, for a shorter one

iALS++ is by Rendle, Krichene, Zhang and Koren (2021). Helpers are few and flat, since Numba optimises a
function again inside each caller, and nesting more than doubles the time to compile.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tritonmf.cpu.jit import helper, kernel
from tritonmf.cpu.simd import at, put

# Long rows reach their Gram in pieces of this many entries, which stay in the cache.
PIECE = 256


class RowArrays(NamedTuple):
    """The row problem of `protocols/als.py`. An array that does not apply is empty."""

    offsets: np.ndarray  # int64 [rows + 1]
    columns: np.ndarray  # int32 [entries]
    values: np.ndarray  # float32 [entries]: ratings or signed confidences; if empty, `confidence` for all
    table: np.ndarray  # float32 [columns, stride]
    column_biases: np.ndarray  # float32 [columns]; empty without biases
    implicit: bool
    confidence: float


@helper
def _gather(
    rows: RowArrays, begin: int, low: int, high: int, scores: np.ndarray, z: np.ndarray, gradient: np.ndarray
) -> None:
    """For len(z) entries from `begin`: z = √a·y and gradient += (b − a·score)·y.

    y is coordinates low to high of the entry's vector, then a 1 for the bias if z is wider.
    """
    count, width = z.shape
    for index in range(count):
        column = rows.columns[begin + index]
        value = rows.values[begin + index] if len(rows.values) else rows.confidence
        if rows.implicit:
            a, b = abs(value) - 1.0, value if value > 0 else 0.0
        else:
            a, b = 1.0, value - (rows.column_biases[column] if len(rows.column_biases) else 0.0)
        root, pull, source = np.sqrt(a), b - a * scores[index], column * rows.table.shape[1] + low
        for k in range(high - low):
            y = at(rows.table, source + k)
            put(z, index * width + k, root * y)
            gradient[k] += pull * y
        if width > high - low:
            z[index, -1] = root
            gradient[width - 1] += pull


@helper
def _cholesky_solve(system: np.ndarray, right: np.ndarray) -> None:
    """right ← system⁻¹·right. The system is overwritten, and pivots lost to rounding are floored."""
    size = len(system)
    for i in range(size):
        squares = known = 0.0
        for j in range(i):
            total = 0.0
            for k in range(j):
                total += system[i, k] * system[j, k]
            system[i, j] = (system[i, j] - total) * system[j, j]
            squares += system[i, j] * system[i, j]
            known += system[i, j] * right[j]
        system[i, i] = 1.0 / np.sqrt(max(system[i, i] - squares, 1e-14 * system[i, i]))
        right[i] = (right[i] - known) * system[i, i]
    for i in range(size - 1, -1, -1):
        right[i] = solved = right[i] * system[i, i]
        for k in range(i):
            right[k] -= solved * system[i, k]


@kernel
def solve_rows(
    rows: RowArrays,
    base: np.ndarray,
    penalties: np.ndarray,
    bias_penalties: np.ndarray,
    factors: np.ndarray,
    biases: np.ndarray,
    rank: int,
    block: int,
    first: int,
    last: int,
) -> None:
    """Solve rows first to last in place. With `block` ≥ `rank` the solve is exact and ignores the start."""
    biased, stride = len(biases) > 0, rows.table.shape[1]
    x, step, diagonal, dual_right = (
        np.empty(rank + 1),
        np.empty(rank + 1),
        np.empty(rank + 1),
        np.empty(rank + 1),
    )
    for row in range(first, last):
        begin, count = rows.offsets[row], rows.offsets[row + 1] - rows.offsets[row]
        warm = block < rank and count > 0
        for k in range(rank):
            x[k] = step[k] = factors[row, k] if warm else 0.0
        x[rank] = biases[row] if warm and biased else 0.0
        scores = np.empty(count)
        # Each block first adds the last step to the scores; before the first, that is the whole start.
        moved_low, moved_high = 0, rank if warm else 0
        for low in range(0, rank if count else 0, block):
            for index in range(count):
                source = rows.columns[begin + index] * stride + moved_low
                score = scores[index] if low else x[rank]
                for k in range(moved_high - moved_low):
                    score += step[k] * at(rows.table, source + k)
                scores[index] = score

            high = min(low + block, rank)
            width = high - low + (biased and high == rank)
            for k in range(width):
                diagonal[k] = base[low + k] + penalties[row] if low + k < rank else bias_penalties[row]
                step[k] = -diagonal[k] * x[low + k]
            dual = count < width
            piece, size = (count, count) if dual else (PIECE, width)
            system = np.empty((size, size))
            for done in range(0, count, piece):
                z = np.empty((min(piece, count - done), width))
                _gather(rows, begin + done, low, high, scores[done:], z, step)
                if dual:  # From here z holds (Z·D^-½)ᵀ, and the diagonal D^-½.
                    turned = np.empty((width, count))
                    for k in range(width):
                        diagonal[k] = 1.0 / np.sqrt(diagonal[k])
                        step[k] *= diagonal[k]
                        for index in range(count):
                            turned[k, index] = z[index, k] * diagonal[k]
                            dual_right[index] = (dual_right[index] if k else 0.0) + turned[k, index] * step[k]
                    z = turned
                product = np.dot(z.T, z)
                for k in range(size * size):
                    put(system, k, at(product, k) + (at(system, k) if done else 0.0))
            for k in range(size):
                system[k, k] += 1.0 if dual else diagonal[k]
            _cholesky_solve(system, dual_right if dual else step)
            for k in range(width):
                if dual:
                    total = 0.0
                    for index in range(count):
                        total += z[k, index] * dual_right[index]
                    step[k] = (step[k] - total) * diagonal[k]
                x[low + k] += step[k]
            moved_low, moved_high = low, high

        for k in range(factors.shape[1]):
            factors[row, k] = x[k] if k < rank else 0.0
        if biased:
            biases[row] = x[rank]


@kernel
def accumulate_grams(
    rows: RowArrays, grams: np.ndarray, right: np.ndarray, rank: int, first: int, last: int
) -> None:
    """Add Σ a·yyᵀ and Σ b·y of rows first to last."""
    width, scores = right.shape[1], np.zeros(PIECE)
    for row in range(first, last):
        gram, total = np.zeros((width, width)), np.zeros(width)
        for begin in range(rows.offsets[row], rows.offsets[row + 1], PIECE):
            z = np.empty((min(PIECE, rows.offsets[row + 1] - begin), width))
            _gather(rows, begin, 0, rank, scores, z, total)
            product = np.dot(z.T, z)
            for k in range(width * width):
                put(gram, k, at(gram, k) + at(product, k))
        for i in range(width):
            right[row, i] += total[i]
            for k in range(width):
                grams[row, i, k] += gram[i, k]
