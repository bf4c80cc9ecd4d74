"""Dense blocks: CG for a whole band at once, with no Gram. Its product is two matrix products,

    ((P·Yᵀ) ∘ W)·Y          P [HEIGHT, width] the directions, Y [STEP, width] listed vectors, W their weights

so a listed vector is loaded once a CG step for all the rows. Each row keeps its own step sizes and stops by
its own tolerance. Both products round their left operand as the table is rounded; the weights stay float32.
"""

import triton
import triton.language as tl

from tritonmf.kernels.rows.arguments import Entries, Fixed, Solved
from tritonmf.kernels.rows.gathering import add_product, load_span, load_terms, load_vector
from tritonmf.kernels.rows.solving import conjugate_gradients, load_opening
from tritonmf.kernels.tiles.reading import Tiled, gather_listed, load_list, load_listed, read_mask


@triton.jit
def _scales(operand: tl.tensor) -> tl.tensor:
    """For each row, a divisor that brings its peak to 2¹⁵, near the top of float16's range."""
    return tl.maximum(tl.max(tl.abs(operand), 1, keep_dims=True), 1e-30) / 32768


@triton.jit
def _add_rounded(left: tl.tensor, y: tl.tensor, total: tl.tensor, form: tl.constexpr) -> tl.tensor:
    """total + left·y, for a float32 `left` that is within the range of y's type."""
    high = left.to(y.dtype)
    # Rounding either operand once left short rows 1e-2 off at confidences of 10^5; with its remainder, 5e-4.
    if form.implicit and y.dtype == tl.float16:
        total = add_product((left - high.to(tl.float32)).to(y.dtype), y, total)
    return add_product(high, y, total)


@triton.jit
def _load_block(
    entries: Entries,
    fixed: Fixed,
    listing: tl.tuple,
    lanes: tl.tensor,
    places: tl.tensor,
    present: tl.tensor,
    form: tl.constexpr,
) -> tl.tuple:
    """a and b [HEIGHT, STEP], zero where a row lacks a column."""
    _, weights, targets = load_terms(entries, fixed, places, present, form)
    if form.implicit:
        targets *= weights + 1
    elif form.biases:  # Read once for each listed column, where `load_terms` would for each entry.
        biases = tl.load(fixed.biases + load_listed(listing, lanes))
        targets = tl.load(entries.data + places, present, 0.0) - weights * biases[None, :]
    return weights, targets


@triton.jit
def _pull_by_block(
    operands: tl.tuple, x: tl.tensor, bias: tl.tensor, TARGETS: tl.constexpr, form: tl.constexpr
) -> tl.tuple:
    entries, fixed, listing, firsts, lanes = operands
    _, count, masks = listing
    HEIGHT: tl.constexpr = x.shape[0]
    STEP: tl.constexpr = lanes.shape[0]
    coordinates = tl.arange(0, form.width)
    masks += tl.arange(0, HEIGHT)[:, None]
    units = load_vector(fixed.units, coordinates, 0.0, form)
    x_scales = _scales(x * units)
    scaled = x * units * (1 / x_scales)

    pulled = tl.zeros_like(x)
    scales = _scales(pulled)
    totals = tl.zeros([HEIGHT, STEP], tl.float32)
    for listed in range(0, count, STEP):
        y = gather_listed(fixed, listing, listed + lanes, coordinates, form)
        present, numbers = read_mask(masks + listed // STEP * HEIGHT, STEP)
        weights, targets = _load_block(
            entries, fixed, listing, listed + lanes, firsts + numbers, present, form
        )
        predictions = _add_rounded(scaled, tl.trans(y), tl.zeros([HEIGHT, STEP], tl.float32), form) * x_scales
        if form.biases:
            predictions += bias
        misfits = -weights * predictions
        if TARGETS:
            misfits += targets
        totals += misfits
        if y.dtype == tl.float16:
            # The largest misfit is not known in advance, so the sum is rescaled whenever it grows.
            grown = tl.maximum(scales, _scales(misfits))
            pulled *= scales / grown
            misfits *= 1 / grown
            scales = grown
        pulled = _add_rounded(misfits, y, pulled, form)
    if fixed.table.dtype.element_ty == tl.float16:
        pulled *= scales
    return pulled * units, tl.sum(totals, 1, keep_dims=True), tl.zeros_like(x)


@triton.jit
def solve_dense(
    numbers: tl.tensor,
    tiled: Tiled,
    entries: Entries,
    fixed: Fixed,
    solved: Solved,
    form: tl.constexpr,
    HEIGHT: tl.constexpr,
    STEP: tl.constexpr,
) -> None:
    """One program for each tile, which holds whole rows."""
    tile = tl.load(numbers + tl.program_id(0))
    spans = load_span(tiled.spans, tile * HEIGHT + tl.arange(0, HEIGHT)[:, None])
    operands = entries, fixed, load_list(tiled, tile, HEIGHT), spans[1], tl.arange(0, STEP)
    opening = load_opening(fixed, solved, spans, form)
    conjugate_gradients(_pull_by_block, operands, opening, fixed, solved, spans, form)
