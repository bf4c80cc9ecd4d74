"""The CCD++ kernels. The model is a sum of rank-one terms u·vᵀ, and one term is in hand at a time.

With r the residual of all the other terms, a row's best value is

    u = Σ r·v / (λ_row + Σ v²)          sums over the row's entries

Each orientation keeps its own residuals. The first pass over a term also hands them over from the last one:

    r += u_entering·v_entering − u_leaving·v_leaving

No operation allocates or reports to the host, so a sweep is a fixed list of launches on fixed buffers.
"""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum
from typing import Any, Protocol

from torch import Tensor

from tritonmf.layout.rows import CompressedRows
from tritonmf.protocols.backend import Side

# The columns of `Term.handover`.
LEAVING, ENTERING = range(2)

# A term that the penalty shrinks away becomes zero below this, before its products turn subnormal and slow.
NEGLIGIBLE = 1e-15

# `solve_term` reports one gain for each group of this many rows.
GAIN_ROWS = 1024


class Visit(Enum):
    """What a pass does besides its sums."""

    FIRST = "first"  # it hands over, and the fixed side's current values are still its entering ones
    SECOND = "second"  # it hands over
    AGAIN = "again"  # it leaves the residuals alone


@dataclass(frozen=True)
class Term:
    """One side of the term in hand."""

    handover: Tensor  # float32 [rows, 2]: the last term's final values, and this term's as it was taken up
    current: Tensor  # float32 [rows]

    def slice(self, first: int, last: int) -> Term:
        return Term(self.handover[first:last], self.current[first:last])


class CcdKernels(Protocol):
    """`active` is a bool tensor of one element, on the device. While it is False, a call does nothing."""

    stride: int  # the width of a stored row of factors

    def schedule(self, rows: CompressedRows) -> Any:
        """Plan a block's work once: a frozen dataclass whose tensors can move between devices.

        Its field `residuals` [entries] starts unset, and is the only one that carries anything between calls.
        """

    def subtract_scores(self, schedule: Any, solved: Side, fixed: Side) -> None:
        """r −= biases + x·y for each entry. `solved` holds the block's rows."""

    def sum_term(
        self, schedule: Any, solved: Term, fixed: Term, visit: Visit, sums: Tensor, active: Tensor
    ) -> None:
        """Write each of the block's rows' Σ r·v and Σ v² to sums, float32 [rows, 2]."""

    def solve_term(
        self, sums: Tensor, penalties: Tensor, least: float, current: Tensor, gains: Tensor, active: Tensor
    ) -> None:
        """Move each row's `current` to its best value from `least` up.

        `gains`, float32 [⌈rows / GAIN_ROWS⌉], gets Σ (λ_row + Σ v²)·change², the objective's least fall.
        """
