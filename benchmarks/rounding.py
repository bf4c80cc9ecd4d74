"""The arithmetic of the GPU's ALS forms, emulated on the CPU, for sets too large for Triton's interpreter."""

from __future__ import annotations

from dataclasses import replace
from typing import Any
from unittest import mock

import torch
from torch import Tensor

from tritonmf.cpu import als
from tritonmf.layout.rows import CompressedRows
from tritonmf.protocols.als import HalfStep, Unknowns
from tritonmf.scale.grams import solve_grams

BATCH_ROWS = 256
CUMF_STEPS = 6


def _to_16_bits(values: Tensor, dimensions: tuple[int, ...]) -> Tensor:
    scale = values.abs().amax(dimensions, keepdim=True).clamp(min=1e-30) / 32768
    return (values / scale).half().float() * scale


class HalfTable(als.Kernels):
    """The default form gathers from a 16-bit copy of the fixed side."""

    def stage(self, step: HalfStep) -> HalfStep:
        return replace(step, fixed=replace(step.fixed, factors=_to_16_bits(step.fixed.factors, (0,))))


class GramsInMemory(als.Kernels):
    """Float32 Grams and batched Cholesky; or under CG, 16-bit Grams and a fixed number of steps."""

    def solve_rows(self, schedule: als.Schedule, staged: HalfStep, unknowns: Unknowns) -> None:
        for first in range(0, schedule.rows.row_count, BATCH_ROWS):
            last = min(first + BATCH_ROWS, schedule.rows.row_count)
            side, biases = unknowns.out.slice(first, last), unknowns.bias_penalties
            batch = Unknowns(
                side, side, unknowns.penalties[first:last], None if biases is None else biases[first:last]
            )
            self._solve(schedule.rows.slice(first, last), staged, batch)

    def _solve(self, rows: CompressedRows, step: HalfStep, unknowns: Unknowns) -> None:
        width = self.case.factors + self.case.biases
        grams, right = torch.zeros(rows.row_count, width, width), torch.zeros(rows.row_count, width)
        self.accumulate_grams(self.schedule(rows), step, grams, right)
        if self.case.method == "cg":
            grams = _to_16_bits(grams, (1, 2))
        solve_grams(grams, right, rows.lengths(), replace(step, tolerance=0), unknowns, self.case, CUMF_STEPS)


FORMS = {
    "float16": (HalfTable, {}),
    "gates": (GramsInMemory, {"solver": "exact"}),
    "cumf": (GramsInMemory, {"solver": "cg"}),
    "bals": (GramsInMemory, {"solver": "exact", "config": {"reorder": "both"}}),
}


def fit(kind: type, data: Any, form: str) -> Any:
    """A model at default settings, fitted with a form's arithmetic."""
    kernels, settings = FORMS[form]
    with mock.patch.object(als, "Kernels", kernels):
        return kind(device="cpu", **settings).fit(data, progress=False)
