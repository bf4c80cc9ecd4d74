"""A model's fit of some data on one backend, ready to be run under any configuration."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from tritonmf.autotune.samples import without_values
from tritonmf.configs.base import KernelConfig
from tritonmf.configs.case import Case
from tritonmf.configs.resolve import Choice
from tritonmf.data.interactions import Interactions
from tritonmf.models.base import Model
from tritonmf.models.workload import Workload
from tritonmf.protocols.backend import Backend
from tritonmf.scale.placement import Placement
from tritonmf.solvers.base import Solver

State = dict[str, np.ndarray]

# The length of a trial's fits. SGD's rates fall to zero over it, so that its objective settles.
FIT_ITERATIONS = 4

# Vectors are gathered by pieces that stay in a CPU's cache, or that keep a GPU busy.
GATHERED_ELEMENTS = {"cpu": 1 << 18, "cuda": 1 << 26}

# These keep a small problem well conditioned, with a penalty that differs from row to row.
MILD_PENALTY = {"regularization": 0.05, "regularization_scale": "count"}
MILD_CONFIDENCE = {"alpha": 2.0, "confidence": "log"}


class Problem:
    def __init__(self, model: Model, data: Interactions, backend: Backend) -> None:
        self.model, self.backend = model, backend
        self.workload = Workload.build(model, data, backend)
        self.objective = model._objective(self.workload.statistics)
        self.case = self.workload.case(model)

    @classmethod
    def small(cls, model: Model, case: Case, data: Interactions, backend: Backend) -> Problem:
        """A well-conditioned problem that takes the kernels of a settled case."""
        data = data if case.weighted or not case.implicit else without_values(data)
        mild: dict[str, Any] = MILD_PENALTY | (MILD_CONFIDENCE if model.implicit else {})
        return cls(replace(model, **mild), data, backend).like(case)

    def like(self, case: Case) -> Problem:
        """Take the method and precision that were settled for other data."""
        self.case = replace(case, profile=self.case.profile, weighted=self.case.weighted)
        return self

    def solver(self, config: KernelConfig, backend: Backend | None = None, reseed: int = 0) -> Solver:
        model = replace(self.model, seed=self.model.seed + reseed, iterations=FIT_ITERATIONS)
        choice = Choice(self.case, config, "given", "a trial")
        return self.workload.solver(model, self.objective, choice, backend or self.backend, Placement())


def objective_of(solver: Solver) -> float:
    """The loss in standard units. A fitted model's `loss` sorts the entries on the host, too slow here."""
    task, tables, rows = solver.task, solver.row_tables(), solver.task.matrix.by_user
    x, y, users = tables["user_factors"], tables["item_factors"], rows.row_of_entries()
    # The sum of (x·y)² over all cells. Each entry then replaces its cell's term.
    total = ((x.T @ x).double() * (y.T @ y)).sum() * task.case.implicit
    step = GATHERED_ELEMENTS[x.device.type] // x.shape[1]
    for part in (slice(first, first + step) for first in range(0, rows.entry_count, step)):
        user, item = users[part], rows.columns[part]
        scores = (x.index_select(0, user) * y.index_select(0, item)).sum(dim=1).double()
        if task.case.biases:
            scores += tables["user_biases"][user] + tables["item_biases"][item]
        targets = scores.new_tensor(task.confidence) if rows.values is None else rows.values[part]
        if task.case.implicit:
            total += (targets.abs() * (scores - (targets > 0).double()) ** 2 - scores**2).sum()
        else:
            total += ((targets - scores) ** 2).sum()
    for side, counts in (("user", rows.lengths()), ("item", task.matrix.by_item.lengths())):
        total += (
            task.objective.standard_penalty.of(counts) * (tables[f"{side}_factors"] ** 2).sum(dim=1)
        ).sum()
        if task.objective.bias_penalty is not None:
            total += (task.objective.bias_penalty.of(counts) * tables[f"{side}_biases"] ** 2).sum()
    return float(total)
