"""Scores of pairs, and each query's k best keys:  score = float32(Σ x·y in float64) + bias.

    queries [queries, width]     table [tiles·ITEMS, width], by falling norm     keys [queries, splits, k]

A program holds a tile of queries with their k best keys in registers, and walks its share of the item tiles.
Tensor cores screen each tile, and only an item that may win, given their rounding, is looked up among the
excluded and scored exactly. The walk ends once the bound on all that is left reaches no query's k-th best.
"""

import triton
import triton.language as tl

from tritonmf.protocols import scoring

NO_ITEM = tl.constexpr(scoring.NO_ITEM)
ABOVE_ALL = tl.constexpr(2**63 - 1)


@triton.jit
def _keys(scores: tl.tensor, items: tl.tensor) -> tl.tensor:
    """`protocols.scoring.pack`."""
    bits = scores.to(tl.int32, bitcast=True)
    ordered = tl.where(bits < 0, -(bits & 0x7FFFFFFF), bits)
    return (ordered.to(tl.int64) << 32) | (~items).to(tl.uint32, bitcast=True).to(tl.int64)


@triton.jit
def _scores(keys: tl.tensor) -> tl.tensor:
    """The scores of keys; minus infinity for an empty slot."""
    ordered = tl.maximum((keys >> 32).to(tl.int32), -0x7F800000)
    sizes = tl.abs(ordered).to(tl.float32, bitcast=True)
    return tl.where(ordered < 0, -sizes, sizes)


@triton.jit
def _any(mask: tl.tensor) -> tl.tensor:
    return tl.max(mask.to(tl.int32)) > 0


@triton.jit
def _products(x: tl.tensor, y: tl.tensor, width: tl.tensor, DEPTH: tl.constexpr) -> tl.tensor:
    """x·y for each pair of row addresses."""
    sums = tl.zeros([x.shape[0], DEPTH], tl.float64)
    for first in range(0, width, DEPTH):
        factors = (first + tl.arange(0, DEPTH))[None, :]
        sums += tl.load(x[:, None] + factors).to(tl.float64) * tl.load(y[:, None] + factors).to(tl.float64)
    return tl.sum(sums, 1).to(tl.float32)


@triton.jit
def _screen(
    x: tl.tensor, y: tl.tensor, width: tl.tensor, DEPTH: tl.constexpr, PRECISION: tl.constexpr
) -> tl.tensor:
    """Roughly x·y, for every row address in x with every one in y."""
    rough = tl.zeros([x.shape[0], y.shape[0]], tl.float32)
    for first in range(0, width, DEPTH):
        factors = first + tl.arange(0, DEPTH)
        left, right = tl.load(x[:, None] + factors[None, :]), tl.load(y[None, :] + factors[:, None])
        rough = tl.dot(left, right, rough, input_precision=PRECISION)
    return rough


@triton.jit
def _among(lists: tl.tensor, sizes: tl.tensor, items: tl.tensor, wanted: tl.tensor) -> tl.tensor:
    """Whether each item is in each query's ascending list, by a binary search for the `wanted` ones."""
    places = tl.zeros(wanted.shape, tl.int32)
    while tl.max(sizes) > 1:
        half = sizes[:, None] >> 1
        probes = tl.load(lists[:, None] + (places + half), wanted & (half > 0), 0)
        places += tl.where(probes <= items[None, :], half, 0)
        sizes -= sizes >> 1
    return tl.load(lists[:, None] + places, wanted & (sizes[:, None] > 0), -1) == items[None, :]


@triton.jit
def _admit(
    best: tl.tensor,
    worst: tl.tensor,
    ceiling: tl.tensor,
    hopes: tl.tensor,
    x: tl.tensor,
    table: tl.tensor,
    biases: tl.tensor,
    items: tl.tensor,
    width: tl.tensor,
    DEPTH: tl.constexpr,
) -> tl.tuple:
    """Each round scores every query's highest remaining hope, which may then replace its worst key."""
    columns = tl.arange(0, hopes.shape[1])[None, :]
    top = tl.max(hopes, 1)
    while _any(top > worst):
        chosen = hopes == top[:, None]
        column = tl.max(tl.where(chosen, columns, 0), 1)
        score = _products(x, table + column * width, width, DEPTH) + tl.load(biases + column)
        key = _keys(score, tl.load(items + column))
        wins = (top > worst) & (key > worst) & (key < ceiling)
        best = tl.where((best == worst[:, None]) & wins[:, None], key[:, None], best)
        hopes = tl.where(chosen, NO_ITEM, hopes)
        top, worst = tl.max(hopes, 1), tl.min(best, 1)
    return best, worst


@triton.jit(do_not_specialize=["count", "tiles", "k"])
def top_k(
    queries: tl.tensor,
    norms: tl.tensor,  # of the queries
    ceilings: tl.tensor,  # only keys below these count, so that a further launch finds the next k
    offsets: tl.tensor,
    excluded: tl.tensor,
    table: tl.tensor,
    biases: tl.tensor,
    items: tl.tensor,  # −1 for one that no query may list, and past the last
    tile_norms: tl.tensor,  # the bounds of `layout/catalog.py`, over this tile and all that follow
    tile_biases: tl.tensor,
    keys: tl.tensor,
    slack: tl.tensor,  # times ‖x‖‖y‖, the most by which a screened product is off
    count: tl.tensor,
    width: tl.tensor,
    tiles: tl.tensor,
    k: tl.tensor,
    QUERIES: tl.constexpr,
    ITEMS: tl.constexpr,
    DEPTH: tl.constexpr,
    SLOTS: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    split, splits = tl.program_id(1), tl.num_programs(1)
    asked = tl.program_id(0).to(tl.int64) * QUERIES + tl.arange(0, QUERIES)
    rows = tl.minimum(asked, count - 1)
    norm, ceiling, begins = tl.load(norms + rows), tl.load(ceilings + rows), tl.load(offsets + rows)
    x, sizes = queries + rows * width, (tl.load(offsets + rows + 1) - begins).to(tl.int32)
    # Empty slots hold distinct keys, so that exactly one slot is the worst.
    slots = tl.arange(0, SLOTS)[None, :]
    best = tl.where(slots < k, tl.full([QUERIES, SLOTS], NO_ITEM, tl.int64) + slots, ABOVE_ALL)
    worst = tl.min(best, 1)
    tile = split.to(tl.int64)
    while tile < tiles:
        reach, bar = norm * tl.load(tile_norms + tile), _scores(worst)
        margin = reach * slack
        first, columns = tile * ITEMS, tl.arange(0, ITEMS)
        y, bias = table + first * width, tl.load(biases + first + columns)
        rough = _screen(x, y + columns * width, width, DEPTH, PRECISION)
        highs = rough + margin[:, None] + bias[None, :]
        # One vote among the warps settles both: 0 ends the walk, and 2 means that an item may win.
        open_ended = ~(reach + margin + tl.load(tile_biases + tile) < bar)
        vote = tl.max(tl.where(highs < bar[:, None], open_ended[:, None].to(tl.int32), 2))
        if vote == 2:
            item = tl.load(items + first + columns)
            hopes = _keys(highs, item[None, :])
            fears = _keys(rough - margin[:, None] + bias[None, :], item[None, :])
            wanted = (hopes > worst[:, None]) & (fears < ceiling[:, None]) & (item >= 0)[None, :]
            hopes = tl.where(wanted & ~_among(excluded + begins, sizes, item, wanted), hopes, NO_ITEM)
            best, worst = _admit(
                best, worst, ceiling, hopes, x, y, biases + first, items + first, width, DEPTH
            )
        tile = tl.where(vote == 0, tiles, tile + splits)
    best = tl.where(best < NO_ITEM + SLOTS, NO_ITEM, best)
    tl.store(
        keys + (rows[:, None] * splits + split) * k + slots, best, (asked[:, None] < count) & (slots < k)
    )


@triton.jit(do_not_specialize=["count"])
def pairs(
    left: tl.tensor,
    right: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    scores: tl.tensor,
    count: tl.tensor,
    width: tl.tensor,
    PAIRS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    places = tl.program_id(0).to(tl.int64) * PAIRS + tl.arange(0, PAIRS)
    x = left + tl.load(rows + places, places < count, 0).to(tl.int64) * width
    y = right + tl.load(columns + places, places < count, 0).to(tl.int64) * width
    tl.store(scores + places, _products(x, y, width, DEPTH), places < count)
