"""Stochastic gradient descent on ratings. A row of n entries pays 1/n of its penalty with each sample."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from tritonmf.layout.rows import CompressedRows
from tritonmf.objective import Penalty
from tritonmf.protocols.backend import Side
from tritonmf.protocols.sgd import BIAS_KEEP, BIAS_RATE, KEEP, RATE, Epoch, Learner, SgdKernels
from tritonmf.solvers.base import Solver, Task
from tritonmf.solvers.rates import RateRule, start_spread
from tritonmf.solvers.values import carried_mean, over_values

# The loss steepens with a mean that the factors carry; past this many deviations the rate falls in step.
STEEP_MEAN = 4

# Under an automatic rate no step may overshoot its sample by more than the error it began with.
GAIN_LIMIT = 2.0

# A fit has diverged once a bias or a squared factor is this many times the largest rating.
DIVERGED = 100


class DivergenceError(FloatingPointError, ValueError):
    """The learning rate that was given is too large for the data."""


@dataclass(frozen=True)
class _Half:
    """One side, and what its rates are made from."""

    side: Side
    empty: Tensor  # the rows with no entries, which no sample visits
    shares: Tensor  # [2, rows]: each row's share of the rate, for its factors and its bias
    penalties: Tensor  # [2, rows]: the penalty that one sample pays, likewise
    rates: Tensor  # as `Learner.rates`

    def tables(self, rate: float, penalty_factor: float) -> list[Tensor | None]:
        """The fields of an epoch's `Learner`."""
        rates = self.shares * rate
        keeps = (rates * self.penalties).mul_(penalty_factor).add_(1).reciprocal_()
        self.rates[:, RATE], self.rates[:, BIAS_RATE] = rates
        self.rates[:, KEEP], self.rates[:, BIAS_KEEP] = keeps
        return [self.side.factors, self.side.biases, self.rates]


class SgdSolver(Solver):
    """`learning_rate` is None for "auto"."""

    kernels: SgdKernels

    def __init__(self, task: Task, rule: RateRule, learning_rate: float | None, epochs: int) -> None:
        super().__init__(task)
        self._rule, self._automatic = rule, learning_rate is None
        mean = carried_mean(task)
        self._rate = rule.AUTO / max(abs(mean) / STEEP_MEAN, 1) if learning_rate is None else learning_rate

        spread, centre = start_spread(task, self._rate, epochs), math.sqrt(abs(mean) / task.case.factors)
        if task.case.nonnegative:
            centre = spread if mean <= 0 else max(centre, spread)
        self.users = self.new_side("user", self.kernels.stride, spread, centre)
        opposed = mean < 0 and not task.case.nonnegative
        self.items = self.new_side("item", self.kernels.stride, spread, -centre if opposed else centre)
        self._users = self._half("user", self.users, task.matrix.by_user)
        self._items = self._half("item", self.items, task.matrix.by_item)
        self._grid = task.placement.sample_grid(
            task.matrix.by_user, partial(self.kernels.arrange, seed=task.seed)
        )
        self.refresh()

    def phases(self, iteration: int, penalty_factor: float = 1.0) -> Mapping[str, Callable[[], None]]:
        return {"epoch": partial(self._epoch, iteration, penalty_factor)}

    def resolved(self) -> dict[str, Any]:
        return {"schedule": self.task.case.method, "learning_rate": self._rate}

    def refresh(self) -> None:
        for half in (self._users, self._items):
            for table in (half.side.factors, half.side.biases):
                if table is not None:
                    table.index_fill_(0, half.empty, 0)
        if not self._automatic:
            largest = over_values(self.task, lambda values: torch.stack(values.aminmax()).abs().max())
            self._largest_sane = DIVERGED * max(1 + largest, self._size())

    def _half(self, name: str, side: Side, rows: CompressedRows) -> _Half:
        objective, placement = self.task.objective, self.task.placement
        counts = placement.counts(name, rows).to(side.factors)
        empty, counts = (counts == 0).nonzero()[:, 0], counts.clamp(min=1)
        shares = torch.stack(self._rule.of_rows(counts))
        shares[1] *= objective.biases
        penalties = objective.standard_penalty, objective.bias_penalty or Penalty()
        paid = torch.stack([penalty.of(counts) / counts for penalty in penalties])
        return _Half(side, empty, shares, paid, placement.zeros(name, self.task.backend, len(counts), 4))

    def _epoch(self, number: int, penalty_factor: float) -> None:
        rate = self._rate * self._rule.of_epoch(number)
        penalty_factor *= self._rule.penalty_share(number)
        tables = [half.tables(rate, penalty_factor) for half in (self._users, self._items)]
        epoch = Epoch(self.task.seed, number, GAIN_LIMIT if self._automatic else math.inf)
        for samples, users, items in self._grid.visit(number, *tables):
            self.kernels.run_epoch(samples, Learner(*users), Learner(*items), epoch)
        if not self._automatic and not self._size() <= self._largest_sane:
            raise DivergenceError(
                f"SGD diverged in epoch {number + 1} with learning_rate={self._rate:g}: "
                'lower it, or use learning_rate="auto"'
            )

    def _size(self) -> float:
        """The largest |bias| or factor², summed over processes. It is NaN if any is."""
        sizes = [
            torch.stack(table.aminmax()).double().abs().pow(power).to(self.task.backend.device)
            for side in (self.users, self.items)
            for table, power in ((side.factors, 2), (side.biases, 1))
            if table is not None and len(table)
        ]
        return float(self.task.placement.total(torch.cat(sizes).max()))
