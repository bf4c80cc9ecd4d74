"""Grams through memory: each slab of a row writes a partial Gram, and a second kernel sums and solves.

`solve_partials` takes `Partials` from any source, as long as each row's lie together. There are no atomics,
so results repeat bit for bit. Keeping Grams in 16 bits is cuMF's (Tan et al., ICPP 2018).
"""

import triton
import triton.language as tl

from tritonmf.kernels.rows.arguments import Entries, Fixed, Partials, Solved
from tritonmf.kernels.rows.gathering import gram_units, load_span, sum_entries
from tritonmf.kernels.rows.solving import load_opening, solve_gram


@triton.jit
def store_partial(
    partials: Partials,
    slot: tl.tensor,
    sums_of_row: tl.tuple,
    count: tl.tensor,
    down: tl.tensor,
    across: tl.tensor,
    form: tl.constexpr,
) -> None:
    """Store the square `down` × `across` of (gram, right, sums, total), given in true units."""
    gram, right, sums, total = sums_of_row
    SIZE: tl.constexpr = form.rank + form.biases
    slot = slot.to(tl.int64)
    corner = count.to(tl.float32)
    if partials.scales is not None:
        # A Gram's largest element bounds the bias's column too, once the count is included.
        scale = tl.maximum(tl.max(gram), corner if form.biases else 1e-30) / 32768
        tl.store(partials.scales + slot, scale)
        gram, sums, corner = gram * (1 / scale), sums / scale, corner / scale
    matrix = partials.grams + slot * (SIZE * SIZE)
    inside = down < form.rank
    tl.store(
        matrix + down[:, None] * SIZE + across[None, :], gram, inside[:, None] & (across < form.rank)[None, :]
    )
    if tl.min(across, 0) == 0:
        tl.store(partials.right + slot * SIZE + down, right, inside)
        if form.biases:
            tl.store(matrix + form.rank * SIZE + down, sums, inside)
            tl.store(matrix + down * SIZE + form.rank, sums, inside)
            if tl.min(down, 0) == 0:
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

    `slots` says which partial Gram each span writes. With None, they are in the spans' order.
    """
    BLOCKS: tl.constexpr = (form.rank + BLOCK - 1) // BLOCK
    program = tl.program_id(0)
    slot = program // (BLOCKS * BLOCKS)
    span = load_span(spans, slot)
    if slots is not None:
        slot = tl.load(slots + slot)
    row, _, count, _ = span
    if BLOCKS == 1:
        down = tl.arange(0, BLOCK)
        across = down
        gram, right, sums, total = sum_entries(entries, fixed, span, down, None, None, form, TILE)
    else:
        down = program // BLOCKS % BLOCKS * BLOCK + tl.arange(0, BLOCK)
        across = program % BLOCKS * BLOCK + tl.arange(0, BLOCK)
        gram, right, sums, total = sum_entries(entries, fixed, span, down, across, None, form, TILE)
    gram *= gram_units(entries, fixed, row, down, form)[:, None]
    gram *= gram_units(entries, fixed, row, across, form)[None, :]
    store_partial(partials, slot, (gram, right, sums, total), count, down, across, form)


@triton.jit
def sum_partials(partials: Partials, group: tl.tuple, form: tl.constexpr) -> tl.tuple:
    """A row's (gram, right, sums, total)."""
    _, first, count, _ = group
    SIZE: tl.constexpr = form.rank + form.biases
    index = tl.arange(0, form.width)
    inside = index < form.rank
    gram = tl.full([form.width, form.width], 0.0, tl.float32)
    right = tl.full([form.width], 0.0, tl.float32)
    sums = tl.full([form.width], 0.0, tl.float32)
    total = tl.zeros([], tl.float32)
    for piece in range(count):
        slot = first + piece
        scale = 1.0 if partials.scales is None else tl.load(partials.scales + slot)
        matrix = partials.grams + slot * (SIZE * SIZE)
        # Read transposed, which symmetry allows: each thread then sums along its own part of a row.
        square = tl.load(
            matrix + index[:, None] + index[None, :] * SIZE, inside[:, None] & inside[None, :], 0.0
        )
        gram += scale * square.to(tl.float32)
        right += tl.load(partials.right + slot * SIZE + index, inside, 0.0)
        if form.biases:
            sums += scale * tl.load(matrix + form.rank * SIZE + index, inside, 0.0).to(tl.float32)
            total += tl.load(partials.right + slot * SIZE + form.rank)
    return gram, right, sums, total


@triton.jit
def solve_partials(
    groups: tl.tensor, partials: Partials, fixed: Fixed, solved: Solved, form: tl.constexpr
) -> None:
    """One program for each row, up to 128 factors."""
    group = load_span(groups, tl.program_id(0))
    units = tl.full([form.width], 1.0, tl.float32)
    opening = load_opening(fixed, solved, group, form)
    solve_gram(sum_partials(partials, group, form), units, opening, fixed, solved, group, form)
