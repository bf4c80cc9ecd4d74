"""A model's fit of some data on one backend, ready to be run under any configuration."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tritonmf.autotune.samples import staircase
from tritonmf.configs.base import KernelConfig
from tritonmf.configs.case import Case
from tritonmf.configs.resolve import Choice
from tritonmf.data.interactions import Interactions
from tritonmf.devices import scoring_backend
from tritonmf.models.base import Model
from tritonmf.models.workload import Workload
from tritonmf.protocols.backend import Backend
from tritonmf.scale.placement import Placement
from tritonmf.serving.loss import loss
from tritonmf.serving.scorer import Scorer
from tritonmf.solvers.base import Solver

State = dict[str, np.ndarray]

# For each entry of a row. It keeps the small problem well conditioned, and differs from row to row.
SMALL_PENALTY = 0.05


class Problem:
    def __init__(self, model: Model, data: Interactions, backend: Backend) -> None:
        self.model, self.data, self.backend = model, data, backend
        self.workload = Workload.build(model, data, backend)
        self.objective = model._objective(self.workload.statistics)
        self.case = self.workload.case(model)

    @classmethod
    def small(cls, model: Model, case: Case, longest: tuple[int, int], backend: Backend) -> Problem:
        """A staircase that takes the kernels of a settled case."""
        data = staircase(*longest, valued=case.weighted or not case.implicit)
        model = replace(model, regularization=SMALL_PENALTY, regularization_scale="count")
        return cls(model, data, backend).like(case)

    def like(self, case: Case) -> Problem:
        """Take the method and precision that were settled for other data."""
        self.case = replace(case, profile=self.case.profile, weighted=self.case.weighted)
        return self

    def solver(self, config: KernelConfig, reseed: int = 0) -> Solver:
        model = replace(self.model, seed=self.model.seed + reseed)
        choice = Choice(self.case, config, "given", "a trial")
        return self.workload.solver(model, self.objective, choice, self.backend, Placement())

    def loss(self, state: State) -> float:
        copied = {name: table.copy() for name, table in state.items()}
        fitted = self.workload.fitted(self.model, self.objective, copied)
        device = self.backend.device
        return loss(Scorer(fitted, scoring_backend(str(device))), self.data)
