"""What the ALS kernels are given, in named tuples. Inside a kernel, their tensors are pointers."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor

from tritonmf.kernels.tables import halved
from tritonmf.layout.rows import CompressedRows
from tritonmf.protocols.als import HalfStep, Unknowns

# Each coordinate of the staged table peaks at TABLE_PEAK, and each row's √a at ROOT_PEAK. Their product
# stays under float16's 65,504, and either keeps all its digits down to a millionth of its peak.
TABLE_PEAK = 128.0
ROOT_PEAK = 256.0

# An exact solve raises each penalty to this share of its Gram's diagonal. Below it, float32's noise in the
# Gram would leave pivots of either sign.
JITTER = 2.0**-19


class Form(NamedTuple):
    """The variant of the row problem, known at compile time."""

    rank: int
    stride: int  # of a stored row: a multiple of 8, so that gathers are of 16 bytes
    width: int  # the power of two, from 16, that holds the rank
    implicit: bool
    weighted: bool
    biases: bool
    steps: int  # the most CG steps; 0 solves exactly
    tensor_memory: bool  # whether the GPU keeps products there, as Blackwell does
    carry: bool  # see `configs.triton_als.Config`


class Entries(NamedTuple):
    """A block's entries."""

    columns: Any  # int32 [entries]
    data: Any  # the values (a name that Triton's tuples reserve): float32 [entries], or None
    root_units: Any  # float32 [rows]: √a = a scaled root × its row's unit. None unless weighted


class Fixed(NamedTuple):
    """The staged side of a half-step. See `protocols.als.HalfStep`."""

    table: Any  # float16 or float32 [columns, stride]
    units: Any  # float32 [stride]: y = table × units
    biases: Any  # float32 [columns], or None
    base: Any
    spread: Any
    confidence: float
    tolerance: float
    relaxation: float

    @classmethod
    def of(cls, step: HalfStep, precision: str) -> Fixed:
        table = step.fixed.factors
        table, units = (
            halved(table, TABLE_PEAK) if precision == "float16" else (table, torch.ones_like(step.base))
        )
        scalars = float(step.confidence), float(step.tolerance), float(step.relaxation)
        return cls(table, units, step.fixed.biases, step.base, step.spread, *scalars)


class Solved(NamedTuple):
    """The rows being solved. See `protocols.als.Unknowns`."""

    start: Any
    start_biases: Any
    out: Any
    out_biases: Any
    penalties: Any
    bias_penalties: Any

    @classmethod
    def of(cls, unknowns: Unknowns) -> Solved:
        start, out = unknowns.start, unknowns.out
        return cls(
            start.factors, start.biases, out.factors, out.biases, unknowns.penalties, unknowns.bias_penalties
        )


class Partials(NamedTuple):
    """Partial sums of rows, in the values' own units. `size` is the rank, plus a last place for a bias."""

    grams: Any  # [count, size, size]: Σ a·yyᵀ, in float32, or in float16 and divided by `scales`
    right: Any  # float32 [count, size]: Σ b·y
    scales: Any  # float32 [count]; None unless the Grams are float16

    @classmethod
    def empty(cls, count: int, form: Form, device: torch.device, half: bool = False) -> Partials:
        size = form.rank + form.biases
        grams = torch.empty(count, size, size, dtype=torch.float16 if half else torch.float32, device=device)
        right = torch.empty(count, size, dtype=torch.float32, device=device)
        return cls(grams, right, right.new_empty(count) if half else None)

    def mirror(self, rank: int, block: int) -> None:
        """Fill each Gram's squares above the diagonal from those below it."""
        for top in range(block, rank, block):
            rows = slice(top, min(top + block, rank))
            self.grams[:, :top, rows] = self.grams[:, rows, :top].mT


def root_units(rows: CompressedRows) -> Tensor:
    """For each row of confidences, what brings its largest √a to ROOT_PEAK."""
    assert rows.values is not None
    if not rows.entry_count:
        return rows.values.new_ones(rows.row_count)
    peaks = torch.segment_reduce(rows.values.abs(), "max", offsets=rows.offsets, initial=1.0)
    return (peaks - 1).clamp_min(1e-12).sqrt() / ROOT_PEAK
