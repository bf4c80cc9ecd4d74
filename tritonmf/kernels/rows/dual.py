"""Rows with far fewer entries than factors: the exact solution, from an n × n system.

With D = base + λ_row, W = Y·D^-½ and K = W·Wᵀ, and q, p, c as in `gathering`:

    (I + qKq) β = q∘(p − Kc) − bias          x = D^-½ Wᵀ (c + q∘β)          λ_bias·bias = Σ β

W [TILE, width] is gathered twice, CHUNK coordinates at a time, so any rank fits. It is rounded once.
"""

import triton
import triton.language as tl

from tritonmf.kernels.rows.arguments import Entries, Fixed, Solved
from tritonmf.kernels.rows.gathering import add_product, gather, load_span, load_terms, load_vector
from tritonmf.kernels.rows.solving import eliminate, load_diagonal, load_scalar, store_factors, substitute


@triton.jit
def _whitening(
    fixed: Fixed, solved: Solved, row: tl.tensor, coordinates: tl.tensor, form: tl.constexpr
) -> tl.tuple:
    """D^-½, and what turns the table into W."""
    inverse_root = tl.rsqrt(load_diagonal(fixed, solved, row, coordinates, form))
    units = load_vector(fixed.units, coordinates, 0.0, form)
    return inverse_root, tl.where(coordinates < form.rank, inverse_root * units, 0.0)


@triton.jit
def _gather_whitened(
    fixed: Fixed,
    columns: tl.tensor,
    valid: tl.tensor,
    coordinates: tl.tensor,
    scales: tl.tensor,
    form: tl.constexpr,
) -> tl.tensor:
    y = gather(fixed, columns, valid, coordinates, form)
    return (y.to(tl.float32) * scales[None, :]).to(y.dtype)


@triton.jit
def _relaxed(start: tl.tensor, solution: tl.tensor, fixed: Fixed, form: tl.constexpr) -> tl.tensor:
    """Where the row goes, if this kernel stands in for CG."""
    if form.steps:
        solution += (fixed.relaxation - 1) * (solution - start)
        tl.debug_barrier()  # `out` may be `start`
    return solution


@triton.jit
def solve_dual(
    spans: tl.tensor,
    entries: Entries,
    fixed: Fixed,
    solved: Solved,
    form: tl.constexpr,
    TILE: tl.constexpr,
    CHUNK: tl.constexpr,
) -> None:
    row, first, count, _ = load_span(spans, tl.program_id(0))
    lanes = tl.arange(0, TILE)
    valid = lanes < count
    columns, weights, targets = load_terms(entries, fixed, first + lanes, valid, form)

    # W is held as W / unit, whose largest scale is 1, so that it stays within the table's range.
    peaks = tl.full([CHUNK], 1e-30, tl.float32)
    for done in range(0, form.stride, CHUNK):
        peaks = tl.maximum(peaks, _whitening(fixed, solved, row, done + tl.arange(0, CHUNK), form)[1])
    unit = tl.max(peaks, 0)

    kernel = tl.zeros([TILE, TILE], tl.float32)
    for done in range(0, form.stride, CHUNK):
        coordinates = done + tl.arange(0, CHUNK)
        scales = _whitening(fixed, solved, row, coordinates, form)[1] * (1 / unit)
        w = _gather_whitened(fixed, columns, valid, coordinates, scales, form)
        kernel = add_product(w, tl.trans(w), kernel)
    kernel = kernel * unit * unit

    roots, right = weights, targets
    if form.implicit:
        roots = tl.sqrt(weights)
        right = roots * (targets - tl.sum(kernel * targets[None, :], 1))
        kernel = kernel * roots[:, None] * roots[None, :]
    lower, inverses, right, ones = eliminate(
        kernel, tl.full([TILE], 1.0, tl.float32), right, roots, count, form
    )
    if form.biases:
        pivot = load_scalar(solved.bias_penalties, row, 1.0) + tl.sum(ones * inverses * ones, 0)
        bias = tl.sum(ones * inverses * right, 0) / pivot
        moved = _relaxed(tl.load(solved.start_biases + row), bias, fixed, form)
        tl.store(solved.out_biases + row, moved)
        right -= bias * ones
    shares = substitute(lower, inverses, right, count)
    if form.implicit:
        shares = targets + roots * shares

    for done in range(0, form.stride, CHUNK):
        coordinates = done + tl.arange(0, CHUNK)
        inverse_root, scales = _whitening(fixed, solved, row, coordinates, form)
        w = _gather_whitened(fixed, columns, valid, coordinates, scales * (1 / unit), form)
        x = tl.sum(w.to(tl.float32) * shares[:, None], 0) * unit * inverse_root
        x = _relaxed(load_vector(solved.start + row * form.stride, coordinates, 0.0, form), x, fixed, form)
        store_factors(solved, row, coordinates, x, form)
