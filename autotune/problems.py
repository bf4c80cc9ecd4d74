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
from tritonmf.devices import scoring_backend
from tritonmf.models.base import Model
from tritonmf.models.workload import Workload
from tritonmf.protocols.backend import Backend
from tritonmf.scale.placement import Placement
from tritonmf.serving.loss import loss
from tritonmf.serving.scorer import Scorer
from tritonmf.solvers.base import Solver

State = dict[str, np.ndarray]

# The length of a trial's fits. SGD's rates fall to zero over it, so that its objective settles.
FIT_ITERATIONS = 4

# These keep a small problem well conditioned, with a penalty that differs from row to row.
MILD_PENALTY = {"regularization": 0.05, "regularization_scale": "count"}
MILD_CONFIDENCE = {"alpha": 2.0, "confidence": "log"}


class Problem:
    def __init__(self, model: Model, data: Interactions, backend: Backend) -> None:
        self.model, self.data, self.backend = model, data, backend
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

    def loss(self, state: State) -> float:
        copied = {name: table.copy() for name, table in state.items()}
        fitted = self.workload.fitted(self.model, self.objective, copied)
        device = self.backend.device
        return loss(Scorer(fitted, scoring_backend(str(device))), self.data)
