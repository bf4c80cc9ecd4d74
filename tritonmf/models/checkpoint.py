"""A fit's state between two iterations, stored so that the same fit can carry on from it."""

from __future__ import annotations

import hashlib
import json
import os
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from tritonmf.files import AnyPath, read_arrays, write_arrays
from tritonmf.models.plan import Record

if TYPE_CHECKING:
    from tritonmf.models.base import Model
    from tritonmf.models.validation import Validation
    from tritonmf.models.workload import Workload
    from tritonmf.solvers.base import Solver

# These say where a fit runs and not what it computes, so a fit may resume under others.
PLACING_SETTINGS = ("device", "config", "memory_limit")


@dataclass
class Standing:
    """How far a fit has come. The best iteration is kept only under `patience`."""

    history: list[Record] = field(default_factory=list)
    best_iteration: int = 0
    best_state: dict[str, np.ndarray] | None = None


class Checkpoint:
    def __init__(
        self,
        path: AnyPath,
        model: Model,
        workload: Workload,
        validation: Validation | None,
        patience: int | None,
    ) -> None:
        self.path = path
        settings = {name: value for name, value in model.get_params().items() if name not in PLACING_SETTINGS}
        events = workload.events
        ids = *workload.users.to_arrays().values(), *workload.items.to_arrays().values()
        identity = settings | {
            "model": model.name,
            "data": _digest(*ids, events.offsets, events.items, events.values, events.times),
            "patience": patience,
        }
        if validation is not None:
            held_out = validation.data
            identity["validation"] = _digest(held_out.user_codes, held_out.item_codes, held_out.values)
            identity["metric"] = validation.metric
        self._identity = json.loads(json.dumps(identity, default=np.generic.item))

    def resume(self, solver: Solver) -> Standing:
        """Put the solver where the stored fit was. Without a file, write one, to find a bad path at once."""
        if not os.path.exists(self.path):
            self.write(solver, Standing())
            return Standing()
        header, arrays = read_arrays(self.path, "checkpoint")
        stored = header["identity"]
        changed = [name for name in stored | self._identity if stored.get(name) != self._identity.get(name)]
        if changed:
            raise ValueError(
                f"the checkpoint {self.path} belongs to a fit with other {', '.join(changed)}: "
                "remove it, or name another file"
            )
        if header["history"]:
            solver.restore(arrays)
        best = {name[5:]: array.copy() for name, array in arrays.items() if name.startswith("best_")}
        return Standing(
            [Record(record) for record in header["history"]], header["best_iteration"], best or None
        )

    def write(self, solver: Solver, standing: Standing) -> None:
        header = {
            "identity": self._identity,
            "history": standing.history,
            "best_iteration": standing.best_iteration,
        }
        arrays = solver.state() if standing.history else {}
        arrays |= {f"best_{name}": array for name, array in (standing.best_state or {}).items()}
        write_arrays(self.path, "checkpoint", header, arrays)


def _digest(*arrays: np.ndarray | None) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(b"none" if array is None else np.ascontiguousarray(array).data)
    return digest.hexdigest()
