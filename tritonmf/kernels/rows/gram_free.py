"""CG with no Gram: each step computes Σ a·(y·x + bias)·y from the row's vectors [TILE, width].

`solve_gathered` takes rows of one tile, gathered once and kept in registers. `solve_regathered` takes rows
of any length at ranks whose Gram no program can hold, and gathers them again at each step.
"""

import triton
import triton.language as tl

from tritonmf.kernels.rows.arguments import Entries, Fixed, Solved
from tritonmf.kernels.rows.gathering import gather, load_span, load_terms, load_vector
from tritonmf.kernels.rows.solving import conjugate_gradients, load_opening


@triton.jit
def _load_tile(
    entries: Entries, fixed: Fixed, span: tl.tuple, lanes: tl.tensor, form: tl.constexpr
) -> tl.tuple:
    """The staged vectors, a and b of some of a row's entries."""
    _, first, count, _ = span
    columns, weights, targets = load_terms(entries, fixed, first + lanes, lanes < count, form)
    if form.implicit:
        targets *= weights + 1
    return (
        gather(fixed, columns, lanes < count, tl.arange(0, form.width), form).to(tl.float32),
        weights,
        targets,
    )


@triton.jit
def _misfits(
    tile: tl.tuple, x: tl.tensor, bias: tl.tensor, TARGETS: tl.constexpr, form: tl.constexpr
) -> tl.tensor:
    """b − a·(y·x + bias), for an x in the table's units."""
    y, weights, targets = tile
    predictions = tl.sum(y * x[None, :], 1)
    if form.biases:
        predictions += bias
    misfits = -weights * predictions
    if TARGETS:
        misfits += targets
    return misfits


@triton.jit
def _pull_by_tile(
    operands: tl.tuple, x: tl.tensor, bias: tl.tensor, TARGETS: tl.constexpr, form: tl.constexpr
) -> tl.tuple:
    y, weights, targets, units = operands
    misfits = _misfits((y, weights, targets), units * x, bias, TARGETS, form)
    return units * tl.sum(y * misfits[:, None], 0), tl.sum(misfits, 0), tl.zeros_like(x)


@triton.jit
def solve_gathered(
    spans: tl.tensor, entries: Entries, fixed: Fixed, solved: Solved, form: tl.constexpr, TILE: tl.constexpr
) -> None:
    span = load_span(spans, tl.program_id(0))
    opening = load_opening(fixed, solved, span, form)
    y, weights, targets = _load_tile(entries, fixed, span, tl.arange(0, TILE), form)
    units = load_vector(fixed.units, tl.arange(0, form.width), 0.0, form)
    conjugate_gradients(_pull_by_tile, (y, weights, targets, units), opening, fixed, solved, span, form)


@triton.jit
def _pull_by_gathering(
    operands: tl.tuple, x: tl.tensor, bias: tl.tensor, TARGETS: tl.constexpr, form: tl.constexpr
) -> tl.tuple:
    entries, fixed, span, lanes = operands
    TILE: tl.constexpr = lanes.shape[0]
    units = load_vector(fixed.units, tl.arange(0, form.width), 0.0, form)
    x *= units
    pulled = tl.full([TILE, form.width], 0.0, tl.float32)
    bias_pulled = tl.zeros([TILE], tl.float32)
    for done in range(0, span[2], TILE):
        tile = _load_tile(entries, fixed, span, done + lanes, form)
        misfits = _misfits(tile, x, bias, TARGETS, form)
        pulled += tile[0] * misfits[:, None]
        bias_pulled += misfits
    return units * tl.sum(pulled, 0), tl.sum(bias_pulled, 0), tl.zeros_like(x)


@triton.jit
def solve_regathered(
    spans: tl.tensor, entries: Entries, fixed: Fixed, solved: Solved, form: tl.constexpr, TILE: tl.constexpr
) -> None:
    span = load_span(spans, tl.program_id(0))
    operands, opening = (entries, fixed, span, tl.arange(0, TILE)), load_opening(fixed, solved, span, form)
    conjugate_gradients(_pull_by_gathering, operands, opening, fixed, solved, span, form)
