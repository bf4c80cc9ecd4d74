"""Shared loads: one program takes a tile's rows, and loads each listed vector once for all their Grams.

    G_row += Zᵀ·Z,  Z = √a_row ∘ Y          Y [STEP, width] listed vectors; a_row = 0 where the row has none

This is BALS's kernel (Chen, Fang, Liu and Yang, IEEE TPDS 2021) on tensor cores. All HEIGHT Grams stay in
registers, and each row pays the products of the whole list, so it suits small ranks and dense tiles.
"""

import triton
import triton.language as tl

from tritonmf.kernels.rows.arguments import Entries, Fixed, Partials, Solved
from tritonmf.kernels.rows.gathering import (
    add_entries,
    empty_sums,
    finish_sums,
    gram_units,
    load_span,
    load_terms,
    root_unit,
    weigh,
)
from tritonmf.kernels.rows.slabs import store_partial
from tritonmf.kernels.rows.solving import load_opening, solve_gram
from tritonmf.kernels.tiles.reading import Tiled, gather_listed, load_list, read_mask


@triton.jit
def _sum_tile(
    tiled: Tiled,
    tile: tl.tensor,
    entries: Entries,
    fixed: Fixed,
    form: tl.constexpr,
    HEIGHT: tl.constexpr,
    STEP: tl.constexpr,
) -> tl.tuple:
    """Each row's span, its `root_unit`, and its sums as `add_entries` keeps them."""
    listing = load_list(tiled, tile, HEIGHT)
    _, count, masks = listing
    spans: tl.tuple = ()
    units: tl.tuple = ()
    sums: tl.tuple = ()
    for member in tl.static_range(HEIGHT):
        spans += (load_span(tiled.spans, tile * HEIGHT + member),)
        units += (root_unit(entries, fixed, spans[member][0], form),)
        sums += (empty_sums(fixed, form, STEP, form.width),)
    for listed in range(0, count, STEP):
        y = gather_listed(fixed, listing, listed + tl.arange(0, STEP), tl.arange(0, form.width), form)
        next_sums: tl.tuple = ()
        for member in tl.static_range(HEIGHT):
            present, numbers = read_mask(masks + listed // STEP * HEIGHT + member, STEP)
            _columns, weights, targets = load_terms(entries, fixed, spans[member][1] + numbers, present, form)
            own = tl.where(present[:, None], y, tl.zeros_like(y))
            z, targets = weigh((own, weights, targets), units[member], fixed, form)
            next_sums += (add_entries(sums[member], z, targets, z, form),)
        sums = next_sums
    return spans, units, sums


@triton.jit
def solve_shared(
    numbers: tl.tensor,
    tiled: Tiled,
    entries: Entries,
    fixed: Fixed,
    solved: Solved,
    form: tl.constexpr,
    HEIGHT: tl.constexpr,
    STEP: tl.constexpr,
) -> None:
    """For tiles that hold whole rows, whose Grams never leave the registers."""
    spans, roots, sums = _sum_tile(
        tiled, tl.load(numbers + tl.program_id(0)), entries, fixed, form, HEIGHT, STEP
    )
    coordinates = tl.arange(0, form.width)
    finished: tl.tuple = ()
    for member in tl.static_range(HEIGHT):
        finished += (finish_sums(sums[member], roots[member], fixed, coordinates, form),)
    for member in tl.static_range(HEIGHT):
        units = gram_units(entries, fixed, spans[member][0], coordinates, form)
        opening = load_opening(fixed, solved, spans[member], form)
        solve_gram(finished[member], units, opening, fixed, solved, spans[member], form)


@triton.jit
def write_shared(
    numbers: tl.tensor,
    slots: tl.tensor,
    tiled: Tiled,
    entries: Entries,
    fixed: Fixed,
    partials: Partials,
    form: tl.constexpr,
    HEIGHT: tl.constexpr,
    STEP: tl.constexpr,
) -> None:
    """Write a partial Gram for each row of each tile."""
    program = tl.program_id(0).to(tl.int64)
    spans, roots, sums = _sum_tile(tiled, tl.load(numbers + program), entries, fixed, form, HEIGHT, STEP)
    coordinates = tl.arange(0, form.width)
    for member in tl.static_range(HEIGHT):
        row, _, count, _ = spans[member]
        gram, right, column, total = finish_sums(sums[member], roots[member], fixed, coordinates, form)
        units = gram_units(entries, fixed, row, coordinates, form)
        gram = gram * units[:, None] * units[None, :]
        slot = tl.load(slots + program * HEIGHT + member)
        store_partial(partials, slot, (gram, right, column, total), count, 0, form)
