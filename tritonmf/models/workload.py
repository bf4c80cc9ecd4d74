"""From data and a model's settings to a solver that is ready to iterate."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from tritonmf.configs.case import Case
from tritonmf.configs.resolve import Choice
from tritonmf.data.events import Events
from tritonmf.data.ids import Ids
from tritonmf.data.interactions import Interactions
from tritonmf.layout.grouping import group, map_values
from tritonmf.layout.reorder import reorder
from tritonmf.layout.rows import Matrix
from tritonmf.models.statistics import Statistics
from tritonmf.objective import Objective
from tritonmf.protocols.backend import Backend
from tritonmf.scale.placement import Placement
from tritonmf.serving.state import Fitted
from tritonmf.solvers.base import Solver, Task

if TYPE_CHECKING:
    from tritonmf.models.base import Model


@dataclass(frozen=True)
class Workload:
    """Data laid out once. Any number of fits can share it, if their models merge repeats alike."""

    users: Ids
    items: Ids
    events: Events
    statistics: Statistics

    @classmethod
    def build(cls, model: Model, data: Interactions, backend: Backend) -> Workload:
        if len(data) == 0:
            raise ValueError("there are no entries to fit")
        values = data.values
        if values is None and not model.implicit:
            raise ValueError(
                f"{type(model).__name__} fits ratings, but the data has no values: "
                "name the column with value=, or use ImplicitALS for clicks"
            )
        if model.implicit and values is not None and values.min() == 1 == values.max():
            values = None
        grouped = group(data, values, model.duplicates, backend)
        return cls(data.user_index, data.item_index, grouped.events, Statistics(grouped.matrix, backend))

    def case(self, model: Model) -> Case:
        """The model's case on this data, not yet settled."""
        least, most = self.statistics.value_range
        return Case(
            model.operation,
            int(model.factors),
            self.statistics.profile,
            model.precision,
            implicit=model.implicit,
            weighted=model.implicit and least < most,
            biases=bool(getattr(model, "biases", False)),
            **model._variant(),
        )

    def solver(
        self,
        model: Model,
        objective: Objective,
        choice: Choice,
        backend: Backend,
        placement: Placement,
        *,
        last_use: bool = False,
    ) -> Solver:
        """A solver at the seed's start. `last_use` saves memory, and spoils this workload for another."""
        matrix, confidence = self._targets(objective, choice.case, last_use)
        matrix, ordering = reorder(matrix, choice.config.reorder, backend)
        task = Task(
            matrix,
            confidence,
            ordering,
            objective,
            choice.case,
            choice.config,
            backend,
            placement,
            int(model.seed),
        )
        return model._solver(task)

    def _targets(self, objective: Objective, case: Case, last_use: bool) -> tuple[Matrix, float]:
        matrix = self.statistics.matrix
        if case.implicit and not case.weighted:
            value = np.array(self.statistics.value_range[:1])
            unweighted = Matrix(replace(matrix.by_user, values=None), replace(matrix.by_item, values=None))
            return unweighted, float(objective.targets(value)[0])

        def targets(values: torch.Tensor) -> torch.Tensor:
            return objective.targets(values, torch)

        # On the CPU the users' values are also the events', which the fitted model keeps.
        by_user = map_values(matrix.by_user, targets, in_place=False)
        return Matrix(by_user, map_values(matrix.by_item, targets, in_place=last_use)), 1.0

    def fitted(self, model: Model, objective: Objective, state: dict[str, np.ndarray]) -> Fitted:
        """The model that a solver's state stands for. The state's arrays become the model's."""
        parts: dict[str, Any] = {}
        for side, ids in (("user", self.users), ("item", self.items)):
            factors = state[f"{side}_factors"]
            biases = state.get(f"{side}_biases", np.zeros(len(ids), np.float32))
            if objective.scale != 1:
                factors *= np.float32(np.sqrt(objective.scale))
                biases *= np.float32(objective.scale)
            if not np.isfinite([factors.min(), factors.max(), biases.min(), biases.max()]).all():
                raise FloatingPointError("the fit diverged: rescale the values, or raise regularization")
            parts |= {f"{side}_factors": factors, f"{side}_biases": biases}
        return Fitted(
            self.users,
            self.items,
            events=self.events,
            objective=objective,
            duplicates=model.duplicates,
            value_range=None if model.implicit else self.statistics.value_range,
            nonnegative=bool(getattr(model, "nonnegative", False)),
            **parts,
        )
