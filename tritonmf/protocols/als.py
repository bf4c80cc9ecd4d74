"""The ALS kernels. For each row, with the other side's vectors y held fixed, they solve

    (diag(base) + λ_row·I + Σ aⱼ·yⱼyⱼᵀ) x = Σ bⱼ·yⱼ          sums over the row's entries

    ratings     base = 0                aⱼ = 1           bⱼ = valueⱼ − the column's bias
    implicit    base = diag(YᵀY)        aⱼ = |cⱼ| − 1    bⱼ = max(cⱼ, 0)      cⱼ the signed confidence

The solver has already turned the basis so that YᵀY is diagonal. A row's bias is one more unknown, with a
column of ones and its own penalty. A row with no entries gets zeros.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Protocol

from torch import Tensor

from tritonmf.layout.rows import CompressedRows
from tritonmf.protocols.backend import Side

MOST_CG_STEPS = 64
SUBSPACE_WIDTH = 64


@dataclass(frozen=True)
class HalfStep:
    """What all the rows of a half-step share."""

    fixed: Side
    base: Tensor  # float32 [stride], at least 0; 1 past the rank, which keeps the padding at zero
    spread: Tensor  # float32 [stride]: the mean of y² over entries, for the preconditioner; 0 past the rank
    confidence: float  # every entry's signed confidence, where implicit rows have no values
    # CG is preconditioned by M = base + λ_row, plus n·spread for n ratings (λ_bias + n for the bias).
    # A step that starts from rᵀM⁻¹r ≤ tolerance²·xᵀMx is the last, so every row takes at least one.
    tolerance: float
    # Under "cg" a row with entries ends at start + relaxation·(solution − start): x, also in the rule above,
    # moves this many times each step. The other methods are only ever given 1.
    relaxation: float = 1.0


@dataclass(frozen=True)
class Unknowns:
    """The rows of one block. `out` may be `start`; every element of it is written, padding included."""

    start: Side  # where CG and subspace steps begin
    out: Side
    penalties: Tensor  # float32 [rows]: λ_row, above zero
    bias_penalties: Tensor | None  # float32 [rows], above zero


class AlsKernels(Protocol):
    """`case.method` is "cg", "exact", or "subspace": one pass of exact solves over blocks of coordinates."""

    stride: int  # the width of a stored row of factors

    def schedule(self, rows: CompressedRows) -> Any:
        """Plan a block's work once: a frozen dataclass whose tensors can move between devices."""

    def stage(self, step: HalfStep) -> Any:
        """Prepare the fixed side once for all the blocks of a half-step: its 16-bit copy, say."""

    def solve_rows(self, schedule: Any, staged: Any, unknowns: Unknowns) -> None:
        """Solve every row of a block."""

    def accumulate_grams(self, schedule: Any, staged: Any, grams: Tensor, right: Tensor) -> None:
        """Add each row's Σ a·yyᵀ to grams [rows, width, width], and its Σ b·y to right [rows, width].

        Both are float32, and width is the rank, plus a last coordinate for the bias if there is one. This
        serves rows whose entries are divided among column blocks or processes.
        """
