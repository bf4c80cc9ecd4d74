"""Gram-free preconditioned CG for the row problem of `protocols/als.py`:

    A·p = (base + λ)∘p + Σ aⱼ·(yⱼ·p)·yⱼ

Each pass reads a row's vectors where they lie in the table, four at a time. Forming the Gram is several
times slower at every row length. A bias rides beside each vector as a scalar. A row of one entry is
solved directly.
"""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np

from tritonmf.cpu.claims import Claims
from tritonmf.cpu.jit import helper, kernel
from tritonmf.cpu.simd import (
    LANES,
    aligned_zeros,
    at,
    claim,
    fma,
    load,
    load_four,
    prefetch,
    put,
    splat,
    splat_four,
    store,
    total,
    totals,
)
from tritonmf.protocols.als import MOST_CG_STEPS

ZERO, ONE, QUARTER = np.float32(0), np.float32(1), np.float32(0.25)

# Up to this stride a kernel is compiled with its loops unrolled; one more kernel serves all above.
LONGEST_UNROLLED = 128

# A row with more floats than this has left the L2 cache by its next pass, which must prefetch again.
CACHED_FLOATS = 1 << 16

# The lines of the vector scratch.
RESIDUAL, DIRECTION, PRODUCT, SCALING, INVERSE = range(5)


def scratch(stride: int, longest_row: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """One call's space: CG's vectors, and each entry's place in the table, a and b."""
    size = longest_row + 4
    return (
        aligned_zeros(5, stride),
        np.empty(size, np.int64),
        np.empty(size, np.float32),
        np.empty(size, np.float32),
    )


@helper
def _list_terms(rows: Any, begin: int, count: int, stride: int, places: Any, a: Any, b: Any) -> None:
    """Each entry's place and terms, padded with zero terms to a multiple of four."""
    for j in range(count):
        column = at(rows.columns, begin + j)
        put(places, j, column * stride)
        value = at(rows.values, begin + j) if len(rows.values) else np.float32(rows.confidence)
        if len(rows.column_biases):
            value -= at(rows.column_biases, column)
        put(a, j, abs(value) - ONE if rows.implicit else ONE)
        put(b, j, ZERO if rows.implicit and value < 0 else value)
    for j in range(count, count + 4):
        put(places, j, at(places, 0))
        put(a, j, ZERO)
        put(b, j, ZERO)


@helper
def _four_places(columns: np.ndarray, entry: int, stride: int) -> tuple[int, int, int, int]:
    """Where the vectors of four entries start. Past the end, the last entry's."""
    last = len(columns) - 1
    return (
        at(columns, min(entry, last)) * stride,
        at(columns, min(entry + 1, last)) * stride,
        at(columns, min(entry + 2, last)) * stride,
        at(columns, min(entry + 3, last)) * stride,
    )


@cache
def _compiled(unrolled: int) -> Any:
    @kernel
    def solve_rows(
        rows: Any,
        base: np.ndarray,
        spread: np.ndarray,
        penalties: np.ndarray,
        bias_penalties: np.ndarray,
        factors: np.ndarray,
        biases: np.ndarray,
        tolerance: float,
        relaxation: float,
        ahead: int,
        chunks: np.ndarray,
        space: Any,
        claims: Claims,
    ) -> None:
        stride = unrolled if unrolled else factors.shape[1]
        table, columns, biased = rows.table, rows.columns, len(biases) > 0
        vectors, places, a, b = space
        r, p, q = RESIDUAL * stride, DIRECTION * stride, PRODUCT * stride
        scaling, inverse = SCALING * stride, INVERSE * stride
        zero = splat(ZERO)
        row, last, quota = -1, 0, claims.quota
        while True:
            row += 1
            if row == last:
                chunk = claim(claims.cursor) if quota else claims.chunks
                if chunk >= claims.chunks:
                    return
                row, last, quota = at(chunks, 3 * chunk), at(chunks, 3 * chunk + 1), quota - 1
            begin, x = at(rows.offsets, row), row * stride
            count = at(rows.offsets, row + 1) - begin
            if count == 0:
                for k in range(0, stride, LANES):
                    store(factors, x + k, zero)
                if biased:
                    put(biases, row, ZERO)
                continue
            _list_terms(rows, begin, count, stride, places, a, b)
            penalty = splat(at(penalties, row))
            bias_penalty = at(bias_penalties, row) if biased else ZERO

            if count == 1:
                # The commonest row of a long tail. With D the diagonal, x = D⁻¹y·b / (1 + a·yᵀD⁻¹y).
                y0, squares = at(places, 0), zero
                for k in range(0, stride, LANES):
                    direction = load(table, y0 + k) / (load(base, k) + penalty)
                    squares = fma(direction, load(table, y0 + k), squares)
                    store(vectors, p + k, direction)
                bias_p = ONE / bias_penalty if biased else ZERO
                move = relaxation * at(b, 0) / (ONE + at(a, 0) * (total(squares) + bias_p))
                for k in range(0, stride, LANES):
                    kept = splat(ONE - relaxation) * load(factors, x + k)
                    store(factors, x + k, fma(splat(move), load(vectors, p + k), kept))
                if biased:
                    put(biases, row, move * bias_p + (ONE - relaxation) * at(biases, row))
                continue

            # Step 0 takes p = x and α = 1 to make the residual, b − A·x, with the code of the other steps.
            share = splat(ZERO if rows.implicit else np.float32(count))
            for k in range(0, stride, LANES):
                diagonal = fma(share, load(spread, k), load(base, k) + penalty)
                store(vectors, scaling + k, diagonal)
                store(vectors, inverse + k, splat(ONE) / diagonal)
                store(vectors, p + k, load(factors, x + k))
                store(vectors, r + k, zero)
            bias_scaling = bias_penalty + np.float32(count)
            bias_inverse = ONE / bias_scaling if biased else ZERO
            bias = bias_p = at(biases, row) if biased else ZERO
            bias_r, error, final = ZERO, ONE, False

            for step in range(MOST_CG_STEPS + 1):
                # q = A·p, less the right-hand side in step 0. The final step needs only pᵀ·A·p.
                curvatures = zero
                for k in range(0, stride, LANES):
                    direction = load(vectors, p + k)
                    product = (load(base, k) + penalty) * direction
                    curvatures = fma(product, direction, curvatures)
                    store(vectors, q + k, product)
                right = splat(ZERO if step else -ONE)
                fetching = ahead > 0 and (step == 0 or count * stride > CACHED_FLOATS)
                squares = weights = zero
                for j in range(0, count, 4):
                    if fetching and begin + j + ahead + 4 <= len(columns):
                        for later in range(4):
                            place = at(columns, begin + j + ahead + later) * stride
                            for k in range(0, min(stride, LONGEST_UNROLLED), LANES):
                                prefetch(table, place + k)
                    y0, y1, y2, y3 = at(places, j), at(places, j + 1), at(places, j + 2), at(places, j + 3)
                    s0 = s1 = s2 = s3 = zero
                    for k in range(0, stride, LANES):
                        direction = load(vectors, p + k)
                        s0 = fma(load(table, y0 + k), direction, s0)
                        s1 = fma(load(table, y1 + k), direction, s1)
                        s2 = fma(load(table, y2 + k), direction, s2)
                        s3 = fma(load(table, y3 + k), direction, s3)
                    scores = totals(s0, s1, s2, s3) + splat(bias_p)
                    weight = load_four(a, j) * scores
                    squares = fma(weight, scores, squares)
                    if not final:
                        weight = fma(load_four(b, j), right, weight)
                        weights = weights + weight
                        s0, s1, s2, s3 = splat_four(weight)
                        next0, next1, next2, next3 = _four_places(columns, begin + j + 4, stride)
                        for k in range(0, stride, LANES):
                            if not unrolled:  # Fetching the next four meanwhile saves a fifth at 512 factors.
                                prefetch(table, next0 + k)
                                prefetch(table, next1 + k)
                                prefetch(table, next2 + k)
                                prefetch(table, next3 + k)
                            product = fma(load(table, y0 + k), s0, load(vectors, q + k))
                            product = fma(load(table, y1 + k), s1, product)
                            product = fma(load(table, y2 + k), s2, product)
                            store(vectors, q + k, fma(load(table, y3 + k), s3, product))

                length = move = ONE
                if step:
                    curvature = (
                        total(fma(squares, splat(QUARTER), curvatures)) + bias_penalty * bias_p * bias_p
                    )
                    if not curvature > 0:
                        break
                    length = error / curvature
                    move = relaxation * length
                else:
                    move = ZERO
                bias += move * bias_p
                bias_r -= length * (QUARTER * total(weights) + bias_penalty * bias_p)
                errors = sizes = zero
                for k in range(0, stride, LANES):
                    solution = fma(splat(move), load(vectors, p + k), load(factors, x + k))
                    store(factors, x + k, solution)
                    residual = fma(splat(-length), load(vectors, q + k), load(vectors, r + k))
                    store(vectors, r + k, residual)
                    errors = fma(residual * load(vectors, inverse + k), residual, errors)
                    sizes = fma(solution * load(vectors, scaling + k), solution, sizes)
                if final:
                    break

                previous, error = error, total(errors) + bias_r * bias_r * bias_inverse
                if not error > 0:
                    break
                final = error <= tolerance * tolerance * (total(sizes) + bias * bias * bias_scaling)
                turn = error / previous if step else ZERO
                bias_p = turn * bias_p + bias_r * bias_inverse
                for k in range(0, stride, LANES):
                    scaled = load(vectors, r + k) * load(vectors, inverse + k)
                    store(vectors, p + k, fma(splat(turn), load(vectors, p + k), scaled))
            if biased:
                put(biases, row, bias)

    return solve_rows


def solve_rows(stride: int) -> Any:
    """The kernel for tables of a stride. It solves in place the `chunks` of a schedule that it claims."""
    return _compiled(stride if stride <= LONGEST_UNROLLED else 0)
