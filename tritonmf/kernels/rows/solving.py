"""Solving one row in registers, by preconditioned CG or by elimination, and storing it.

    ⎡ G + diag(base + λ)   Σ y        ⎤ ⎡ x    ⎤   ⎡ Σ b·y ⎤
    ⎣ Σ yᵀ                 n + λ_bias ⎦ ⎣ bias ⎦ = ⎣ Σ b   ⎦

The bias is a scalar beside the vectors, so that 64 factors stay a tile of 64.
"""

import triton
import triton.language as tl

from tritonmf.kernels.rows.arguments import JITTER, Fixed, Solved
from tritonmf.kernels.rows.gathering import load_vector, stored

_JITTER = tl.constexpr(JITTER)

# A direction's curvature is a difference. Under this share of its terms it is rounding, and CG starts anew.
_LEAST_CURVATURE = tl.constexpr(2.0**-18)


@triton.jit
def load_diagonal(
    fixed: Fixed, solved: Solved, row: tl.tensor, coordinates: tl.tensor, form: tl.constexpr
) -> tl.tensor:
    """base + λ_row."""
    return load_vector(fixed.base, coordinates, 1.0, form) + tl.load(solved.penalties + row)


@triton.jit
def load_scalar(vector: tl.tensor, row: tl.tensor, absent: tl.constexpr) -> tl.tensor:
    """A row's bias or its penalty, in a model that may have none."""
    if vector is None:
        return tl.full(row.shape, absent, tl.float32)
    else:
        return tl.load(vector + row)


@triton.jit
def store_factors(
    solved: Solved, row: tl.tensor, coordinates: tl.tensor, x: tl.tensor, form: tl.constexpr
) -> None:
    tl.store(solved.out + row * form.stride + coordinates, x, stored(coordinates, form))


@triton.jit
def store_row(solved: Solved, row: tl.tensor, x: tl.tensor, bias: tl.tensor, form: tl.constexpr) -> None:
    # `out` may be `start`, which several warps read: all must have done so before one writes.
    tl.debug_barrier()
    store_factors(solved, row, tl.arange(0, form.width), x, form)
    if form.biases:
        tl.store(solved.out_biases + row, bias)


@triton.jit
def _add_up(vector: tl.tensor, form: tl.constexpr) -> tl.tensor:
    """The sum of a vector that comes from a matrix product with no loop between them.

    Naming the axis saves a trip through shared memory, but crashes Triton 3.6's pass over tensor memory.
    """
    if form.tensor_memory:
        return tl.sum(vector)
    else:
        return tl.sum(vector, 0)


@triton.jit
def _add_up_four(parts: tl.tuple, form: tl.constexpr) -> tl.tuple:
    """The sums of four vectors, for the barriers of one; or of each row of four matrices."""
    first, second, third, fourth = parts
    if len(first.shape) == 2:
        return (
            tl.sum(first, 1, keep_dims=True),
            tl.sum(second, 1, keep_dims=True),
            tl.sum(third, 1, keep_dims=True),
            tl.sum(fourth, 1, keep_dims=True),
        )
    else:
        left, right = tl.split(tl.sum(tl.join(tl.join(first, second), tl.join(third, fourth)), 0))
        return tl.split(left) + tl.split(right)


@triton.jit
def _ratio(above: tl.tensor, below: tl.tensor) -> tl.tensor:
    """0 where there is nothing to divide by: a row that is already solved."""
    return tl.where(below > 0, above, 0.0) / tl.where(below > 0, below, 1.0)


@triton.jit
def _most_in_warp(count: tl.tensor) -> tl.tensor:
    """A scalar on which a warp's threads agree, as they must to leave a loop that has shuffles in it.

    A product that is fused into a sum's first addition leaves the halves of a warp a last bit apart, so a
    comparison of two such sums can come out both ways.
    """
    return tl.max(tl.zeros([32], tl.int32) + count, 0)


@triton.jit
def load_opening(fixed: Fixed, solved: Solved, span: tl.tuple, form: tl.constexpr) -> tl.tuple:
    """A row's (x, bias, base + λ_row, λ_bias). Read before its entries, they arrive while those are summed."""
    row, coordinates = span[0], tl.arange(0, form.width)
    return (
        load_vector(solved.start + row * form.stride, coordinates, 0.0, form),
        load_scalar(solved.start_biases, row, 0.0),
        load_diagonal(fixed, solved, row, coordinates, form),
        load_scalar(solved.bias_penalties, row, 1.0),
    )


@triton.jit
def conjugate_gradients(
    pull: tl.constexpr,
    operands: tl.tuple,
    opening: tl.tuple,
    fixed: Fixed,
    solved: Solved,
    span: tl.tuple,
    form: tl.constexpr,
) -> None:
    """Solve a row from its `load_opening`, by the rule of `protocols.als.HalfStep`, and store it.

    `pull(operands, x, bias, TARGETS, form)` gives Σ (b − a·(y·x + bias))·(y, 1), with b = 0 unless TARGETS.
    The bias's part comes as a number plus the sum of a vector.
    A span whose parts are [rows, 1] solves those rows side by side, each with its own steps and its own end.

    A sum across warps takes longer than the product, so a step makes all of its sums at once (Chronopoulos
    and Gear, 1989): it pulls the steepest descent, and the direction's pull follows by a recurrence.
    """
    row, _, _, length = span
    SEVERAL: tl.constexpr = len(row.shape) > 0
    x, bias, diagonal, bias_penalty = opening
    metric, bias_metric = diagonal, bias_penalty + length
    if not form.implicit:
        metric += length * load_vector(fixed.spread, tl.arange(0, form.width), 0.0, form)
    inverse, bias_inverse = 1 / metric, 1 / bias_metric

    residual, bias_residual, terms = pull(operands, x, bias, True, form)
    residual -= diagonal * x
    if form.biases:
        bias_residual += _add_up_four((terms, terms, terms, terms), form)[0] - bias_penalty * bias
    direction, change = tl.zeros_like(x), tl.zeros_like(x)
    zero = tl.zeros(row.shape, tl.float32)
    bias_direction, bias_change, before, curvature = zero, zero, zero, zero
    left = tl.full(row.shape, form.steps, tl.int32)
    while _most_in_warp(tl.max(left) if SEVERAL else left) > 0:
        descent, bias_descent = residual * inverse, bias_residual * bias_inverse
        pulled, bias_pulled, terms = pull(operands, descent, bias_descent, False, form)
        pulled -= diagonal * descent
        error, steepest, size, rest = _add_up_four(
            (residual * descent, -pulled * descent, x * metric * x, terms), form
        )
        if form.biases:
            bias_pulled += rest - bias_penalty * bias_descent
            error += bias_residual * bias_descent
            steepest -= bias_pulled * bias_descent
            size += bias * bias_metric * bias
        if SEVERAL:
            error = tl.where(left > 0, error, 0.0)  # A row that has ended takes steps of zero.
        left = tl.where(error > fixed.tolerance * fixed.tolerance * size, left - 1, 0)

        momentum = _ratio(error, before)
        curvature = steepest - momentum * momentum * curvature
        lost = curvature <= _LEAST_CURVATURE * steepest
        momentum, curvature = tl.where(lost, 0.0, momentum), tl.where(lost, steepest, curvature)
        step, before = _ratio(error, curvature), error
        direction, bias_direction = descent + momentum * direction, bias_descent + momentum * bias_direction
        change, bias_change = pulled + momentum * change, bias_pulled + momentum * bias_change
        x += step * direction
        bias += step * bias_direction
        residual += step * change
        bias_residual += step * bias_change
    store_row(solved, row, x, bias, form)


@triton.jit
def eliminate(
    matrix: tl.tensor,
    diagonal: tl.tensor,
    right: tl.tensor,
    second: tl.tensor,
    size: tl.tensor,
    form: tl.constexpr,
) -> tl.tuple:
    """Factor matrix + diag(diagonal) as L·D·Lᵀ. Gives (L·D, D⁻¹, L⁻¹·right, L⁻¹·second), for `substitute`.

    The matrix is symmetric, positive semidefinite, and zero past its first `size` rows. `second` is used only
    with biases. Gauss-Jordan would save the second pass, but leaves residuals of 1e-2 under tiny penalties.
    """
    index = tl.arange(0, matrix.shape[0])
    own = tl.sum(tl.where(index[:, None] == index[None, :], matrix, 0.0), 1)
    diagonal = tl.maximum(diagonal, _JITTER * own)
    pivots = diagonal
    for place in range(size):
        here = index == place
        column = tl.sum(tl.where(here[None, :], matrix, 0.0), 1)
        pivots = tl.where(here, diagonal + tl.maximum(column, 0.0), pivots)
        below = tl.where(index > place, column, 0.0)
        multiples = below * (1 / _add_up(tl.where(here, pivots, 0.0), form))
        matrix -= multiples[:, None] * below[None, :]
        right -= multiples * tl.sum(tl.where(here, right, 0.0), 0)
        if form.biases:
            second -= multiples * tl.sum(tl.where(here, second, 0.0), 0)
    return matrix, 1 / pivots, right, second


@triton.jit
def substitute(lower: tl.tensor, inverses: tl.tensor, right: tl.tensor, size: tl.tensor) -> tl.tensor:
    """(D·Lᵀ)⁻¹·right, from what `eliminate` gives."""
    index = tl.arange(0, lower.shape[0])
    x = right * inverses
    for done in range(1, size):
        place = size - 1 - done
        column = tl.sum(tl.where((index == place)[None, :], lower, 0.0), 1)
        x -= tl.where(index == place, inverses, 0.0) * tl.sum(tl.where(index > place, column * x, 0.0), 0)
    return x


@triton.jit
def solve_exactly(
    sums_of_row: tl.tuple, diagonal: tl.tensor, bias_penalty: tl.tensor, length: tl.tensor, form: tl.constexpr
) -> tl.tuple:
    """(x, bias), from a row's (gram, right, sums, total) in true units."""
    gram, right, sums, total = sums_of_row
    SIZE: tl.constexpr = min(form.rank, gram.shape[0])
    lower, inverses, right, sums = eliminate(gram, diagonal, right, sums, SIZE, form)
    bias = tl.zeros([], tl.float32)
    if form.biases:
        pivot = tl.maximum(length - tl.sum(sums * inverses * sums, 0), 0.0)
        bias = (total - tl.sum(sums * inverses * right, 0)) / (
            pivot + tl.maximum(bias_penalty, _JITTER * length)
        )
        right -= bias * sums
    return substitute(lower, inverses, right, SIZE), bias


@triton.jit
def _pull_by_gram(
    operands: tl.tuple, x: tl.tensor, bias: tl.tensor, TARGETS: tl.constexpr, form: tl.constexpr
) -> tl.tuple:
    gram, right, sums, total, units, length = operands
    pulled = -units * tl.sum(gram * (units * x)[None, :], 1)
    bias_pulled = tl.zeros([], tl.float32)
    if form.biases:
        pulled -= sums * bias
        bias_pulled = -length * bias
    if TARGETS:
        pulled += right
        bias_pulled += total
    return pulled, bias_pulled, -sums * x


@triton.jit
def solve_gram(
    sums_of_row: tl.tuple,
    units: tl.tensor,
    opening: tl.tuple,
    fixed: Fixed,
    solved: Solved,
    span: tl.tuple,
    form: tl.constexpr,
) -> None:
    """Solve and store a row from its (gram, right, sums, total). `units` scales both sides of the Gram."""
    gram, right, sums, total = sums_of_row
    row, length = span[0], span[3]
    if form.steps:
        conjugate_gradients(
            _pull_by_gram, (gram, right, sums, total, units, length), opening, fixed, solved, span, form
        )
    else:
        diagonal, bias_penalty = opening[2], opening[3]
        gram = gram * units[:, None] * units[None, :]
        x, bias = solve_exactly((gram, right, sums, total), diagonal, bias_penalty, length, form)
        store_row(solved, row, x, bias, form)
