"""Whether a configuration computes the right thing, for any solver.

One iteration from a common start is compared row by row with a trusted one. How far two right answers may
differ is measured, not declared: the trusted side runs twice, under two orderings and seeds. That is rounding
for ALS and CCD++, and much more for SGD, whose result depends on the order of its samples.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from tritonmf.autotune.problems import Problem, State
from tritonmf.autotune.records import OBJECTIVE_MARGIN, Rejected
from tritonmf.configs.base import KernelConfig
from tritonmf.configs.case import Case, Hardware
from tritonmf.models.base import Model
from tritonmf.protocols.als import HalfStep, Unknowns
from tritonmf.protocols.backend import Backend, Side
from tritonmf.reference.backend import ReferenceBackend
from tritonmf.solvers.base import Solver

# The relative error that any row may have on the small problem, by what the kernels read.
ROW_ERROR = {"float32": 1e-3, "float16": 1e-2}

# A candidate may be this many times as far from the trusted answer as another trusted answer is.
SPREADS = 4

# Rows are compared by their scores against this many random mixes of the other side.
PROBES = 8


class _WatchedRows:
    """Row solvers that write to NaN-filled outputs, and whose CG can be made to converge."""

    def __init__(self, kernels: Any, backend: Backend, tolerance: float) -> None:
        self._kernels, self._backend, self._tolerance = kernels, backend, tolerance

    def __getattr__(self, name: str) -> Any:
        return getattr(self._kernels, name)

    def stage(self, step: HalfStep) -> Any:
        return self._kernels.stage(replace(step, tolerance=min(step.tolerance, self._tolerance)))

    def solve_rows(self, schedule: Any, staged: Any, unknowns: Unknowns) -> None:
        factors, biases = unknowns.out.factors, unknowns.out.biases
        blank = self._backend.zeros(*factors.shape).fill_(math.nan)
        out = Side(blank, None if biases is None else torch.full_like(biases, math.nan))
        self._kernels.solve_rows(schedule, staged, replace(unknowns, out=out))
        written = out.factors.isfinite().all(dim=1)
        factors.copy_(out.factors)
        if biases is not None and out.biases is not None:
            written &= out.biases.isfinite()
            biases.copy_(out.biases)
        if missing := len(written) - int(written.sum()):
            raise Rejected("wrong", f"{missing:,} rows were left unwritten or are not finite")


@contextmanager
def _watched(solver: Solver, tolerance: float) -> Iterator[None]:
    """Kernels that update in place have no output to fill: `Yardstick` looks for rows that stood still."""
    kernels = solver.kernels
    if hasattr(kernels, "solve_rows"):
        solver.kernels = _WatchedRows(kernels, solver.task.backend, tolerance)
    try:
        yield
    finally:
        solver.kernels = kernels


class Yardstick:
    """What an iteration should give, according to a trusted problem and configuration."""

    def __init__(
        self, name: str, trusted: Problem, config: KernelConfig, row_error: float, start: State | None = None
    ) -> None:
        self._name, self._trusted, self._row_error = name, trusted, row_error
        solver = trusted.solver(config)
        self._start = start or solver.state()
        self._expected = self._iterate(solver)
        self._scores = _scores(self._expected)
        self._loss = trusted.loss(self._expected)
        reordered = replace(config, reorder="both" if config.reorder == "none" else "none")
        second = self._iterate(trusted.solver(reordered, reseed=1))
        self._allowed_error = max(row_error, SPREADS * self._worst_row(second))
        spread = abs(trusted.loss(second) / self._loss - 1) if self._loss else 0.0
        self._allowed_loss = self._loss * (1 + OBJECTIVE_MARGIN + SPREADS * spread)

    def measure(self, solver: Solver) -> float:
        """The worst row's relative error. Raises `Rejected` if the solver is wrong."""
        state = self._iterate(solver)
        error = self._worst_row(state)
        if not error <= self._allowed_error:
            limit = f"{self._allowed_error:.1e} is allowed"
            raise Rejected("wrong", f"a row differs from {self._name} by {error:.1e}, and {limit}")
        if still := sum(self._stood_still(state, name) for name in ("user_factors", "item_factors")):
            raise Rejected("wrong", f"{still:,} rows were left as they started, unlike in {self._name}")
        if (loss := self._trusted.loss(state)) > self._allowed_loss > 0:
            raise Rejected(
                "wrong", f"the objective is {loss / self._loss - 1:.2%} above that of {self._name}"
            )
        return error

    def _iterate(self, solver: Solver) -> State:
        solver.restore(self._start)
        with _watched(solver, self._row_error / 20):
            solver.iterate(0)
        return solver.state()

    def _worst_row(self, state: State) -> float:
        errors = []
        for found, expected in zip(_scores(state), self._scores, strict=True):
            sizes = np.linalg.norm(expected, axis=1)
            # A row near zero is judged against the usual size of a row.
            scales = np.maximum(sizes, max(np.sqrt(np.mean(sizes**2)), 1e-6))
            errors.append((np.linalg.norm(found - expected, axis=1) / scales).max())
        return float(np.max(errors))

    def _stood_still(self, state: State, name: str) -> int:
        start = self._start[name]
        moves = np.linalg.norm(self._expected[name] - start, axis=1)
        return int(((state[name] == start).all(axis=1) & (moves > 0.1 * moves.mean())).sum())


def _scores(state: State) -> list[np.ndarray]:
    """For each side, a few numbers a row that do not depend on the factors' basis; and its biases."""
    random, tables = np.random.default_rng(0), []
    for side, other in (("user", "item"), ("item", "user")):
        fixed = state[f"{other}_factors"]
        mixes = random.standard_normal((len(fixed), PROBES), np.float32) / np.float32(np.sqrt(len(fixed)))
        tables.append(state[f"{side}_factors"] @ (fixed.T @ mixes))
        if f"{side}_biases" in state:
            tables.append(state[f"{side}_biases"][:, None])
    return tables


class ReferenceCheck:
    """A device's kernels against the float64 reference, on a matrix small enough for that."""

    def __init__(self, model: Model, case: Case, heuristic: KernelConfig, backend: Backend) -> None:
        longest = _affordable_lengths(case, backend.hardware)
        trusted = Problem.small(model, case, longest, ReferenceBackend(backend.hardware))
        self._yardstick = Yardstick("the reference", trusted, heuristic, ROW_ERROR[case.precision])
        self._problem = Problem.small(model, case, longest, backend)

    def measure(self, config: KernelConfig) -> float:
        return self._yardstick.measure(self._problem.solver(config))


def _affordable_lengths(case: Case, hardware: Hardware) -> tuple[int, int]:
    """The reference solves a dense system for each row, and the interpreter takes 0.1 s over one."""
    if hardware.architecture == "interpreter":
        return 140, 10
    longest = 600 if case.factors <= 128 else 150 if case.factors <= 512 else 20
    return longest, longest // 2
