"""Whether a configuration computes the right thing, for any solver.

Each phase of an iteration is run from a trusted state, and compared row by row with a trusted result. How far
two right answers may differ is measured, not declared: the trusted side runs twice, under two orderings and
seeds. That is rounding for ALS and CCD++. SGD's result depends on the order of its samples, so it is held to
the trusted objective there, and row by row on a matrix in which no two entries share a row.
"""

from __future__ import annotations

from dataclasses import replace
from itertools import pairwise

import numpy as np

from tritonmf.autotune.problems import Problem, State, objective_of
from tritonmf.autotune.records import OBJECTIVE_MARGIN, Rejected
from tritonmf.autotune.samples import diagonal, staircase
from tritonmf.autotune.watching import watched
from tritonmf.configs.base import KernelConfig
from tritonmf.configs.case import Case, Hardware
from tritonmf.data.interactions import Interactions
from tritonmf.models.base import Model
from tritonmf.protocols.backend import Backend
from tritonmf.reference.backend import ReferenceBackend

# The relative error that any row may have on a small problem, by what the kernels read.
ROW_ERROR = {"float32": 1e-3, "float16": 1e-2}

# CG stops by its residual, which can be this many times smaller than its error.
CG_SAFETY = 100

# A candidate may be this many times as far from the trusted answer as another trusted answer is.
SPREADS = 5

# Trusted answers this far apart depend on the order of the work. Such work, in any order, must still gain all
# but this share of what the trusted order gains.
ORDER_MATTERS = 0.05
SHORTFALL = 0.25

# Rows are compared by their scores against this many random mixes of the other side.
PROBES = 8


class Yardstick:
    """What each phase should give, according to a trusted problem and configuration."""

    def __init__(
        self, name: str, trusted: Problem, config: KernelConfig, row_error: float, start: State | None = None
    ) -> None:
        self._name, self._tolerance = name, row_error / CG_SAFETY
        solver = trusted.solver(config, watched(trusted.backend, self._tolerance))
        self._states = [start or solver.state()]
        solver.restore(self._states[0])
        opening_loss = objective_of(solver)
        for phase in solver.phases(0):
            solver.restore(self._states[-1])
            solver.phases(0)[phase]()
            self._states.append(solver.state())
        self._loss = objective_of(solver)
        self._scores = [_scores(state) for state in self._states[1:]]
        self._movers = [_movers(*states) for states in pairwise(self._states)]
        reordered = replace(config, reorder="both" if config.reorder == "none" else "none")
        spread = self._worst_row(self._run(trusted, reordered, reseed=1)[0])
        self._allowed_error = max(row_error, SPREADS * spread)
        self.order_matters = spread > ORDER_MATTERS
        shortfall = SHORTFALL * abs(opening_loss - self._loss) if self.order_matters else 0.0
        # From a later state an iteration gains too little to judge by, and a whole fit does that instead.
        self._allowed_loss = np.inf if start else self._loss * (1 + OBJECTIVE_MARGIN) + shortfall

    def measure(self, problem: Problem, config: KernelConfig) -> float:
        """The worst row's relative error. Raises `Rejected` if the configuration is wrong."""
        results, loss = self._run(problem, config)
        error = self._worst_row(results)
        if not error <= self._allowed_error:
            limit = f"{self._allowed_error:.1e} is allowed"
            raise Rejected("wrong", f"a row differs from {self._name} by {error:.1e}, and {limit}")
        still = sum(
            int((moving & (result[name] == start[name]).all(axis=1)).sum())
            for start, result, movers in zip(self._states, results, self._movers, strict=False)
            for name, moving in movers.items()
        )
        if still:
            raise Rejected("wrong", f"{still:,} rows were left as they started, unlike in {self._name}")
        if loss > self._allowed_loss > 0:
            raise Rejected(
                "wrong", f"the objective is {loss / self._loss - 1:.2%} above that of {self._name}"
            )
        return error

    def _run(self, problem: Problem, config: KernelConfig, reseed: int = 0) -> tuple[list[State], float]:
        """The state after each phase, and the loss after the last."""
        solver, results = problem.solver(config, watched(problem.backend, self._tolerance), reseed), []
        for phase, state in zip(solver.phases(0), self._states, strict=False):
            solver.restore(state)
            solver.phases(0)[phase]()
            results.append(solver.state())
        return results, objective_of(solver)

    def _worst_row(self, results: list[State]) -> float:
        errors = []
        for result, trusted in zip(results, self._scores, strict=True):
            for found, expected in zip(_scores(result), trusted, strict=True):
                sizes = np.linalg.norm(expected, axis=1)
                # A row near zero is judged against the usual size of a row.
                scales = np.maximum(sizes, max(np.sqrt(np.mean(sizes**2)), 1e-6))
                errors.append((np.linalg.norm(found - expected, axis=1) / scales).max())
        return float(np.max(errors))


def _movers(start: State, end: State) -> dict[str, np.ndarray]:
    """For each side, the rows that move too far for any right kernel to leave them bit for bit."""
    movers = {}
    for name in ("user_factors", "item_factors"):
        sizes, moves = (np.linalg.norm(table, axis=1) for table in (start[name], end[name] - start[name]))
        movers[name] = (sizes > 0) & (moves > max(0.5 * moves.mean(), 0.01 * sizes.mean()))
    return movers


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
    """A device's kernels against the float64 reference, on matrices small enough for that."""

    def __init__(self, model: Model, case: Case, heuristic: KernelConfig, backend: Backend) -> None:
        def pair(data: Interactions) -> tuple[Yardstick, Problem]:
            trusted = Problem.small(model, case, data, ReferenceBackend(backend.hardware))
            yardstick = Yardstick("the reference", trusted, heuristic, ROW_ERROR[case.precision])
            return yardstick, Problem.small(model, case, data, backend)

        longest = _affordable_lengths(case, backend.hardware)
        self._pairs = [pair(staircase(*longest))]
        if self._pairs[0][0].order_matters:
            self._pairs.append(pair(diagonal(longest[0])))

    def measure(self, config: KernelConfig) -> float:
        """The worst row's error, on the matrix where rows can be compared."""
        return [yardstick.measure(problem, config) for yardstick, problem in self._pairs][-1]


def _affordable_lengths(case: Case, hardware: Hardware) -> tuple[int, int]:
    """The reference solves a dense system for each row, and the interpreter runs one program at a time."""
    if hardware.architecture == "interpreter":
        return 70, 6
    longest = 600 if case.factors <= 128 else 150 if case.factors <= 512 else 20
    return longest, longest // 2
