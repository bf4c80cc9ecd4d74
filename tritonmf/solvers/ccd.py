"""CCD++ (Yu, Hsieh, Si and Dhillon, ICDM 2012): coordinate descent, one rank-one term at a time.

The biases are two more terms, each with one side held at ones.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from tritonmf.layout.rows import CompressedRows
from tritonmf.objective import Penalty
from tritonmf.protocols.backend import Side
from tritonmf.protocols.ccd import ENTERING, GAIN_ROWS, LEAVING, CcdKernels, Term, Visit
from tritonmf.scale.placement import Block
from tritonmf.solvers.als import LEAST_PENALTY
from tritonmf.solvers.base import Solver, Task
from tritonmf.solvers.values import carried_mean

# A term gets another round while its last one gained this share of the sweep's best round.
WORTHWHILE = 0.1


@dataclass(frozen=True)
class _Half:
    """One side, its orientation of the entries, and its buffers."""

    name: str
    side: Side
    rows: CompressedRows
    blocks: Iterable[Block]
    counts: Tensor
    penalties: Tensor  # of the terms in hand: the biases, or the factors
    term: Term
    sums: Tensor
    gains: Tensor


class CcdSolver(Solver):
    kernels: CcdKernels

    def __init__(self, task: Task, inner_iterations: int) -> None:
        super().__init__(task)
        self._inner_iterations = inner_iterations
        spread = task.case.factors**-0.5
        self.users = self.new_side("user", self.kernels.stride, spread, spread * task.case.nonnegative)
        self.items = self.new_side("item", self.kernels.stride)
        if mean := carried_mean(task):
            # From random signs, rows that few entries connect would settle on opposite sides of zero.
            self.users.factors[:, 0] = math.sqrt(abs(mean))
        user_groups, item_groups = (math.ceil(count / GAIN_ROWS) for count in task.matrix.shape)
        self._gains = torch.zeros(user_groups + item_groups, device=task.backend.device)
        self._users = self._half("user", self.users, task.matrix.by_user, self._gains[:user_groups])
        self._items = self._half("item", self.items, task.matrix.by_item, self._gains[user_groups:])
        self._one = self._gains.new_ones(())
        self._gain, self._best_gain, self._bar = self._gains.new_zeros(3)
        self._always, self._paying = self._one.bool(), self._one.bool()

    def phases(self, iteration: int, penalty_factor: float = 1.0) -> Mapping[str, Callable[[], None]]:
        return {"sweep": partial(self._sweep, penalty_factor)}

    def _half(self, name: str, side: Side, rows: CompressedRows, gains: Tensor) -> _Half:
        placement, count = self.task.placement, rows.row_count
        blocks = placement.blocks(name, rows, self.kernels.schedule, written=("residuals",))
        counts = placement.counts(name, rows).to(gains)
        term = Term(gains.new_zeros(count, 2), gains.new_zeros(count))
        return _Half(
            name, side, rows, blocks, counts, torch.empty_like(counts), term, gains.new_zeros(count, 2), gains
        )

    def _sweep(self, penalty_factor: float) -> None:
        objective, users, items = self.task.objective, self._users, self._items

        def penalise(penalty: Penalty) -> None:
            for half in (users, items):
                floored = penalty.of(half.counts).maximum(LEAST_PENALTY.of(half.counts))
                torch.mul(floored, penalty_factor, out=half.penalties)

        # Starting each sweep from true residuals ends all drift, and makes the factors a fit's whole state.
        self._set_residuals()
        if objective.bias_penalty is not None:
            penalise(objective.bias_penalty)
            self._fit_biases(items, users)
            self._fit_biases(users, items)
        penalise(objective.standard_penalty)
        self._best_gain.zero_()
        # The solver does not keep this: they would hold each other, and the device's memory, until a collection.
        rounds = (
            self.task.backend.repeatable(self._rounds) if self.task.placement.in_one_piece else self._rounds
        )
        for index in range(self.task.case.factors):
            for half in (users, items):
                _take_up(half.term, half.side.factors[:, index])
            rounds()
            for half in (users, items):
                half.side.factors[:, index] = half.term.current

    def _set_residuals(self) -> None:
        users, items, far = self._users, self._items, self.task.placement.far
        for solved, fixed in ((users, items), (items, users)):
            for block in solved.blocks:
                block.schedule.residuals.copy_(solved.rows.slice(block.first, block.last).values)
                if not far:
                    some = solved.side.slice(block.first, block.last)
                    self.kernels.subtract_scores(block.schedule, some, fixed.side)
            solved.term.current.zero_()
        if far:  # The device has room for one term at a time.
            for term in zip(
                users.side.factors.T[: self.task.case.factors], items.side.factors.T, strict=False
            ):
                self._subtract_term(*term)
            if users.side.biases is not None and items.side.biases is not None:
                self._subtract_term(users.side.biases, self._one)
                self._subtract_term(self._one, items.side.biases)

    def _subtract_term(self, user_values: Tensor, item_values: Tensor) -> None:
        """Hand over from that term to one of zeros."""
        for half, values in ((self._users, user_values), (self._items, item_values)):
            half.term.current.copy_(values)
            _take_up(half.term, self._one.new_zeros(()))
        self._sum(self._users, self._items, Visit.SECOND, self._always)
        self._sum(self._items, self._users, Visit.SECOND, self._always)

    def _fit_biases(self, solved: _Half, fixed: _Half) -> None:
        assert solved.side.biases is not None
        _take_up(solved.term, solved.side.biases)
        _take_up(fixed.term, self._one)
        self._sum(fixed, solved, Visit.FIRST, self._always)  # only for its handover
        self._update(solved, fixed, Visit.FIRST, -math.inf, self._always)
        solved.side.biases.copy_(solved.term.current)

    def _rounds(self) -> None:
        """Fit the term in hand."""
        users, items, least = self._users, self._items, 0.0 if self.task.case.nonnegative else -math.inf
        placement = self.task.placement
        self._update(items, users, Visit.FIRST, least, self._always)
        self._update(users, items, Visit.SECOND, least, self._always)
        for _ in range(self._inner_iterations - 1):
            # The verdict stays on the device. A skipped round changes no gain, so it stands.
            gain = placement.total(torch.sum(self._gains, 0, out=self._gain))
            torch.maximum(self._best_gain, gain, out=self._best_gain)
            torch.gt(gain, torch.mul(self._best_gain, WORTHWHILE, out=self._bar), out=self._paying)
            if not (placement.in_one_piece or self._paying):
                break  # It would still move blocks and share sums.
            self._update(items, users, Visit.AGAIN, least, self._paying)
            self._update(users, items, Visit.AGAIN, least, self._paying)

    def _update(self, solved: _Half, fixed: _Half, visit: Visit, least: float, active: Tensor) -> None:
        self._sum(solved, fixed, visit, active)
        self.task.placement.share(solved.name, solved.sums)
        self.kernels.solve_term(
            solved.sums, solved.penalties, least, solved.term.current, solved.gains, active
        )

    def _sum(self, solved: _Half, fixed: _Half, visit: Visit, active: Tensor) -> None:
        for block in solved.blocks:
            term, sums = solved.term.slice(block.first, block.last), solved.sums[block.first : block.last]
            self.kernels.sum_term(block.schedule, term, fixed.term, visit, sums, active)


def _take_up(term: Term, values: Tensor) -> None:
    term.handover[:, LEAVING] = term.current
    term.current.copy_(values)
    term.handover[:, ENTERING] = term.current
