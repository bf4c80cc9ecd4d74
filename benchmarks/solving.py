"""A model's solver on any backend, outside the fit loop: for emulations, the compiler and tests."""

from __future__ import annotations

from dataclasses import dataclass

from tritonmf.configs.resolve import choose_config
from tritonmf.data.interactions import Interactions
from tritonmf.devices import scoring_backend
from tritonmf.models.base import Model
from tritonmf.models.workload import Workload
from tritonmf.protocols.backend import Backend
from tritonmf.scale.placement import Placement
from tritonmf.serving.evaluation import evaluate
from tritonmf.solvers.base import Solver


@dataclass(frozen=True)
class Solving:
    model: Model
    workload: Workload
    solver: Solver

    @classmethod
    def start(cls, model: Model, data: Interactions, backend: Backend) -> Solving:
        workload = Workload.build(model, data, backend)
        choice = choose_config(model.config or "heuristic", workload.case(model), backend.hardware)
        objective = model._objective(workload.statistics)
        return cls(model, workload, workload.solver(model, objective, choice, backend, Placement()))

    def finish(self) -> Solving:
        """Run all of the model's iterations."""
        objective, iterations = self.solver.task.objective, self.model.iterations
        for iteration in range(iterations):
            self.solver.iterate(iteration, objective.penalty_factor(iteration, iterations))
        return self

    def rmse(self, test: Interactions) -> float:
        fitted = self.workload.fitted(self.model, self.solver.task.objective, self.solver.state())
        return float(evaluate(fitted, scoring_backend("cpu"), test, 1, "skip")["rmse"])
