"""Solving the row problem of `protocols/als.py` from summed Grams, by the method that the kernels use.

With G = Σ a·yyᵀ [rows, width, width] and r = Σ b·y [rows, width], each row solves (diag(base + λ) + G)·x = r.
A bias is the last coordinate.
"""

from __future__ import annotations

import torch
from torch import Tensor

from tritonmf.configs.case import Case
from tritonmf.protocols.als import MOST_CG_STEPS, SUBSPACE_WIDTH, HalfStep, Unknowns

# Under a tiny penalty, rounding can leave a system indefinite. Its diagonal then grows by these shares.
DIAGONAL_RAISES = (1e-6, 1e-5, 1e-4, 1e-3, 1e-2)


def solve_grams(
    grams: Tensor, right: Tensor, counts: Tensor, step: HalfStep, unknowns: Unknowns, case: Case
) -> None:
    """Solve rows of `counts` entries each. The Grams are overwritten."""
    rank, start, out = case.factors, unknowns.start, unknowns.out
    x, diagonal = start.factors[:, :rank].clone(), step.base[:rank] + unknowns.penalties[:, None]
    spread = step.spread[:rank]
    if start.biases is not None and unknowns.bias_penalties is not None:
        x = torch.column_stack([x, start.biases])
        diagonal = torch.column_stack([diagonal, unknowns.bias_penalties])
        spread = torch.cat([spread, spread.new_ones(1)])
    grams.diagonal(dim1=1, dim2=2).add_(diagonal)
    x.masked_fill_(counts[:, None] == 0, 0)

    if case.method == "cg":
        scaling = diagonal if case.implicit else diagonal + counts[:, None] * spread
        _conjugate_gradients(grams, right, x, scaling, step)
    elif case.method == "subspace":
        for first in range(0, rank, SUBSPACE_WIDTH):
            block = slice(first, first + SUBSPACE_WIDTH if first + SUBSPACE_WIDTH < rank else None)
            x[:, block] += _cholesky(grams[:, block, block], right[:, block] - _times(grams[:, block], x))
    else:
        x = _cholesky(grams, right)

    out.factors.zero_()[:, :rank] = x[:, :rank]
    if out.biases is not None:
        out.biases.copy_(x[:, rank])


def _times(matrices: Tensor, vectors: Tensor) -> Tensor:
    return torch.bmm(matrices, vectors[:, :, None])[:, :, 0]


def _conjugate_gradients(systems: Tensor, right: Tensor, x: Tensor, scaling: Tensor, step: HalfStep) -> None:
    """Improve x in place. Each row stops by the rule of `HalfStep.tolerance`, and then takes steps of 0."""
    residual = right - _times(systems, x)
    direction = residual / scaling
    error = (residual * direction).sum(1)
    going = error > 0
    for _ in range(MOST_CG_STEPS):
        final = error <= step.tolerance**2 * (x * x * scaling).sum(1)
        product = _times(systems, direction)
        curvature = (direction * product).sum(1)
        going &= curvature > 0
        length = torch.where(going, error / curvature, 0)[:, None]
        x.addcmul_(length, direction, value=step.relaxation)
        residual.addcmul_(length, product, value=-1)
        scaled = residual / scaling
        previous, error = error, (residual * scaled).sum(1)
        going &= ~final & (error > 0)
        if not going.any():
            return
        direction = scaled.addcmul_(torch.where(going, error / previous, 0)[:, None], direction)


def _cholesky(systems: Tensor, right: Tensor) -> Tensor:
    lower, failed = torch.linalg.cholesky_ex(systems)
    for share in DIAGONAL_RAISES:
        if not failed.any():
            break
        systems.diagonal(dim1=1, dim2=2).mul_(1 + share * (failed[:, None] != 0))
        torch.linalg.cholesky_ex(systems, out=(lower, failed))
    return torch.cholesky_solve(right[:, :, None], lower)[:, :, 0]
