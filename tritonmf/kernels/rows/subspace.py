"""One pass of exact solves over blocks of coordinates (iALS++: Rendle, Krichene, Zhang and Koren, 2021).

For each block B, with each entry's z·x + bias cached in `predictions` [entries]:

    (G_BB + D_B) δ = Σ (b − a·(y·x + bias))·y_B − D_B∘x_B          x_B += δ

One program takes one row. The bias moves with the last block.
"""

import triton
import triton.language as tl

from tritonmf.kernels.rows.arguments import Entries, Fixed, Solved
from tritonmf.kernels.rows.gathering import (
    gather,
    gram_units,
    load_span,
    load_terms,
    load_vector,
    root_unit,
    scaled_roots,
    sum_entries,
)
from tritonmf.kernels.rows.solving import load_diagonal, load_scalar, solve_exactly, store_factors


@triton.jit
def _add_to_predictions(
    entries: Entries,
    fixed: Fixed,
    span: tl.tuple,
    predictions: tl.tensor,
    coordinates: tl.tensor,
    x: tl.tensor,
    form: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """predictions += z·x, over one block."""
    row, first, count, _ = span
    unit = root_unit(entries, fixed, row, form)
    x *= gram_units(entries, fixed, row, coordinates, form)
    for done in tl.range(0, count, TILE, num_stages=1):
        lanes = done + tl.arange(0, TILE)
        valid = lanes < count
        columns, weights, _targets = load_terms(entries, fixed, first + lanes, valid, form)
        z = gather(fixed, columns, valid, coordinates, form)
        if form.weighted:
            z *= scaled_roots(weights, unit, fixed)[:, None]
        # Several threads hold each sum, and a load and a store would race among them; an atomic acts once.
        # No other program has these entries, so the order of the sums is fixed.
        tl.atomic_add(
            predictions + first + lanes, tl.sum(z.to(tl.float32) * x[None, :], 1), valid, sem="relaxed"
        )
    tl.debug_barrier()


@triton.jit
def solve_subspace(
    spans: tl.tensor,
    entries: Entries,
    fixed: Fixed,
    solved: Solved,
    predictions: tl.tensor,
    form: tl.constexpr,
    TILE: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    span = load_span(spans, tl.program_id(0))
    row, first, count, _ = span
    start = solved.start + row * form.stride
    bias = load_scalar(solved.start_biases, row, 0.0)
    bias_penalty = load_scalar(solved.bias_penalties, row, 1.0)
    for done in range(0, count, TILE):
        lanes = done + tl.arange(0, TILE)
        tl.store(predictions + first + lanes, bias, lanes < count)
    tl.debug_barrier()
    for block in range(0, form.rank, BLOCK):
        coordinates = block + tl.arange(0, BLOCK)
        x = load_vector(start, coordinates, 0.0, form)
        _add_to_predictions(entries, fixed, span, predictions, coordinates, x, form, TILE)

    for block in range(0, form.rank, BLOCK):
        coordinates = block + tl.arange(0, BLOCK)
        last = block + BLOCK >= form.rank
        x = load_vector(start, coordinates, 0.0, form)
        diagonal = load_diagonal(fixed, solved, row, coordinates, form)
        gram, right, sums, total = sum_entries(
            entries, fixed, span, coordinates, None, predictions, form, TILE
        )
        units = gram_units(entries, fixed, row, coordinates, form)
        gram = gram * units[:, None] * units[None, :]
        sums, total = tl.where(last, sums, 0.0), tl.where(last, total - bias_penalty * bias, 0.0)
        change, bias_change = solve_exactly(
            (gram, right - diagonal * x, sums, total), diagonal, bias_penalty, count, form
        )
        bias += bias_change
        tl.debug_barrier()  # `out` may be `start`
        store_factors(solved, row, coordinates, x + change, form)
        if not last:
            _add_to_predictions(entries, fixed, span, predictions, coordinates, change, form, TILE)
    if form.biases:
        tl.store(solved.out_biases + row, bias)
