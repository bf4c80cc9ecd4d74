"""Exact row solves on NumPy arrays, in float64, over all coordinates at once or block by block (iALS++).

For a block of coordinates, with Z = √a∘Y, D the diagonal and g = Σ (b − a·y·x)·y − D·x, the step is

    primal    δ = (D + ZᵀZ)⁻¹ g                                     for a row longer than the block is wide
    dual      δ = D⁻¹(g − Zᵀ(I + Z·D⁻¹·Zᵀ)⁻¹ Z·D⁻¹ g)               an n × n system, for a shorter one

iALS++ is by Rendle, Krichene, Zhang and Koren (2021). Fold-in uses this file too, so it needs no torch.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import scipy.linalg  # noqa: F401  Numba calls SciPy's BLAS, which must be loaded before threads are limited.

from tritonmf.cpu.jit import helper, kernel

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
    rows: RowArrays, begin: int, end: int, low: int, high: int, y: np.ndarray, a: np.ndarray, b: np.ndarray
) -> None:
    """Coordinates low to high of some entries' vectors, then a 1 if `y` is wider; and their terms."""
    for index in range(end - begin):
        column = rows.columns[begin + index]
        source = rows.table[column, low:high]
        y[index, -1] = 1.0
        for k in range(high - low):
            y[index, k] = source[k]
        value = rows.values[begin + index] if len(rows.values) else rows.confidence
        if rows.implicit:
            a[index], b[index] = abs(value) - 1.0, max(value, 0.0)
        else:
            a[index], b[index] = 1.0, value - (rows.column_biases[column] if len(rows.column_biases) else 0.0)


@helper
def _dot(left: np.ndarray, right: np.ndarray, size: int) -> float:
    total = 0.0
    for k in range(size):
        total += left[k] * right[k]
    return total


@helper
def _add_scaled(target: np.ndarray, factor: float, source: np.ndarray, size: int) -> None:
    for k in range(size):
        target[k] += factor * source[k]


@helper
def _cholesky_solve(system: np.ndarray, right: np.ndarray) -> None:
    """right ← system⁻¹·right. The system is overwritten, and pivots lost to rounding are floored."""
    size = len(system)
    for i in range(size):
        line = system[i]
        for j in range(i):
            line[j] = (line[j] - _dot(line, system[j], j)) * system[j, j]
        line[i] = 1.0 / np.sqrt(max(line[i] - _dot(line, line, i), 1e-14 * line[i]))
        right[i] = (right[i] - _dot(line, right, i)) * line[i]
    for i in range(size - 1, -1, -1):
        right[i] *= system[i, i]
        _add_scaled(right, -right[i], system[i], i)


@helper
def _weigh(y: np.ndarray, a: np.ndarray, b: np.ndarray, scores: np.ndarray, gradient: np.ndarray) -> None:
    """gradient += Σ (b − a·score)·y, and then y ← √a·y."""
    for index in range(len(y)):
        _add_scaled(gradient, b[index] - a[index] * scores[index], y[index], len(gradient))
        root = np.sqrt(a[index])
        for k in range(len(gradient)):
            y[index, k] *= root


@helper
def _row_sums(
    rows: RowArrays, row: int, low: int, high: int, scores: np.ndarray, gradient: np.ndarray
) -> np.ndarray:
    """ZᵀZ for one block of a row, adding to the gradient on the way."""
    width = len(gradient)
    gram = np.zeros((width, width))
    begin, end = rows.offsets[row], rows.offsets[row + 1]
    for first in range(begin, end, PIECE):
        size = min(PIECE, end - first)
        z, a, b = np.empty((size, width)), np.empty(size), np.empty(size)
        _gather(rows, first, first + size, low, high, z, a, b)
        _weigh(z, a, b, scores[first - begin :], gradient)
        _add_scaled(gram.ravel(), 1.0, np.dot(z.T, z).ravel(), width * width)
    return gram


@helper
def _dual_step(
    rows: RowArrays, row: int, low: int, high: int, scores: np.ndarray, diagonal: np.ndarray, step: np.ndarray
) -> None:
    size, width = len(scores), len(step)
    z, a, b, whiten = np.empty((size, width)), np.empty(size), np.empty(size), np.empty(width)
    _gather(rows, rows.offsets[row], rows.offsets[row + 1], low, high, z, a, b)
    _weigh(z, a, b, scores, step)
    for k in range(width):
        whiten[k] = 1.0 / np.sqrt(diagonal[k])
        step[k] *= whiten[k]
    for index in range(size):
        for k in range(width):
            z[index, k] *= whiten[k]
        b[index] = _dot(z[index], step, width)
    system = np.dot(z, z.T)
    for index in range(size):
        system[index, index] += 1.0
    _cholesky_solve(system, b)
    for index in range(size):
        _add_scaled(step, -b[index], z[index], width)
    for k in range(width):
        step[k] *= whiten[k]


@helper
def _add_scores(rows: RowArrays, row: int, low: int, high: int, x: np.ndarray, scores: np.ndarray) -> None:
    for index in range(len(scores)):
        vector = rows.table[rows.columns[rows.offsets[row] + index], low:high]
        scores[index] += _dot(x, vector, high - low)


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
    biased = len(biases) > 0
    for row in range(first, last):
        scores = np.zeros(rows.offsets[row + 1] - rows.offsets[row])
        x = np.zeros(rank + 1)
        if block < rank and len(scores):
            _add_scaled(x, 1.0, factors[row], rank)
            x[rank] = biases[row] if biased else 0.0
            scores[:] = x[rank]
            _add_scores(rows, row, 0, rank, x, scores)
        for low in range(0, rank if len(scores) else 0, block):
            high = min(low + block, rank)
            width = high - low + (biased and high == rank)
            diagonal, step = np.empty(width), np.empty(width)
            for k in range(width):
                diagonal[k] = base[low + k] + penalties[row] if low + k < rank else bias_penalties[row]
                step[k] = -diagonal[k] * x[low + k]
            if len(scores) < width:
                _dual_step(rows, row, low, high, scores, diagonal, step)
            else:
                system = _row_sums(rows, row, low, high, scores, step)
                for k in range(width):
                    system[k, k] += diagonal[k]
                _cholesky_solve(system, step)
            _add_scaled(x[low:], 1.0, step, width)
            if high < rank:
                _add_scores(rows, row, low, high, step, scores)
        for k in range(factors.shape[1]):
            factors[row, k] = x[k] if k < rank else 0.0
        if biased:
            biases[row] = x[rank]


@kernel
def accumulate_grams(
    rows: RowArrays, grams: np.ndarray, right: np.ndarray, rank: int, first: int, last: int
) -> None:
    """Add Σ a·yyᵀ and Σ b·y of rows first to last."""
    width = right.shape[1]
    for row in range(first, last):
        total = np.zeros(width)
        gram = _row_sums(rows, row, 0, rank, np.zeros(rows.offsets[row + 1] - rows.offsets[row]), total)
        _add_scaled(grams[row].ravel(), 1.0, gram.ravel(), width * width)
        _add_scaled(right[row], 1.0, total, width)
