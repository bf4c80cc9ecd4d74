"""Exact solves of a batch of Grams in memory, by the library's Cholesky: the form of Gates et al. (2015)."""

from __future__ import annotations

import torch
from torch import Tensor

from tritonmf.kernels.rows.arguments import JITTER, Fixed, Form, Partials, Solved
from tritonmf.layout.classes import COUNT


def sum_groups(partials: Partials, groups: Tensor) -> Partials:
    """One sum for each group of float32 partials. No group is empty."""
    if len(groups) == len(partials.grams):
        return partials
    lengths = groups[:, COUNT].contiguous()
    grams, right = (torch.segment_reduce(part, "sum", lengths=lengths, unsafe=True) for part in partials[:2])
    return Partials(grams, right, None)


def solve_by_cholesky(rows: Tensor, sums: Partials, fixed: Fixed, solved: Solved, form: Form) -> None:
    """Solve `rows` from their whole sums, which are overwritten."""
    rank = form.rank
    penalties = fixed.base[:rank] + solved.penalties[rows, None]
    start = solved.start[rows, :rank]
    if form.biases:
        penalties = torch.cat([penalties, solved.bias_penalties[rows, None]], dim=1)
        start = torch.cat([start, solved.start_biases[rows, None]], dim=1)
    diagonals = sums.grams.diagonal(dim1=1, dim2=2)
    # The rounding noise in a Gram grows with the root of its size.
    diagonals += penalties.maximum(diagonals * (JITTER * max(1.0, rank / 64) ** 0.5))
    lower, failures = torch.linalg.cholesky_ex(sums.grams)
    halfway = torch.linalg.solve_triangular(lower, sums.right[..., None], upper=False)
    x = torch.linalg.solve_triangular(lower.mT, halfway, upper=True)[..., 0]
    # A row that rounding has left indefinite even so keeps its start, which cannot raise the objective.
    x = torch.where(failures[:, None] == 0, start.lerp(x, fixed.relaxation), start)
    solved.out.index_copy_(0, rows, torch.nn.functional.pad(x[:, :rank], (0, form.stride - rank)))
    if form.biases:
        solved.out_biases.index_copy_(0, rows, x[:, rank])
