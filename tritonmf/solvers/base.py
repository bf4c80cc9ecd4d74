"""What every solver is given, and the state that they all expose to the fit loop."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tritonmf.configs.base import KernelConfig
from tritonmf.configs.case import Case
from tritonmf.layout.crossing import as_tensor
from tritonmf.layout.reorder import Ordering, positions
from tritonmf.layout.rows import Matrix
from tritonmf.objective import Objective
from tritonmf.protocols.backend import Backend, Side
from tritonmf.scale.placement import Placement

# Random starts are drawn from this many vectors, or twice the rank: the host then draws little, whatever
# the number of rows, and every device gets the same start.
START_POOL = 4096


@dataclass(frozen=True)
class Task:
    """One fit, as a solver sees it: reordered, and in standard units.

    The matrix may be one process's shard, and on the host: kernels get it only through the placement.
    """

    matrix: Matrix  # values are `objective.targets`; None where implicit entries all have `confidence`
    confidence: float
    ordering: Ordering
    objective: Objective
    case: Case
    config: KernelConfig
    backend: Backend
    placement: Placement
    seed: int


class Solver(ABC):
    """A subclass's constructor builds its layouts and leaves `users` and `items` at the seed's start."""

    users: Side
    items: Side

    def __init__(self, task: Task) -> None:
        self.task = task
        self.kernels = task.backend.kernels(task.case, task.config)

    @abstractmethod
    def phases(self, iteration: int, penalty_factor: float = 1.0) -> Mapping[str, Callable[[], None]]:
        """The named steps of one iteration (from 0), in order, with all penalties times a factor."""

    def iterate(self, iteration: int, penalty_factor: float = 1.0) -> None:
        for phase in self.phases(iteration, penalty_factor).values():
            phase()

    def conclude(self, iteration: int, penalty_factor: float = 1.0) -> None:
        """An iteration whose state may become the model."""
        self.iterate(iteration, penalty_factor)

    def settle(self, iteration: int) -> bool:
        """Make a model of the state that `iterate` left, for a fit that is cut short. True if it changed."""
        return False

    def resolved(self) -> dict[str, Any]:
        """For the plan: what this solver's own "auto" settings became."""
        return {}

    def row_tables(self) -> dict[str, Tensor]:
        """Views of all that a resumed fit needs. Each has a row for each "user_…" or "item_…" of its name."""
        tables = {}
        for name, side in (("user", self.users), ("item", self.items)):
            tables[f"{name}_factors"] = side.factors[:, : self.task.case.factors]
            if side.biases is not None:
                tables[f"{name}_biases"] = side.biases
        return tables

    def refresh(self) -> None:  # noqa: B027
        """Rebuild whatever is derived from `row_tables`, which have just been overwritten."""

    def state(self, last_use: bool = False) -> dict[str, np.ndarray]:
        """Copies of `row_tables` on the host, in the data's own order; at the `last_use`, maybe no copies."""
        state = {}
        for name, table in self.row_tables().items():
            order = self._order(name)
            table = table if order is None else table[positions(order).to(table.device)]
            state[name] = self.task.placement.collected(name.partition("_")[0], table, last_use)
        return state

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        """Take up a `state`, which may come from another device or reordering."""
        for name, table in self.row_tables().items():
            order = self._order(name)
            rows = self.task.placement.held(name.partition("_")[0]) if order is None else order.cpu().numpy()
            held = as_tensor(np.ascontiguousarray(state[name][rows]), torch.device("cpu"))
            for run in self.task.placement.runs(len(table)):
                table[run] = held[run]
        self.refresh()

    def new_side(self, name: str, stride: int, spread: float = 0.0, centre: float = 0.0) -> Side:
        """Zero biases and the seed's start for "user" or "item": factors uniform in centre ± spread.

        A row with no entries starts at zero.
        """
        task, rank = self.task, self.task.case.factors
        rows = task.matrix.by_user if name == "user" else task.matrix.by_item
        count = task.case.profile.users if name == "user" else task.case.profile.items
        factors = task.placement.zeros(name, task.backend, rows.row_count, stride)
        device = factors.device
        if spread:
            random = np.random.default_rng([task.seed, name == "item"])
            size = min(count, max(START_POOL, 2 * rank))
            pool = np.zeros((size + 1, stride), dtype=np.float32)
            pool[:size, :rank] = random.random((size, rank), dtype=np.float32) * (2 * spread) + (
                centre - spread
            )
            picks = torch.from_numpy(random.permutation(count)[task.placement.held(name)] % size).to(device)
            if (order := self._order(name)) is not None:
                picks = picks[order.to(device)]
            picks.masked_fill_(task.placement.counts(name, rows).to(device) == 0, size)
            vectors = torch.from_numpy(pool).to(device)
            for run in task.placement.runs(len(factors)):
                torch.index_select(vectors, 0, picks[run], out=factors[run])
        biases = task.placement.zeros(name, task.backend, rows.row_count) if task.case.biases else None
        return Side(factors, biases)

    def _order(self, name: str) -> Tensor | None:
        return self.task.ordering.users if name.startswith("user") else self.task.ordering.items
