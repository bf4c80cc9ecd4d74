"""Alternating least squares: one half-step serves ratings and implicit feedback, users and items."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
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
from tritonmf.scale.placement import Block
from tritonmf.solvers.base import Solver, Task
from tritonmf.solvers.basis import balanced_basis

# See `HalfStep.tolerance`.
CG_TOLERANCE = 0.03

# Ratings with a smaller penalty for each entry than this are fitted more closely, and CG must follow.
USUAL_PENALTY = 0.04

# In standard units. It keeps a row with fewer entries than factors solvable under `regularization=0`.
LEAST_PENALTY = Penalty(constant=1e-6, per_entry=1e-7)


@dataclass
class _Half:
    """One side, and what solving it needs."""

    side: Side
    blocks: Iterable[Block]
    penalties: Tensor
    bias_penalties: Tensor | None
    penalty_gram: np.ndarray | None = None  # Σλ·xxᵀ (Σxxᵀ if λ is uniform), while it is known


class AlsSolver(Solver):
    kernels: AlsKernels

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        rank = task.case.factors
        self.users = self.new_side("user", self.kernels.stride, spread=rank**-0.5)
        self.items = self.new_side("item", self.kernels.stride)
        self._user_half = self._half("user", self.users, task.matrix.by_user)
        self._item_half = self._half("item", self.items, task.matrix.by_item)
        self._item_half.penalty_gram = np.zeros((rank, rank))

    def phases(self, iteration: int, penalty_factor: float = 1.0) -> Mapping[str, Callable[[], None]]:
        return {
            "items": partial(self._half_step, self._item_half, self._user_half, penalty_factor),
            "users": partial(self._half_step, self._user_half, self._item_half, penalty_factor),
        }

    def resolved(self) -> dict[str, Any]:
        return {"solver": self.task.case.method}

    def refresh(self) -> None:
        self._user_half.penalty_gram = self._item_half.penalty_gram = None

    def _half(self, name: str, side: Side, rows: CompressedRows) -> _Half:
        objective = self.task.objective
        counts = rows.lengths().to(side.factors)

        def floored(penalty: Penalty) -> Tensor:
            return penalty.of(counts).maximum(LEAST_PENALTY.of(counts))

        bias_penalties = None if objective.bias_penalty is None else floored(objective.bias_penalty)
        blocks = self.task.placement.blocks(name, rows, self.kernels.schedule)
        return _Half(side, blocks, floored(objective.standard_penalty), bias_penalties)

    def _half_step(self, solved: _Half, fixed: _Half, penalty_factor: float) -> None:
        staged = self.kernels.stage(self._change_basis(solved, fixed, self._tolerance(penalty_factor)))
        for block in solved.blocks:
            rows = slice(block.first, block.last)
            side = solved.side.slice(block.first, block.last)
            biases = None if solved.bias_penalties is None else solved.bias_penalties[rows] * penalty_factor
            unknowns = Unknowns(side, side, solved.penalties[rows] * penalty_factor, biases)
            self.kernels.solve_rows(block.schedule, staged, unknowns)
        solved.penalty_gram = None

    def _tolerance(self, penalty_factor: float) -> float:
        if self.task.case.implicit:
            return CG_TOLERANCE
        profile = self.task.case.profile
        length = 2 * profile.entries / (profile.users + profile.items)
        penalty = penalty_factor * self.task.objective.standard_penalty.of(length) / length
        return CG_TOLERANCE * min(max(penalty / USUAL_PENALTY, 1e-3), 1) ** 0.5

    def _change_basis(self, solved: _Half, fixed: _Half, tolerance: float) -> HalfStep:
        task, rank = self.task, self.task.case.factors
        uniform = not task.objective.penalty.per_entry
        solved_gram, fixed_gram = (
            self._gram(half.side, None if uniform else half.penalties)
            if half.penalty_gram is None
            else half.penalty_gram
            for half in (solved, fixed)
        )
        # Implicit feedback needs YᵀY itself diagonal; ratings only want a preconditioner.
        plain = self._gram(fixed.side, None) if task.case.implicit and not uniform else None
        basis = balanced_basis(solved_gram, fixed_gram, plain)
        if solved_gram.any():
            task.backend.transform(solved.side.factors, self._padded(basis.solved))
        task.backend.transform(fixed.side.factors, self._padded(basis.fixed))
        fixed.penalty_gram = basis.fixed_penalty_gram

        count = len(fixed.penalties)
        penalty = task.objective.standard_penalty
        weight = (
            count if uniform or plain is not None else penalty.of(task.matrix.entry_count / count) * count
        )
        vectors = np.zeros((2, self.kernels.stride), dtype=np.float32)
        vectors[0, rank:] = 1
        vectors[0, :rank] = basis.diagonal if task.case.implicit else 0
        vectors[1, :rank] = basis.diagonal / weight
        base, spread = torch.from_numpy(vectors).to(task.backend.device)
        return HalfStep(fixed.side, base, spread, task.confidence, tolerance)

    def _gram(self, side: Side, weights: Tensor | None) -> np.ndarray:
        rank = self.task.case.factors
        return self.task.backend.gram(side.factors, weights)[:rank, :rank].cpu().numpy()

    def _padded(self, matrix: np.ndarray) -> Tensor:
        padded = np.zeros((self.kernels.stride,) * 2, dtype=np.float32)
        padded[: len(matrix), : len(matrix)] = matrix
        return torch.from_numpy(padded).to(self.task.backend.device)
