"""The kernel for the row problems of `serving/folding.py`, in float64, from a row's raw values.

    primal    (base + D + Σ aⱼ·yⱼyⱼᵀ) x = Σ bⱼ·yⱼ                  D holds the penalties
    dual      (ZZᵀ + A⁻¹) u = A⁻¹b,  x = unwhitened Zᵀu            Z [entries, width] is whitened

Either system is stored as its upper triangle, with its right side as one more column. The Grams, the change
of basis and Cholesky's updates are all one product of 8 × 8 tiles.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from tritonmf.cpu.jit import helper
from tritonmf.cpu.signatures import FLOATS, ITEMS, OFFSETS, TABLE, has_feature, kernel_of, read
from tritonmf.cpu.simd import LANES, at, intrinsic, prefetch, put
from tritonmf.objective import LARGEST_CONFIDENCE

TILE = 8
PIECE = 48  # entries of a long row, which stay in the first-level cache
AHEAD = 6
# In the place of a = 0, so that both systems may divide by it. It is lost in any sum.
LEAST_WEIGHT = 1e-30
# A pivot below this share of its diagonal has lost half its digits.
LEAST_PIVOT = 1e-8
LARGEST_FLOAT = float(np.finfo(np.float32).max)

_DOUBLES = ir.VectorType(ir.DoubleType(), TILE)


def _tile_product(rows: int) -> Any:
    """C[rows, 8] ← keep·C + weight·AᵀB, for A [depth, rows] and B [depth, 8]. With keep = 0, C is not read.

    A matrix is given as an array, an offset and a row stride.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        def address(matrix: int, row: Any, column: int) -> Any:
            array, start, stride = values[3 * matrix : 3 * matrix + 3]
            data = context.make_array(signature.args[3 * matrix])(context, builder, array).data
            return builder.gep(
                data, [builder.add(builder.add(start, builder.mul(row, stride)), row.type(column))]
            )

        def lanes(matrix: int, row: Any) -> Any:
            return builder.bitcast(address(matrix, row, 0), _DOUBLES.as_pointer())

        def spread(number: Any) -> Any:
            first = builder.insert_element(_DOUBLES(ir.Undefined), number, ir.IntType(32)(0))
            return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), TILE)([0] * TILE))

        def added(total: Any, left: Any, right: Any) -> Any:
            return builder.fadd(
                total, builder.fmul(spread(left), right, flags=["contract"]), flags=["contract"]
            )

        depth, keep, weight = values[9:]
        at_once = min(rows, TILE if has_feature(context, "avx512f") else TILE // 2)  # as the registers allow
        for first in range(0, rows, at_once):
            sums = {
                row: cgutils.alloca_once_value(builder, _DOUBLES(None))
                for row in range(first, first + at_once)
            }
            with cgutils.for_range(builder, depth) as loop:
                right = builder.load(lanes(2, loop.index), align=8)
                for row, total in sums.items():
                    builder.store(
                        added(builder.load(total), builder.load(address(1, loop.index, row)), right), total
                    )
            for row, total in sums.items():
                target = lanes(0, depth.type(row))
                kept = builder.fmul(spread(keep), builder.load(target, align=8))
                kept = builder.select(builder.fcmp_ordered("==", keep, keep.type(0)), _DOUBLES(None), kept)
                builder.store(added(kept, weight, builder.load(total)), target, align=8)

    @intrinsic
    def product(
        typing: Any, c: Any, c0: Any, cs: Any, a: Any, a0: Any, as_: Any, b: Any, b0: Any, bs: Any,
        depth: Any, keep: Any, weight: Any,
    ) -> Any:  # fmt: skip
        matrices = (part for array in (c, a, b) for part in (array, types.int64, types.int64))
        return types.void(*matrices, types.int64, types.float64, types.float64), generate

    return product


_tile, _tile_row = _tile_product(TILE), _tile_product(1)


@helper
def _whole_tiles(count: int) -> int:
    return (count + TILE - 1) // TILE * TILE


@helper
def _add_gram(system: np.ndarray, size: int, z: np.ndarray, depth: int, keep: float) -> None:
    stride = _whole_tiles(size + 1)
    for i in range(0, size, TILE):
        for j in range(i, stride, TILE):
            _tile(system, i * stride + j, stride, z, i, stride, z, j, stride, depth, keep, 1.0)


@helper
def _dot(left: np.ndarray, start: int, right: np.ndarray, begin: int, end: int) -> float:
    total = 0.0
    for k in range(begin, end):
        total += at(left, start + k) * at(right, k)
    return total


@helper
def _solve(system: np.ndarray, size: int, x: np.ndarray) -> bool:
    """Factor the system as UᵀU, eight rows at a time, and substitute. False if a pivot is lost."""
    stride = _whole_tiles(size + 1)
    for i in range(size):
        put(x, i, at(system, i * stride + i))
    for first in range(0, size, TILE):
        top = first * stride
        for j in range(first, stride, TILE):
            _tile(system, top + j, stride, system, first, stride, system, j, stride, first, 1.0, -1.0)
        for i in range(first, min(first + TILE, size)):
            pivot = at(system, i * stride + i)
            for k in range(first, i):
                pivot -= at(system, k * stride + i) * at(system, k * stride + i)
            if not pivot > LEAST_PIVOT * at(x, i):
                return False
            scale = 1 / np.sqrt(pivot)
            put(x, i, scale)
            for j in range(first, stride, TILE):
                _tile_row(
                    system, i * stride + j, 0, system, top + i, stride, system, top + j, stride,
                    i - first, scale, -scale,
                )  # fmt: skip
    for i in range(size - 1, -1, -1):
        put(x, i, (at(system, i * stride + size) - _dot(system, i * stride, x, i + 1, size)) * at(x, i))
    return True


@helper
def _weigh(
    items: np.ndarray, values: np.ndarray, bounds: Any, biases: np.ndarray, rule: Any, entries: Any
) -> int:
    """Fill `entries` with each distinct item, its a and its b. Their count, or -1 for a bad confidence."""
    (begin, end), (implicit, logarithmic, alpha, offset, mean), (columns, a, b) = bounds, rule, entries
    count, total = 0, 0.0
    for entry in range(begin, end):
        item = at(items, entry)
        total += at(values, entry) if len(values) else 1.0
        if entry + 1 < end and at(items, entry + 1) == item:
            continue
        value, total = np.float64(np.float32(total)), 0.0
        if implicit:
            confidence = (np.log1p(abs(value)) if logarithmic else abs(value)) * alpha + offset
            if not 1 <= confidence <= LARGEST_CONFIDENCE:
                return -1
            weight, target = max(confidence - 1, LEAST_WEIGHT), confidence if value > 0 else 0.0
        else:
            weight, target = 1.0, value - mean - at(biases, item)
        put(columns, count, item)
        put(a, count, weight)
        put(b, count, target)
        count += 1
    return count


@helper
def _primal_system(
    table: np.ndarray, gram: np.ndarray, width: int, entries: Any, count: int, room: Any
) -> None:
    """Each row of z is √a·y, √a for a bias, and b/√a, so that ZᵀZ brings the right side along."""
    (columns, a, b), (system, z, _, diagonal) = entries, room
    rank, stride = table.shape[1], _whole_tiles(width + 1)
    for first in range(0, count, PIECE):
        depth = min(PIECE, count - first)
        for row in range(depth):
            root, source = np.sqrt(at(a, first + row)), at(columns, first + row) * rank
            for k in range(0, rank, LANES):
                prefetch(table, at(columns, min(first + row + AHEAD, count - 1)) * rank + k)
            for k in range(stride - TILE, stride):
                put(z, row * stride + k, 0.0)
            for k in range(rank):
                put(z, row * stride + k, root * at(table, source + k))
            put(z, row * stride + rank, root)
            put(z, row * stride + width, at(b, first + row) / root)
        _add_gram(system, width, z, depth, 1.0 if first else 0.0)
    for i in range(len(gram)):
        for j in range(i // TILE * TILE, rank):
            put(system, i * stride + j, at(system, i * stride + j) + at(gram, i * rank + j))
    for i in range(width):
        put(system, i * (stride + 1), at(system, i * (stride + 1)) + at(diagonal, i))


@helper
def _dual_system(
    table: np.ndarray, basis: np.ndarray, width: int, entries: Any, count: int, room: Any
) -> None:
    """This leaves Zᵀ in z, and the whitening in the place of the diagonal."""
    (columns, a, b), (system, z, spare, diagonal) = entries, room
    rank, stride = table.shape[1], _whole_tiles(count + 1)
    gathered = spare if len(basis) else z
    for entry in range(count):
        for k in range(0, rank, LANES):
            prefetch(table, at(columns, entry) * rank + k)
    for k in range(width * stride):
        put(gathered, k, 0.0)
    for entry in range(count):
        for k in range(width):
            y = at(table, at(columns, entry) * rank + k) if k < rank else 1.0
            put(gathered, k * stride + entry, np.float64(y))
    for i in range(0, len(basis), TILE):
        for j in range(0, stride, TILE):
            _tile(z, i * stride + j, stride, basis, i, basis.shape[1], gathered, j, stride, rank, 0.0, 1.0)
    for k in range(width):
        put(diagonal, k, 1 / np.sqrt(at(diagonal, k)))
    for k in range(width):
        for j in range(k * stride, (k + 1) * stride, TILE):
            _tile_row(z, j, 0, z, 0, 0, z, 0, 0, 0, at(diagonal, k), 0.0)
    _add_gram(system, count, z, width, 0.0)
    for i in range(count):
        put(system, i * (stride + 1), at(system, i * (stride + 1)) + 1 / at(a, i))
        put(system, i * stride + count, at(b, i) / at(a, i))


@helper
def _from_dual(basis: np.ndarray, width: int, count: int, room: Any, x: np.ndarray) -> None:
    _, z, spare, whitening = room
    for k in range(width):
        put(spare, k, _dot(z, k * _whole_tiles(count + 1), x, 0, count) * at(whitening, k))
    for k in range(width):
        put(x, k, _dot(basis, k * basis.shape[1], spare, 0, width) if len(basis) else at(spare, k))


_SQUARE = read(types.float64, 2)


@kernel_of(
    *(TABLE, FLOATS, _SQUARE, _SQUARE, read(types.float64), types.UniTuple(types.float64, 5), _SQUARE),
    *(OFFSETS, ITEMS, FLOATS, types.float32[:, ::1], types.float32[::1]),
)
def solve_rows(
    table: np.ndarray,
    table_biases: np.ndarray,
    gram: np.ndarray,  # the base; for ratings, it and the basis have no rows
    basis: np.ndarray,  # [rank, whole tiles]: the base's eigenvectors
    eigenvalues: np.ndarray,
    rule: Any,  # implicit, logarithmic, alpha, offset, mean
    penalties: np.ndarray,  # [1, 3], or [2, 3] with biases: constant, per entry, least
    offsets: np.ndarray,
    items: np.ndarray,
    values: np.ndarray,  # if empty, all are 1
    vectors: np.ndarray,
    biases: np.ndarray,
) -> bool:
    """Solve each row, adding up its repeated items. False if one is out of range or nearly singular."""
    rank, longest = table.shape[1], 0
    width = rank + len(penalties) - 1
    for row in range(len(biases)):
        longest = max(longest, at(offsets, row + 1) - at(offsets, row))
    stride = _whole_tiles(width + 1)
    area = stride * max(stride, PIECE)
    scratch = np.empty(3 * area + 2 * (stride + longest) + TILE)
    scratch = scratch[-np.int64(scratch.ctypes.data) % (8 * TILE) // 8 :]
    x, diagonal, weights = scratch[3 * area :], scratch[3 * area + stride :], scratch[3 * area + 2 * stride :]
    room = scratch, scratch[area:], scratch[2 * area :], diagonal
    entries = np.empty(longest, np.int32), weights, weights[longest:]
    for row in range(len(biases)):
        count = _weigh(items, values, (at(offsets, row), at(offsets, row + 1)), table_biases, rule, entries)
        if count < 0:
            return False
        # The change of basis costs twice what an entry adds to the primal system.
        dual = count * (3 if len(basis) else 1) < width or count == 0
        for k in range(width):
            kind = 3 if k == rank else 0
            penalty = max(count * at(penalties, kind + 1) + at(penalties, kind), at(penalties, kind + 2))
            put(diagonal, k, penalty + (at(eigenvalues, k) if dual and k < rank else 0.0))
        if dual:
            _dual_system(table, basis, width, entries, count, room)
        else:
            _primal_system(table, gram, width, entries, count, room)
        if not _solve(scratch, count if dual else width, x):
            return False
        if dual:
            _from_dual(basis, width, count, room, x)
        for k in range(width):
            if not abs(at(x, k)) <= LARGEST_FLOAT:
                return False
        for k in range(rank):
            put(vectors, row * rank + k, np.float32(at(x, k)))
        put(biases, row, np.float32(at(x, rank) if width > rank else 0.0))
    return True
