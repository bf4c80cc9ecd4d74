"""The row problem of `protocols/als.py`, one row at a time."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from tritonmf.configs.base import KernelConfig
from tritonmf.configs.case import Case, Hardware
from tritonmf.layout.rows import CompressedRows
from tritonmf.protocols.als import SUBSPACE_WIDTH, HalfStep, Unknowns
from tritonmf.protocols.backend import Side
from tritonmf.reference.backend import as_float64


class Kernels:
    """Solves exactly where a backend would use CG. It takes tables of any stride, on any device."""

    def __init__(
        self, case: Case, config: KernelConfig | None = None, hardware: Hardware | None = None
    ) -> None:
        self.case = case
        self.stride = case.factors

    def schedule(self, rows: CompressedRows) -> CompressedRows:
        return rows

    def stage(self, step: HalfStep) -> HalfStep:
        return step

    def solve_rows(self, schedule: CompressedRows, staged: HalfStep, unknowns: Unknowns) -> None:
        rank = self.case.factors
        solutions = self._vectors(unknowns.start, unknowns.start.biases)
        diagonals = as_float64(staged.base)[:rank] + as_float64(unknowns.penalties)[:, None]
        if unknowns.bias_penalties is not None:
            diagonals = np.column_stack([diagonals, as_float64(unknowns.bias_penalties)])
        for row, (gram, right) in enumerate(self._sums(schedule, staged)):
            system = gram + np.diag(diagonals[row])
            filled = schedule.offsets[row + 1] > schedule.offsets[row]
            if self.case.method == "subspace" and filled:
                _sweep_blocks(system, right, solutions[row], rank)
            else:
                solution = np.linalg.solve(system, right)
                if filled and staged.relaxation != 1:
                    solution += (staged.relaxation - 1) * (solution - solutions[row])
                solutions[row] = solution
        unknowns.out.factors.zero_()[:, :rank] = torch.from_numpy(solutions[:, :rank])
        if unknowns.out.biases is not None:
            unknowns.out.biases.copy_(torch.from_numpy(solutions[:, rank]))

    def accumulate_grams(
        self, schedule: CompressedRows, staged: HalfStep, grams: Tensor, right: Tensor
    ) -> None:
        for row, (gram, total) in enumerate(self._sums(schedule, staged)):
            grams[row] += torch.from_numpy(gram).to(grams)
            right[row] += torch.from_numpy(total).to(right)

    def _vectors(self, side: Side, last: Tensor | None) -> np.ndarray:
        factors = as_float64(side.factors[:, : self.case.factors])
        return factors if last is None else np.column_stack([factors, as_float64(last)])

    def _sums(self, rows: CompressedRows, step: HalfStep) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Each row's Σ a·yyᵀ and Σ b·y."""
        biases = step.fixed.biases
        table = self._vectors(step.fixed, None if biases is None else torch.ones_like(biases))
        offsets, columns = rows.offsets.tolist(), rows.columns.cpu().numpy()
        values = np.full(len(columns), step.confidence) if rows.values is None else as_float64(rows.values)
        if self.case.implicit:
            a, b = np.abs(values) - 1, np.maximum(values, 0)
        else:
            a, b = np.ones_like(values), values - (0 if biases is None else as_float64(biases)[columns])
        for entries in map(slice, offsets, offsets[1:]):
            y = table[columns[entries]]
            yield y.T @ (a[entries, None] * y), y.T @ b[entries]


def _sweep_blocks(system: np.ndarray, right: np.ndarray, x: np.ndarray, rank: int) -> None:
    """Solve for one block of coordinates after another. The bias, if any, goes with the last block."""
    for first in range(0, rank, SUBSPACE_WIDTH):
        block = slice(first, first + SUBSPACE_WIDTH if first + SUBSPACE_WIDTH < rank else None)
        x[block] += np.linalg.solve(system[block, block], right[block] - system[block] @ x)
