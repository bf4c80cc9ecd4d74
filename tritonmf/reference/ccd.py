"""The operations of `protocols/ccd.py`, on all entries at once."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from tritonmf.configs.base import KernelConfig
from tritonmf.configs.case import Case, Hardware
from tritonmf.layout.rows import CompressedRows
from tritonmf.protocols.backend import Side
from tritonmf.protocols.ccd import ENTERING, GAIN_ROWS, LEAVING, NEGLIGIBLE, Term, Visit
from tritonmf.reference.backend import as_float64


@dataclass(frozen=True)
class Schedule:
    rows: CompressedRows
    residuals: Tensor  # float64

    def pairs(self) -> tuple[np.ndarray, np.ndarray]:
        """Each entry's row and column."""
        return self.rows.row_of_entries().cpu().numpy(), self.rows.columns.cpu().numpy()


class Kernels:
    """It takes tables of any stride, on any device."""

    def __init__(
        self, case: Case, config: KernelConfig | None = None, hardware: Hardware | None = None
    ) -> None:
        self.stride = case.factors

    def schedule(self, rows: CompressedRows) -> Schedule:
        return Schedule(rows, torch.empty(rows.entry_count, dtype=torch.float64))

    def subtract_scores(self, schedule: Schedule, solved: Side, fixed: Side) -> None:
        rows, columns = schedule.pairs()
        scores = np.einsum("ef,ef->e", as_float64(solved.factors)[rows], as_float64(fixed.factors)[columns])
        if solved.biases is not None and fixed.biases is not None:
            scores += as_float64(solved.biases)[rows] + as_float64(fixed.biases)[columns]
        schedule.residuals.numpy()[:] -= scores

    def sum_term(
        self, schedule: Schedule, solved: Term, fixed: Term, visit: Visit, sums: Tensor, active: Tensor
    ) -> None:
        if not active:
            return
        (rows, columns), residuals = schedule.pairs(), schedule.residuals.numpy()
        if visit is not Visit.AGAIN:
            products = as_float64(solved.handover)[rows] * as_float64(fixed.handover)[columns]
            residuals += products[:, ENTERING] - products[:, LEAVING]
        v = as_float64(fixed.current)[columns]
        totals = [np.bincount(rows, weights, len(sums)) for weights in (residuals * v, v * v)]
        sums.copy_(torch.from_numpy(np.column_stack(totals)))

    def solve_term(
        self, sums: Tensor, penalties: Tensor, least: float, current: Tensor, gains: Tensor, active: Tensor
    ) -> None:
        if not active:
            return
        products, squares = as_float64(sums).T
        curvatures = squares + as_float64(penalties)
        best = np.maximum(products / curvatures, least)
        best[np.abs(best) < NEGLIGIBLE] = 0
        falls = curvatures * (best - as_float64(current)) ** 2
        gains.copy_(torch.from_numpy(np.add.reduceat(falls, np.arange(0, len(falls), GAIN_ROWS))))
        current.copy_(torch.from_numpy(best))
