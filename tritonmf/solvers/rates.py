"""SGD's learning rates and the size of its start, for standardised ratings. None depends on a fit's past."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from tritonmf.solvers.base import Task

# A row's rate has fallen by √2 at this many entries. A bias is one number, and settles on far fewer.
HALFWAY_ENTRIES = 80
BIAS_HALFWAY_ENTRIES = 1.5

# Small vectors grow only as fast as the signal exceeds the penalty, so the first epochs have less of it.
OPENING_PENALTY = 0.25
OPENING_EPOCHS = 2

# A bias's gradient is not damped by a small vector, so under one rate for all rows it takes this share.
BIAS_SHARE = 0.2

# The start's spread, times √rank. It shrinks once rate × a row's steps passes AMPLE_STEPS, and faster where
# a sample pays under USUAL_PENALTY. Only GROWING_EPOCHS count, since `patience` would not wait for more.
START_SPREAD = 0.6
AMPLE_STEPS = 5
USUAL_PENALTY = 0.08
GROWING_EPOCHS = 12


@dataclass(frozen=True)
class RowRates:
    """A rate for each row that falls with the root of its samples, and to zero by the last epoch.

    AdaGrad's sums grow with a row's samples too (Chin, Zhuang, Juan and Lin, PAKDD 2015). The count does as
    well without a sum to update at each step, to contend for, or to store in a checkpoint.
    """

    AUTO: ClassVar[float] = 0.27

    epochs: int

    def of_rows(self, counts: Tensor) -> tuple[Tensor, Tensor]:
        """Each row's share of the rate, for its factors and for its bias."""
        return (counts / HALFWAY_ENTRIES + 1).rsqrt_(), (counts / BIAS_HALFWAY_ENTRIES + 1).rsqrt_()

    def of_epoch(self, epoch: int) -> float:
        return (max(self.epochs - epoch, 1) / self.epochs) ** 1.5 / (1 + epoch / 3) ** 0.5

    def penalty_share(self, epoch: int) -> float:
        span = min(OPENING_EPOCHS, self.epochs / 2)
        return OPENING_PENALTY ** max(1 - epoch / span, 0) if epoch < self.epochs - 1 else 1.0


@dataclass(frozen=True)
class DecayingRate:
    """One rate for all rows, α / (1 + β·t^1.5) in epoch t (Xie, Tan, Fong and Liang, HPDC 2017)."""

    AUTO: ClassVar[float] = 0.15

    decay: float

    def of_rows(self, counts: Tensor) -> tuple[Tensor, Tensor]:
        return torch.ones_like(counts), torch.full_like(counts, BIAS_SHARE)

    def of_epoch(self, epoch: int) -> float:
        return 1 / (1 + self.decay * epoch**1.5)

    def penalty_share(self, epoch: int) -> float:
        return 1.0


RateRule = RowRates | DecayingRate


def start_spread(task: Task, rate: float, epochs: int) -> float:
    """How far factors start from their centre.

    From a small start the strongest directions grow first and noise last, which predicts better if there are
    steps enough. Nonnegative factors grow in no such order.
    """
    profile, objective, epochs = task.case.profile, task.objective, min(epochs, GROWING_EPOCHS)
    length = profile.entries / (profile.users + profile.items)
    shrinking = 1 if task.case.nonnegative else min(max(rate * epochs * length / AMPLE_STEPS, 1), epochs)
    paid = objective.standard_penalty.of(2 * length) / (2 * length) * objective.opening_factor
    lightness = USUAL_PENALTY / min(max(paid, USUAL_PENALTY / 2), USUAL_PENALTY)
    return START_SPREAD / shrinking**lightness / task.case.factors**0.5
