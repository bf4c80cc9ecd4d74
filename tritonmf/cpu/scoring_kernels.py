"""The SIMD kernels for pairs and top k:  score = float32(Σ x·y in float64) + bias.

For the top k, items stand by norm in panels of bytes, and queries are rounded to bytes too. For each block of
panels, the queries that it can still matter to are screened in integers, six at a time. A screened score is
off by at most ‖x‖·(what y lost to rounding) + (what x lost)·‖rounded y‖, and only an item within that of a
query's k-th best is scored exactly and heaped.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import types
from numba.cpython.unsafe import numbers

from tritonmf.cpu.jit import helper
from tritonmf.cpu.scoring_intrinsics import GROUP, SPAN, exact_product, query_limit, screen_group, screen_one
from tritonmf.cpu.signatures import FLOATS, ITEMS, OFFSETS, TABLE, kernel_of, read
from tritonmf.cpu.simd import LANES, aligned_zeros, at, at_least, load, prefetch, put, splat
from tritonmf.cpu.threads import run_chunks
from tritonmf.layout.catalog import blocks_by_norm, rounding_slack
from tritonmf.protocols.scoring import NO_ITEM, Exclusions

# Typed as simd.py's intrinsics are.
trailing_zeros: Any = numbers.trailing_zeros

BLOCK = 4 * SPAN  # items that share their bounds
# A user's own items score highest, and most have long vectors. Among so many leading spans, a bit for each
# keeps them from being scored and searched for.
LEADING = 64
MOST_QUERIES = 32 * GROUP  # in one chunk, which share each block while it is cached
CHUNK_PRODUCTS = 1 << 33  # at most about a tenth of a second of screening
PAIRS_AT_ONCE = 1 << 15
AHEAD = 8
TINY = float(np.finfo(np.float32).tiny)


@kernel_of(TABLE, TABLE, ITEMS, ITEMS, types.float32[::1])
def _pairs(
    left: np.ndarray, right: np.ndarray, rows: np.ndarray, columns: np.ndarray, out: np.ndarray
) -> None:
    factors = left.shape[1]
    for pair in range(len(out)):
        coming = min(pair + AHEAD, len(out) - 1)
        if at(rows, coming) != at(rows, pair):
            for k in range(0, factors, LANES):
                prefetch(left, at(rows, coming) * factors + k)
        for k in range(0, factors, LANES):
            prefetch(right, at(columns, coming) * factors + k)
        product = exact_product(left, at(rows, pair) * factors, right, at(columns, pair) * factors, factors)
        put(out, pair, np.float32(product))


def pairs(left: np.ndarray, right: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """left[row]·right[column] for each pair."""
    out = np.empty(len(rows), np.float32)

    def score(chunk: int) -> None:
        part = slice(chunk * PAIRS_AT_ONCE, (chunk + 1) * PAIRS_AT_ONCE)
        _pairs(
            left, right, *(np.ascontiguousarray(side[part], np.int32) for side in (rows, columns)), out[part]
        )

    run_chunks(score, -(-len(rows) // PAIRS_AT_ONCE))
    return out


@helper
def _round_query(queries: np.ndarray, query: int, rounded: np.ndarray, depth: int) -> tuple[float, float]:
    """Write the query's row of `rounded` as the screen reads it. Its length, and that of what it loses."""
    factors, largest = queries.shape[1], np.float32(0)
    for k in range(factors):
        largest = max(largest, abs(at(queries, query * factors + k)))
    scale = np.float32(max(largest / query_limit(), TINY))
    start, digits, inverse = query * (depth + 2), rounded.view(np.int8), 1 / np.float64(scale)
    put(rounded, start + depth - 1, np.int32(0))
    squares, lost, total = 0.0, 0.0, 0.0
    for k in range(factors):
        x = np.float64(at(queries, query * factors + k))
        whole = np.rint(x * inverse)
        put(digits, 4 * start + k, np.int8(whole))
        squares, lost, total = squares + x * x, lost + (x - whole * scale) ** 2, total + whole
    put(rounded, start + depth, np.int32(-128 * total))
    put(rounded, start + depth + 1, np.float32(scale).view(np.int32))
    return np.sqrt(squares), np.sqrt(lost)


@helper
def _bar(
    excluded: np.ndarray, begin: int, end: int, places: np.ndarray, barred: np.ndarray, start: int
) -> None:
    """Set a bit for each excluded item of the leading spans. The others fall into one spare word."""
    for word in range(start, start + LEADING + 1):
        put(barred, word, 0)
    for entry in range(begin, end):
        place = np.int64(at(places, at(excluded, entry)))
        put(barred, start + place // SPAN, at(barred, start + place // SPAN) | 1 << place % SPAN)


@helper
def _reaching(rough: np.ndarray, start: int, cutoff: float) -> int:
    """A bit for each of a span's scores that is at least the cutoff."""
    bits = 0
    for lane in range(0, SPAN, LANES):
        bits |= at_least(load(rough, start + lane), splat(cutoff)) << lane
    return bits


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


@kernel_of(
    *(read(types.int32, 3), read(types.float32, 3), ITEMS, read(types.uint16), TABLE, TABLE, FLOATS),
    *(TABLE, OFFSETS, ITEMS, ITEMS, types.int64[:, ::1]),
)
def _top_k(
    panels: np.ndarray,
    terms: np.ndarray,  # [panels, 2, 16]: each item's scale, and its bias rounded up
    items: np.ndarray,
    places: np.ndarray,  # [all items]: where each stands among `items`, at most just past the leading spans
    bounds: np.ndarray,  # [blocks, 3]: the largest norm, bias and error
    vectors: np.ndarray,
    biases: np.ndarray,
    queries: np.ndarray,
    offsets: np.ndarray,
    excluded: np.ndarray,
    everywhere: np.ndarray,
    keys: np.ndarray,
) -> None:
    (count, k), factors, depth = keys.shape, queries.shape[1], panels.shape[1]
    room = count + GROUP
    doubles, floats = np.empty(4 * room), np.empty(room + GROUP * SPAN, np.float32)
    norms, losses, floors, margins = doubles, doubles[room:], doubles[2 * room :], doubles[3 * room :]
    rough, cutoffs = floats, floats[GROUP * SPAN :]
    active = np.empty(room + GROUP + count * (LEADING + 1), np.int64)
    masks, barred = active[room:], active[room + GROUP :]
    rounded = np.empty(count * (depth + 2), np.int32)
    for query in range(count):
        norms[query], losses[query] = _round_query(queries, query, rounded, depth)
        floors[query] = -np.inf
        for place in range(k):
            put(keys, query * k + place, NO_ITEM)
        _bar(excluded, at(offsets, query), at(offsets, query + 1), places, barred, query * (LEADING + 1))
    for block in range(len(bounds)):
        bias, error = at(bounds, 3 * block + 1), at(bounds, 3 * block + 2)
        reach, size = at(bounds, 3 * block) + error, 0
        for query in range(count):
            margin = at(norms, query) * error + at(losses, query) * reach
            put(active, size, query)
            put(margins, size, margin)
            put(cutoffs, size, np.float32(at(floors, query) - margin))
            size += at(norms, query) * reach + bias >= at(floors, query)
        for place in range(size, size + GROUP):
            put(active, place, 0)
        for start in range(block * BLOCK, min((block + 1) * BLOCK, len(items)), SPAN):
            leading = start < LEADING * SPAN
            for first in range(0, size, GROUP):
                if size - first == 1:
                    screen_one(panels, terms, start, depth, rounded, active, cutoffs, first, rough, masks)
                else:
                    screen_group(panels, terms, start, depth, rounded, active, cutoffs, first, rough, masks)
                for slot in range(first, min(first + GROUP, size)):
                    near, query = at(masks, slot - first), at(active, slot)
                    if leading:
                        near &= ~at(barred, query * (LEADING + 1) + start // SPAN)
                    while near and start + trailing_zeros(near) < len(items):
                        item = at(items, start + trailing_zeros(near))
                        near &= near - 1
                        product = exact_product(queries, query * factors, vectors, item * factors, factors)
                        key = _key(np.float32(product) + at(biases, item), item)
                        if key > at(keys, query * k) and not (
                            (
                                not leading
                                and _holds(excluded, at(offsets, query), at(offsets, query + 1), item)
                            )
                            or _holds(everywhere, 0, len(everywhere), item)
                        ):
                            _replace_worst(keys, query, k, key)
                            put(floors, query, _score_of(at(keys, query * k)))
                            put(cutoffs, slot, np.float32(at(floors, query) - at(margins, slot)))
                            near &= _reaching(rough, (slot - first) * SPAN, at(cutoffs, slot))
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
        raised = biases[rows] + slack * np.abs(biases[rows]) + TINY
        terms = np.stack([scales.reshape(-1, LANES), raised.reshape(-1, LANES)], axis=1)
        largest_biases, largest_errors = (each.reshape(-1, BLOCK).max(axis=1) for each in (raised, errors))
        bounds = np.column_stack([blocks.norms, largest_biases, largest_errors + slack * blocks.norms])
        places, leading = np.full(len(vectors), LEADING * SPAN, np.uint16), blocks.items[: LEADING * SPAN]
        places[leading] = np.arange(len(leading))
        self.arguments = panels, terms, blocks.items, places, bounds, vectors, biases
        self.most_queries = min(max(GROUP, CHUNK_PRODUCTS // panels.nbytes), MOST_QUERIES)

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
    """Panels for these rows, each row's scale, and the length of what it loses."""
    factors, step = vectors.shape[1], 4 * BLOCK
    depth = -(-factors // 4)
    panels = aligned_zeros(len(rows), depth).view(np.int32).reshape(-1, depth, LANES)
    scales, errors = np.empty((2, len(rows)), np.float32)

    def quantize(chunk: int) -> None:
        part = slice(chunk * step, (chunk + 1) * step)
        y = vectors.take(rows[part], axis=0)
        scale = np.maximum(np.abs(y).max(axis=1) / 127, TINY)
        y /= scale[:, None]
        whole, digits = np.rint(y), np.zeros((len(y), 4 * depth), np.uint8)
        y -= whole
        digits[:, :factors] = whole + 128
        by_panel = digits.view(np.int32).reshape(-1, LANES, depth).swapaxes(1, 2)
        panels[part.start // LANES : part.stop // LANES] = by_panel
        scales[part], errors[part] = scale, np.sqrt(np.einsum("ij,ij->i", y, y)) * scale

    run_chunks(quantize, -(-len(rows) // step))
    return panels, scales, errors
