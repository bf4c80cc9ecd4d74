"""From data and a model's settings to a solver that is ready to iterate."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from tritonmf.configs.case import Case, DataProfile
from tritonmf.configs.resolve import Choice
from tritonmf.cpu.threads import run_chunks
from tritonmf.data.columns import chunks
from tritonmf.data.events import Events
from tritonmf.data.ids import Ids
from tritonmf.data.interactions import Interactions
from tritonmf.layout.reorder import reorder
from tritonmf.layout.rows import CompressedRows, Matrix
from tritonmf.models.statistics import GPU_PIECE, Statistics
from tritonmf.objective import Objective
from tritonmf.protocols.backend import Backend
from tritonmf.scale.placement import Placement
from tritonmf.serving.state import Fitted
from tritonmf.solvers.base import Solver, Task

if TYPE_CHECKING:
    from tritonmf.models.base import Model

# Targets and results are made in pieces of this many numbers, which bounds their temporaries.
PIECE = 1 << 19


@dataclass(frozen=True)
class Workload:
    """Data laid out once. Any number of fits can share it, if their models merge repeats alike."""

    users: Ids
    items: Ids
    events: Events
    statistics: Statistics

    @classmethod
    def build(
        cls, model: Model, data: Interactions, backend: Backend, placement: Placement | None = None
    ) -> Workload:
        """Without a placement, all the entries go to the backend's device."""
        _require_entries(model, data)
        placement, values = placement or Placement(), data.values
        if (
            model.implicit
            and values is not None
            and all((values[part] == 1).all() for part in chunks(len(values)))
        ):
            values = None
        grouped, backend = placement.lay_out(data, values, model.duplicates, backend)
        statistics = Statistics(grouped.matrix, grouped.whole, backend, placement)
        return cls(data.user_index, data.item_index, grouped.events, statistics)

    def case(self, model: Model) -> Case:
        """The model's case on this data, not yet settled."""
        least, most = self.statistics.value_range
        return _case(model, self.statistics.profile, weighted=model.implicit and least < most)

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
        # A confidence may be refused in one process's entries alone.
        matrix, confidence = placement.peers.together(lambda: self._targets(objective, choice.case, last_use))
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

        def targets(rows: CompressedRows, in_place: bool) -> CompressedRows:
            assert rows.values is not None
            placement = self.statistics.placement
            mapped = rows.values if in_place else placement.empty_like(rows.values)
            for span in placement.pieces(len(mapped), PIECE if mapped.is_cpu else GPU_PIECE):
                mapped[span] = objective.targets(rows.values[span], torch)
            return replace(rows, values=mapped)

        # On the CPU the users' values are also the events', which the fitted model keeps.
        return Matrix(targets(matrix.by_user, in_place=False), targets(matrix.by_item, last_use)), 1.0

    def fitted(self, model: Model, objective: Objective, state: dict[str, np.ndarray]) -> Fitted:
        """The model that a solver's state stands for. The state's arrays become the model's."""
        parts: dict[str, Any] = {}
        for side, ids in (("user", self.users), ("item", self.items)):
            factors = state[f"{side}_factors"]
            biases = state.get(f"{side}_biases", np.zeros(len(ids), np.float32))
            for run in self.statistics.placement.runs(len(ids)):
                _to_units(factors[run], np.sqrt(objective.scale))
                _to_units(biases[run], objective.scale)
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


def _to_units(array: np.ndarray, unit: float) -> None:
    pieces = np.array_split(array, -(-array.size // PIECE))

    def is_finite(number: int) -> bool:
        if unit != 1:
            pieces[number] *= np.float32(unit)
        return bool(np.isfinite(pieces[number]).all())

    if not all(run_chunks(is_finite, len(pieces))):
        raise FloatingPointError("the fit diverged: rescale the values, or raise regularization")


def expected_case(model: Model, data: Interactions) -> Case:
    """The model's case, as far as it is known before the entries are grouped."""
    _require_entries(model, data)
    users, items = data.shape
    profile = DataProfile(users, items, len(data), min(items, len(data)), min(users, len(data)))
    return _case(model, profile, weighted=False)


def _case(model: Model, profile: DataProfile, weighted: bool) -> Case:
    return Case(
        model.operation,
        int(model.factors),
        profile,
        model.precision,
        implicit=model.implicit,
        weighted=weighted,
        biases=bool(getattr(model, "biases", False)),
        **model._variant(),
    )


def _require_entries(model: Model, data: Interactions) -> None:
    if len(data) == 0:
        raise ValueError("there are no entries to fit")
    if data.values is None and not model.implicit:
        raise ValueError(
            f"{type(model).__name__} fits ratings, but the data has no values: "
            "name the column with value=, or use ImplicitALS for clicks"
        )
