"""The SGD kernels. For a sample with the user's vector x and bias b, and the item's y and c:

    e = value − b − c − x·y
    x ← keep·(x + rate·e·y)         b ← bias_keep·(b + bias_rate·e)         and likewise y and c

`keep` is 1 / (1 + rate·λ_row / n) for a row of n entries. Taking the penalty implicitly is stable at any
rate, and leaves the objective's minimum as the fixed point. Under `nonnegative`, x and y are then cut at 0.

A step moves the sample's score by about gain·e, where

    gain = the user's rate·(‖y‖² + |e|) + the item's rate·(‖x‖² + |e|) + both bias rates

and overshoots by more than e once that passes 2. Where it passes `gain_limit`, e is scaled by limit / gain.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Protocol

from torch import Tensor

from tritonmf.layout.rows import CompressedRows

# The columns of `Learner.rates`.
RATE, KEEP, BIAS_RATE, BIAS_KEEP = range(4)


@dataclass(frozen=True)
class Learner:
    """The users or the items of a block of samples. Factors and biases change in place."""

    factors: Tensor  # float32 [rows, stride], zero past the rank
    biases: Tensor | None  # float32 [rows]
    rates: Tensor  # float32 [rows, 4]; a bias rate is 0 where there are no biases


@dataclass(frozen=True)
class Epoch:
    """The seed and the number decide the order of the samples."""

    seed: int
    number: int
    gain_limit: float  # may be infinite


class SgdKernels(Protocol):
    """`case.method` is "wavefront", in which no two workers ever share a row, or "hogwild"."""

    stride: int  # the width of a stored row of factors

    def arrange(self, rows: CompressedRows, seed: int) -> Any:
        """Lay a block of entries out once: a frozen dataclass whose tensors can move between devices."""

    def run_epoch(self, samples: Any, users: Learner, items: Learner, epoch: Epoch) -> None:
        """Take one step for each sample of a block."""
