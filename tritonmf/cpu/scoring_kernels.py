"""The SIMD kernels for pairs and top k:  score = float32(Σ x·y in float64) + bias.

For the top k, items stand by norm in int8 panels [panel, factor, 16 items]: one multiply-add advances 16
scores, and a lone query, which waits for memory, reads a quarter of the bytes. For each block of panels, the
queries that it can still matter to are screened, six at a time. A screened score is off by at most ‖x‖ times
what y lost to rounding, and only an item within that of a query's k-th best is scored exactly and heaped.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.cpython.unsafe import numbers

from tritonmf.cpu.jit import helper, kernel
from tritonmf.cpu.simd import LANES, at, at_least, fma, intrinsic, load, prefetch, splat, store, vector
from tritonmf.cpu.threads import run_chunks
from tritonmf.layout.catalog import blocks_by_norm, rounding_slack
from tritonmf.protocols.scoring import NO_ITEM, Exclusions

# Typed as simd.py's intrinsics are.
trailing_zeros: Any = numbers.trailing_zeros

BLOCK = 128  # items, which stay in the first-level cache up to 256 factors
GROUP = 6  # queries: their sums fill 12 of AVX2's 16 registers
MOST_QUERIES = 32 * GROUP  # in one chunk, which share each block while it is cached
CHUNK_PRODUCTS = 1 << 32  # about a tenth of a second of screening
PAIRS_AT_ONCE = 1 << 15
AHEAD = 8
TINY = float(np.finfo(np.float32).tiny)


def _read(element: Any, dimensions: int = 1) -> Any:
    return types.Array(element, dimensions, "C", readonly=True)


_TABLE, _FLOATS, _ITEMS = _read(types.float32, 2), _read(types.float32), _read(types.int32)


def _kernel_of(*signature: Any) -> Callable[[Any], Any]:
    """A kernel of one signature. Numba would otherwise compile each mix of writable and read-only arrays."""

    def compile_now(function: Any) -> Any:
        compiled = kernel(function)
        compiled.compile(signature)
        compiled.disable_compile()
        return compiled

    return compile_now


@helper
def _product(left: np.ndarray, row: int, right: np.ndarray, column: int) -> float:
    factors, total = left.shape[1], 0.0
    for k in range(factors):
        total += np.float64(at(left, row * factors + k)) * np.float64(at(right, column * factors + k))
    return total


@_kernel_of(_TABLE, _TABLE, _ITEMS, _ITEMS, types.float32[::1])
def _pairs(
    left: np.ndarray, right: np.ndarray, rows: np.ndarray, columns: np.ndarray, out: np.ndarray
) -> None:
    factors = left.shape[1]
    for pair in range(len(out)):
        coming = min(pair + AHEAD, len(out) - 1)
        for k in range(0, factors, LANES):
            prefetch(left, at(rows, coming) * factors + k)
            prefetch(right, at(columns, coming) * factors + k)
        out[pair] = _product(left, at(rows, pair), right, at(columns, pair))


def pairs(left: np.ndarray, right: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """left[row]·right[column] for each pair."""
    out = np.empty(len(rows), np.float32)

    def score(chunk: int) -> None:
        part = slice(chunk * PAIRS_AT_ONCE, (chunk + 1) * PAIRS_AT_ONCE)
        _pairs(left, right, rows[part].astype(np.int32), columns[part].astype(np.int32), out[part])

    run_chunks(score, -(-len(rows) // PAIRS_AT_ONCE))
    return out


@intrinsic
def _widened(typing: Any, array: Any, offset: Any) -> Any:
    """The 16 int8 at an offset, as floats."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, values[0]).data
        address = builder.bitcast(
            builder.gep(data, [values[1]]), ir.VectorType(ir.IntType(8), LANES).as_pointer()
        )
        return builder.sitofp(builder.load(address, align=1), ir.VectorType(ir.FloatType(), LANES))

    return vector(array, types.int64), generate


@helper
def _screen_group(
    panels: np.ndarray, block: int, queries: np.ndarray, active: np.ndarray, first: int, rough: np.ndarray
) -> None:
    """rough[6, BLOCK] ← the block's unscaled products with six active queries."""
    factors = queries.shape[1]
    x0, x1, x2 = at(active, first) * factors, at(active, first + 1) * factors, at(active, first + 2) * factors
    x3, x4 = at(active, first + 3) * factors, at(active, first + 4) * factors
    x5 = at(active, first + 5) * factors
    for lane in range(0, BLOCK, LANES):
        panel = (block * BLOCK + lane) * factors
        s0 = s1 = s2 = s3 = s4 = s5 = splat(0.0)
        for k in range(factors):
            y = _widened(panels, panel + k * LANES)
            s0 = fma(splat(at(queries, x0 + k)), y, s0)
            s1 = fma(splat(at(queries, x1 + k)), y, s1)
            s2 = fma(splat(at(queries, x2 + k)), y, s2)
            s3 = fma(splat(at(queries, x3 + k)), y, s3)
            s4 = fma(splat(at(queries, x4 + k)), y, s4)
            s5 = fma(splat(at(queries, x5 + k)), y, s5)
        store(rough, lane, s0)
        store(rough, lane + BLOCK, s1)
        store(rough, lane + 2 * BLOCK, s2)
        store(rough, lane + 3 * BLOCK, s3)
        store(rough, lane + 4 * BLOCK, s4)
        store(rough, lane + 5 * BLOCK, s5)


@helper
def _screen_one(panels: np.ndarray, block: int, queries: np.ndarray, query: int, rough: np.ndarray) -> None:
    """rough[0] ← the same for one query, four panels at a time to hide the latency of the sums."""
    factors = queries.shape[1]
    size = factors * LANES
    for lane in range(0, BLOCK, 4 * LANES):
        panel = (block * BLOCK + lane) * factors
        s0 = s1 = s2 = s3 = splat(0.0)
        for k in range(factors):
            x, y = splat(at(queries, query * factors + k)), panel + k * LANES
            s0 = fma(x, _widened(panels, y), s0)
            s1 = fma(x, _widened(panels, y + size), s1)
            s2 = fma(x, _widened(panels, y + 2 * size), s2)
            s3 = fma(x, _widened(panels, y + 3 * size), s3)
        store(rough, lane, s0)
        store(rough, lane + LANES, s1)
        store(rough, lane + 2 * LANES, s2)
        store(rough, lane + 3 * LANES, s3)


@helper
def _holds(items: np.ndarray, begin: int, end: int, item: int) -> bool:
    size = end - begin
    while size > 1:
        half = size >> 1
        begin += half if at(items, begin + half) <= item else 0
        size -= half
    return size == 1 and at(items, begin) == item


@helper
def _key(score: float, item: int) -> Any:
    bits = np.int64(np.float32(score).view(np.int32))
    return (-(bits & 0x7FFFFFFF) if bits < 0 else bits) << 32 | (0xFFFFFFFF - item)


@helper
def _score_of(key: int) -> Any:
    magnitude = np.int32(abs(key >> 32)).view(np.float32)
    return -np.inf if key == NO_ITEM else -magnitude if key < 0 else magnitude


@helper
def _replace_worst(heaps: np.ndarray, query: int, size: int, key: int) -> None:
    """Put a key in the place of the root of a query's min-heap."""
    start, place = query * heaps.shape[1], 0
    while 2 * place + 1 < size:
        child = 2 * place + 1
        child += at(heaps, start + min(child + 1, size - 1)) < at(heaps, start + child)
        if at(heaps, start + child) >= key:
            break
        heaps[query, place] = at(heaps, start + child)
        place = child
    heaps[query, place] = key


@_kernel_of(
    *(_read(types.int8, 3), _TABLE, _ITEMS, _TABLE, _TABLE, _FLOATS),
    *(_TABLE, _read(types.int64), _ITEMS, _ITEMS, types.int64[:, ::1]),
)
def _top_k(
    panels: np.ndarray,
    terms: np.ndarray,  # [2, padded items]: each item's scale, and its bias rounded up
    items: np.ndarray,
    bounds: np.ndarray,  # [blocks, 3]: the largest norm, bias and error
    vectors: np.ndarray,
    biases: np.ndarray,
    queries: np.ndarray,
    offsets: np.ndarray,
    excluded: np.ndarray,
    everywhere: np.ndarray,
    keys: np.ndarray,
) -> None:
    count, k = keys.shape
    norms, floors = np.empty(count, np.float32), np.empty(count, np.float32)
    rough, active = np.empty(GROUP * BLOCK, np.float32), np.empty(count + GROUP, np.int64)
    for query in range(count):
        norms[query], floors[query] = np.sqrt(_product(queries, query, queries, query)), -np.inf
        for place in range(k):
            keys[query, place] = NO_ITEM
    for block in range(len(bounds)):
        reach, bias, error = bounds[block, 0] + bounds[block, 2], bounds[block, 1], bounds[block, 2]
        size = 0
        for query in range(count):
            active[size] = query
            size += at(norms, query) * reach + bias >= at(floors, query)
        for place in range(size, size + GROUP):
            active[place] = 0
        for first in range(0, size, GROUP):
            if size - first == 1:
                _screen_one(panels, block, queries, active[first], rough)
            else:
                _screen_group(panels, block, queries, active, first, rough)
            for slot in range(min(GROUP, size - first)):
                query = at(active, first + slot)
                margin = at(norms, query) * error
                for lane in range(0, BLOCK, LANES):
                    start = block * BLOCK + lane
                    scores = fma(
                        load(rough, slot * BLOCK + lane),
                        load(terms, start),
                        load(terms, terms.shape[1] + start),
                    )
                    near = at_least(scores, splat(at(floors, query) - margin))
                    while near and start + trailing_zeros(near) < len(items):
                        item = at(items, start + trailing_zeros(near))
                        key = _key(
                            np.float32(_product(queries, query, vectors, item)) + at(biases, item), item
                        )
                        near &= near - 1
                        if key > keys[query, 0] and not (
                            _holds(excluded, at(offsets, query), at(offsets, query + 1), item)
                            or _holds(everywhere, 0, len(everywhere), item)
                        ):
                            _replace_worst(keys, query, k, key)
                            floors[query] = _score_of(keys[query, 0])
                            near &= at_least(scores, splat(at(floors, query) - margin))
    for query in range(count):
        for size in range(k - 1, 0, -1):
            key, keys[query, size] = keys[query, size], keys[query, 0]
            _replace_worst(keys, query, size, key)


class Panels:
    """A catalog arranged for the kernel."""

    def __init__(self, vectors: np.ndarray, biases: np.ndarray, members: np.ndarray) -> None:
        blocks, slack = blocks_by_norm(vectors, biases, members, BLOCK), rounding_slack(vectors.shape[1])
        rows = np.pad(blocks.items, (0, -len(members) % BLOCK), mode="edge")
        panels, scales, errors = _quantized(vectors, rows)
        terms = np.stack([scales, biases[rows] + slack * np.abs(biases[rows]) + TINY])
        largest_biases, largest_errors = (each.reshape(-1, BLOCK).max(axis=1) for each in (terms[1], errors))
        bounds = np.column_stack([blocks.norms, largest_biases, largest_errors + slack * blocks.norms])
        self.arguments = panels, terms, blocks.items, bounds, vectors, biases
        self.most_queries = min(max(GROUP, CHUNK_PRODUCTS // panels.size), MOST_QUERIES)

    def top_k(self, queries: np.ndarray, k: int, excluded: Exclusions) -> np.ndarray:
        keys = np.empty((len(queries), k), np.int64)
        if len(queries) <= GROUP:
            _top_k(*self.arguments, queries, *excluded, keys)
            return keys
        step = min(self.most_queries, GROUP * max(4, len(queries) // (8 * GROUP)))

        def scan(chunk: int) -> None:
            part = slice(chunk * step, (chunk + 1) * step)
            _top_k(*self.arguments, queries[part], excluded.offsets[part.start :], *excluded[1:], keys[part])

        run_chunks(scan, -(-len(queries) // step))
        return keys


def _quantized(vectors: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Panels of int8 for these rows, each row's scale, and the length of what it loses."""
    factors, step = vectors.shape[1], 8 * BLOCK
    panels = np.empty((len(rows) // LANES, factors, LANES), np.int8)
    scales, errors = np.empty((2, len(rows)), np.float32)

    def quantize(chunk: int) -> None:
        part = slice(chunk * step, (chunk + 1) * step)
        y = vectors.take(rows[part], axis=0).T.copy()
        scale = np.maximum(np.abs(y).max(axis=0) / 127, TINY)
        y /= scale
        whole = np.rint(y)
        y -= whole
        by_panel = whole.astype(np.int8).reshape(factors, -1, LANES).swapaxes(0, 1)
        panels[part.start // LANES : part.stop // LANES] = by_panel
        scales[part], errors[part] = scale, np.sqrt(np.einsum("ij,ij->j", y, y)) * scale

    run_chunks(quantize, -(-len(rows) // step))
    return panels, scales, errors
