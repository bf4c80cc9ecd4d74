"""Alternating least squares: one half-step serves ratings and implicit feedback, users and items."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tritonmf.layout.rows import CompressedRows
from tritonmf.objective import Penalty
from tritonmf.protocols.als import AlsKernels, HalfStep, Unknowns
from tritonmf.protocols.backend import Side
from tritonmf.scale.placement import RowSolver
from tritonmf.solvers.base import Solver, Task
from tritonmf.solvers.basis import balanced_basis
from tritonmf.solvers.values import carried_mean

# See `HalfStep.tolerance`.
CG_TOLERANCE = 0.03

# Ratings with a smaller penalty for each entry than this are fitted more closely, and CG must follow.
USUAL_PENALTY = 0.04

# Between a fit's first and last iterations, CG moves each row this many times its step. Any factor under 2
# still lowers the objective. From 1.5 to 1.6, 7 iterations ended below 15 plain ones on Gowalla and Last.fm.
IMPLICIT_RELAXATION = 1.6

# At 1.6, ratings save one more iteration in six, but the defaults' held-out error on Jester rises.
RATING_RELAXATION = 1.3

# Under CG, balancing may leave the penalty this share above its least. Only the first few changes need eigh.
BALANCE_SLACK = 1e-4

# CG on ratings wants the basis only as a preconditioner, which ages slowly and costs the square of the rank.
# So after the opening iterations it is kept for one iteration for each so many factors. Keeping it for six
# moved the objective by under 0.1%, either way, on MovieLens and Jester.
FACTORS_PER_BALANCE = 64
SETTLED_ITERATION = 2

# In standard units. It keeps a row with fewer entries than factors solvable under `regularization=0`.
LEAST_PENALTY = Penalty(constant=1e-6, per_entry=1e-7)


@dataclass
class _Half:
    """One side, and what solving it needs."""

    name: str
    side: Side
    count: int  # of rows, over all processes
    solve: RowSolver
    penalties: Tensor
    bias_penalties: Tensor | None
    penalty_gram: np.ndarray | None = None  # Σλ·xxᵀ (Σxxᵀ if λ is uniform), while it is known


@dataclass(frozen=True)
class _Pace:
    """What changes from one iteration to the next."""

    penalty_factor: float
    tolerance: float
    relaxation: float


class AlsSolver(Solver):
    kernels: AlsKernels

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        rank = task.case.factors
        # Factors that carry the mean start on one side of zero, or loosely connected rows settle on both.
        carried = 0.0 if task.case.implicit else abs(carried_mean(task))
        spread, centre = (rank * (1 + carried) ** 2) ** -0.5, (carried / rank) ** 0.5
        self.users = self.new_side("user", self.kernels.stride, spread, centre)
        self.items = self.new_side("item", self.kernels.stride)
        self._user_half = self._half("user", self.users, task.matrix.by_user)
        self._item_half = self._half("item", self.items, task.matrix.by_item)
        self._item_half.penalty_gram = np.zeros((rank, rank))
        self._by_cg = task.case.method == "cg"
        self._balance_period = -(-rank // FACTORS_PER_BALANCE) if self._by_cg else 1
        self._kept_diagonal: np.ndarray | None = None  # both sides', from when ratings were last balanced

    def phases(self, iteration: int, penalty_factor: float = 1.0) -> Mapping[str, Callable[[], None]]:
        relaxation = IMPLICIT_RELAXATION if self.task.case.implicit else RATING_RELAXATION
        return self._phases(iteration, penalty_factor, relaxation if self._by_cg and iteration else 1.0)

    def conclude(self, iteration: int, penalty_factor: float = 1.0) -> None:
        for phase in self._phases(iteration, penalty_factor, 1.0).values():
            phase()

    def settle(self, iteration: int) -> bool:
        """Solve the users once more, neither past their step nor under a fit's opening penalties."""
        self._phases(iteration, 1.0, 1.0)["users"]()
        return True

    def resolved(self) -> dict[str, Any]:
        return {"solver": self.task.case.method}

    def state(self, last_use: bool = False) -> dict[str, np.ndarray]:
        kept = {} if self._kept_diagonal is None else {"diagonal": self._kept_diagonal.copy()}
        return super().state(last_use) | kept

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        super().restore(state)
        self._kept_diagonal = np.array(state["diagonal"]) if "diagonal" in state else None

    def refresh(self) -> None:
        self._user_half.penalty_gram = self._item_half.penalty_gram = self._kept_diagonal = None

    def _half(self, name: str, side: Side, rows: CompressedRows) -> _Half:
        task, objective = self.task, self.task.objective
        counts = task.placement.counts(name, rows).to(side.factors)

        def floored(penalty: Penalty) -> Tensor:
            return task.placement.hold(
                name, task.backend, penalty.of(counts).maximum(LEAST_PENALTY.of(counts))
            )

        bias_penalties = None if objective.bias_penalty is None else floored(objective.bias_penalty)
        count = task.case.profile.users if name == "user" else task.case.profile.items
        solve = task.placement.row_solver(name, rows, self.kernels, task.case)
        return _Half(name, side, count, solve, floored(objective.standard_penalty), bias_penalties)

    def _phases(
        self, iteration: int, penalty_factor: float, relaxation: float
    ) -> dict[str, Callable[[], None]]:
        pace = _Pace(penalty_factor, self._tolerance(iteration, penalty_factor), relaxation)
        rebalance = penalty_factor != 1 or (iteration - SETTLED_ITERATION) % self._balance_period == 0
        return {
            "items": partial(self._half_step, self._item_half, self._user_half, pace, rebalance),
            "users": partial(self._half_step, self._user_half, self._item_half, pace, False),
        }

    def _half_step(self, solved: _Half, fixed: _Half, pace: _Pace, rebalance: bool) -> None:
        diagonal = self._kept_diagonal
        if diagonal is None or rebalance:
            diagonal = self._change_basis(solved, fixed)
        step = self._step(fixed, diagonal, pace)
        biases = None if solved.bias_penalties is None else solved.bias_penalties * pace.penalty_factor
        solved.solve(step, Unknowns(solved.side, solved.side, solved.penalties * pace.penalty_factor, biases))
        solved.penalty_gram = None

    def _tolerance(self, iteration: int, penalty_factor: float) -> float:
        if self.task.case.implicit:
            # Rows start ever nearer their solution. A fixed tolerance ends 0.03% above the exact objective.
            return CG_TOLERANCE * min(max(3 / (1 + iteration), 0.1), 1)
        profile = self.task.case.profile
        length = 2 * profile.entries / (profile.users + profile.items)
        penalty = penalty_factor * self.task.objective.standard_penalty.of(length) / length
        return CG_TOLERANCE * min(max(penalty / USUAL_PENALTY, 1e-3), 1) ** 0.5

    def _change_basis(self, solved: _Half, fixed: _Half) -> np.ndarray:
        """Returns the diagonal of the fixed side's Gram."""
        task = self.task
        uniform = not task.objective.penalty.per_entry
        solved_gram, fixed_gram = (
            self._gram(half, None if uniform else half.penalties)
            if half.penalty_gram is None
            else half.penalty_gram
            for half in (solved, fixed)
        )
        if self._by_cg and not task.case.implicit and not solved_gram.any():
            fixed.penalty_gram = fixed_gram
            return fixed_gram.diagonal()  # A random start has no better basis to precondition in.
        # Implicit feedback needs YᵀY itself diagonal.
        plain = self._gram(fixed, None) if task.case.implicit and not uniform else None
        slack = BALANCE_SLACK * self._by_cg
        basis = task.placement.peers.agree(partial(balanced_basis, solved_gram, fixed_gram, plain, slack))
        if solved_gram.any():
            self._transform(solved, basis.solved)
            if not task.case.implicit:
                self._kept_diagonal = basis.diagonal.astype(np.float32)
        self._transform(fixed, basis.fixed)
        fixed.penalty_gram = basis.fixed_penalty_gram
        return basis.diagonal

    def _step(self, fixed: _Half, diagonal: np.ndarray, pace: _Pace) -> HalfStep:
        task, rank, penalty = self.task, self.task.case.factors, self.task.objective.standard_penalty
        weight = fixed.count
        if penalty.per_entry and not task.case.implicit:
            weight *= penalty.of(task.case.profile.entries / fixed.count)
        vectors = np.zeros((2, self.kernels.stride), dtype=np.float32)
        vectors[0, rank:] = 1
        vectors[0, :rank] = diagonal if task.case.implicit else 0
        vectors[1, :rank] = diagonal / weight
        # A blocking copy would keep this half-step's launches waiting for the last one's end.
        base, spread = torch.from_numpy(vectors).to(task.backend.device, non_blocking=True)
        return HalfStep(fixed.side, base, spread, task.confidence, pace.tolerance, pace.relaxation)

    def _gram(self, half: _Half, weights: Tensor | None) -> np.ndarray:
        task, rank = self.task, self.task.case.factors
        gram = task.placement.gram(half.name, task.backend, half.side.factors, weights)
        return gram[:rank, :rank].cpu().numpy()

    def _transform(self, half: _Half, matrix: np.ndarray) -> None:
        task, padded = self.task, np.zeros((self.kernels.stride,) * 2, dtype=np.float32)
        padded[: len(matrix), : len(matrix)] = matrix
        change = torch.from_numpy(padded).to(task.backend.device, non_blocking=True)
        task.placement.transform(half.name, task.backend, half.side.factors, change)
