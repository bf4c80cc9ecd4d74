"""Grams through memory: each slab of a row writes a partial Gram, and a second kernel sums and solves.

`solve_partials` takes `Partials` from any source, as long as each row's lie together. There are no atomics,
so results repeat bit for bit. Keeping Grams in 16 bits is cuMF's (Tan et al., ICPP 2018).
"""

import triton
import triton.language as tl

from tritonmf.kernels.rows.arguments import Entries, Fixed, Partials, Solved
from tritonmf.kernels.rows.gathering import gram_units, load_span, sum_entries
from tritonmf.kernels.rows.solving import conjugate_gradients, load_opening, pull_with_border, solve_gram


@triton.jit
def _store_square(
    partials: Partials, slot: tl.tensor, gram: tl.tensor, top: tl.tensor, left: tl.tensor, form: tl.constexpr
) -> None:
    SIZE: tl.constexpr = form.rank + form.biases
    corner = partials.grams + slot.to(tl.int64) * (SIZE * SIZE) + (top * SIZE + left)
    down, across = tl.arange(0, gram.shape[0])[:, None], tl.arange(0, gram.shape[1])[None, :]
    tl.store(corner + down * SIZE + across, gram, (down < form.rank - top) & (across < form.rank - left))


@triton.jit
def store_partial(
    partials: Partials,
    slot: tl.tensor,
    sums_of_row: tl.tuple,
    count: tl.tensor,
    top: tl.tensor,
    form: tl.constexpr,
) -> None:
    """Store (gram, right, sums, total), given in true units, for the coordinates from `top` on."""
    gram, right, sums, total = sums_of_row
    SIZE: tl.constexpr = form.rank + form.biases
    slot = slot.to(tl.int64)
    corner = count.to(tl.float32)
    if partials.scales is not None:
        # A Gram's largest element bounds the bias's column too, once the count is included.
        scale = tl.maximum(tl.max(gram), corner if form.biases else 1e-30) / 32768
        tl.store(partials.scales + slot, scale)
        gram, sums, corner = gram * (1 / scale), sums / scale, corner / scale
    _store_square(partials, slot, gram, top, top, form)
    down = top + tl.arange(0, gram.shape[0])
    inside = down < form.rank
    tl.store(partials.right + slot * SIZE + down, right, inside)
    if form.biases:
        matrix = partials.grams + slot * (SIZE * SIZE)
        tl.store(matrix + form.rank * SIZE + down, sums, inside)
        tl.store(matrix + down * SIZE + form.rank, sums, inside)
        if top == 0:
            tl.store(matrix + (SIZE * SIZE - 1), corner)
            tl.store(partials.right + slot * SIZE + form.rank, total)


@triton.jit
def write_partials(
    spans: tl.tensor,
    slots: tl.tensor,
    entries: Entries,
    fixed: Fixed,
    partials: Partials,
    form: tl.constexpr,
    TILE: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """One program for each BLOCK × BLOCK square of each span's Gram; those of a span run side by side.

    The squares above the diagonal are left for `Partials.mirror`.

    `slots` says which partial Gram each span writes. With None, they are in the spans' order.
    """
    BLOCKS: tl.constexpr = (form.rank + BLOCK - 1) // BLOCK
    program = tl.program_id(0)
    slot = program // (BLOCKS * BLOCKS)
    span = load_span(spans, slot)
    if slots is not None:
        slot = tl.load(slots + slot)
    row, _, count, _ = span
    top, left = program // BLOCKS % BLOCKS * BLOCK, program % BLOCKS * BLOCK
    down, across = top + tl.arange(0, BLOCK), left + tl.arange(0, BLOCK)
    if BLOCKS == 1 or top == left:
        gram, right, sums, total = sum_entries(entries, fixed, span, down, None, None, form, TILE)
        units = gram_units(entries, fixed, row, down, form)
        gram = gram * units[:, None] * units[None, :]
        store_partial(partials, slot, (gram, right, sums, total), count, top, form)
    elif top > left:
        square = sum_entries(entries, fixed, span, down, across, None, form, TILE)[0]
        square *= gram_units(entries, fixed, row, down, form)[:, None]
        square *= gram_units(entries, fixed, row, across, form)[None, :]
        _store_square(partials, slot, square, top, left, form)


@triton.jit
def _sum_borders(partials: Partials, group: tl.tuple, form: tl.constexpr) -> tl.tuple:
    """A row's (right, sums, total)."""
    _, first, count, _ = group
    SIZE: tl.constexpr = form.rank + form.biases
    index = tl.arange(0, form.width)
    right = tl.full([form.width], 0.0, tl.float32)
    sums = tl.full([form.width], 0.0, tl.float32)
    total = tl.zeros([], tl.float32)
    for piece in range(count):
        slot = first + piece
        right += tl.load(partials.right + slot * SIZE + index, index < form.rank, 0.0)
        if form.biases:
            sums += _load_grams(partials, slot, form.rank * SIZE + index, index < form.rank, form)
            total += tl.load(partials.right + slot * SIZE + form.rank)
    return right, sums, total


@triton.jit
def _load_grams(
    partials: Partials, slot: tl.tensor, places: tl.tensor, inside: tl.tensor, form: tl.constexpr
) -> tl.tensor:
    SIZE: tl.constexpr = form.rank + form.biases
    scale = 1.0 if partials.scales is None else tl.load(partials.scales + slot)
    return scale * tl.load(partials.grams + slot * (SIZE * SIZE) + places, inside, 0.0).to(tl.float32)


@triton.jit
def solve_partials(
    groups: tl.tensor, partials: Partials, fixed: Fixed, solved: Solved, form: tl.constexpr
) -> None:
    """One program for each row, up to 128 factors."""
    group = load_span(groups, tl.program_id(0))
    opening = load_opening(fixed, solved, group, form)
    right, sums, total = _sum_borders(partials, group, form)
    index = tl.arange(0, form.width)
    # Read transposed, which symmetry allows: each thread then sums along its own part of a row.
    places = index[:, None] + index[None, :] * (form.rank + form.biases)
    inside = (index < form.rank)[:, None] & (index < form.rank)[None, :]
    gram = tl.full([form.width, form.width], 0.0, tl.float32)
    for piece in range(group[2]):
        gram += _load_grams(partials, group[1] + piece, places, inside, form)
    units = tl.full([form.width], 1.0, tl.float32)
    solve_gram((gram, right, sums, total), units, opening, fixed, solved, group, form)


@triton.jit
def _pull_by_partials(
    operands: tl.tuple, x: tl.tensor, bias: tl.tensor, TARGETS: tl.constexpr, form: tl.constexpr
) -> tl.tuple:
    partials, group, lanes, border = operands
    TILE: tl.constexpr = lanes.shape[0]
    index = tl.arange(0, form.width)
    products = tl.full([TILE, form.width], 0.0, tl.float32)
    for done in range(0, form.rank, TILE):
        down = done + lanes
        places = down[:, None] * (form.rank + form.biases) + index[None, :]
        inside = (down < form.rank)[:, None] & (index < form.rank)[None, :]
        shares = tl.gather(x, down, 0)[:, None]
        for piece in range(group[2]):
            products += shares * _load_grams(partials, group[1] + piece, places, inside, form)
    return pull_with_border(tl.sum(products, 0), border, x, bias, TARGETS, form)


@triton.jit
def solve_stored(
    groups: tl.tensor,
    partials: Partials,
    fixed: Fixed,
    solved: Solved,
    form: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """CG at ranks whose Gram no program can hold: each step reads the partial Grams, TILE rows at a time."""
    group = load_span(groups, tl.program_id(0))
    opening = load_opening(fixed, solved, group, form)
    right, sums, total = _sum_borders(partials, group, form)
    operands = partials, group, tl.arange(0, TILE), (right, sums, total, group[3])
    conjugate_gradients(_pull_by_partials, operands, opening, fixed, solved, group, form)
