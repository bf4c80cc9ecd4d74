"""A fit's state between two iterations, stored so that the same fit can carry on from it."""

from __future__ import annotations

import hashlib
import json
import math
import os
import warnings
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from tritonmf.data.ids import Ids
from tritonmf.files import AnyPath, read_arrays, write_arrays
from tritonmf.models.plan import Record

if TYPE_CHECKING:
    from tritonmf.models.base import Model
    from tritonmf.models.validation import Validation
    from tritonmf.models.workload import Workload
    from tritonmf.objective import Objective
    from tritonmf.solvers.base import Solver

# These say where a fit runs and not what it computes, so a fit may resume under others.
PLACING_SETTINGS = ("device", "config", "memory_limit")

# Devices derive the "auto" values with their own rounding, which is far below this share.
DERIVED_SLACK = 1e-2


@dataclass
class Standing:
    """How far a fit has come. The best iteration is kept only under `patience`."""

    history: list[Record] = field(default_factory=list)
    best_iteration: int = 0
    best_state: dict[str, np.ndarray] | None = None


class Checkpoint:
    """Only the leading process touches the file, which does not depend on how many there are."""

    def __init__(
        self,
        path: AnyPath,
        model: Model,
        workload: Workload,
        objective: Objective,
        validation: Validation | None,
        patience: int | None,
    ) -> None:
        self.path = path
        settings = {name: value for name, value in model.get_params().items() if name not in PLACING_SETTINGS}
        events = workload.events
        ids = id_arrays(workload.users, workload.items)
        identity = settings | {
            "model": model.name,
            "data": digest(*ids, events.offsets, events.items, events.values, events.times),
            "patience": patience,
        }
        if validation is not None:
            identity["validation"] = validation_digest(validation)
            identity["metric"] = validation.metric
        self._identity = json.loads(json.dumps(identity, default=np.generic.item))
        self._settings = settings.keys() | {"patience", "metric"}
        automatic = "auto" in (settings["regularization"], settings.get("alpha"))
        self._derived = _numbers(objective) if automatic else []

    def resume(self, solver: Solver) -> Standing:
        """Put the solver where the stored fit was. Without a file, write one, to find a bad path at once."""
        placement = solver.task.placement
        arrays: dict[str, np.ndarray] = {}
        header = placement.peers.agree(partial(self._read, arrays))
        if header is None:
            self.write(solver, Standing())
            return Standing()
        arrays = placement.from_leader(arrays)
        if header["history"]:
            solver.restore(arrays)
        if not self._derives_alike(header.get("derived", [])):
            if header["history"] and placement.peers.rank == 0:
                warnings.warn(
                    f'the checkpoint {self.path} is from a release with other rules for "auto": '
                    "the fit starts from its factors, and takes all of its iterations again.",
                    stacklevel=5,
                )
            return Standing()
        best = {name[5:]: array for name, array in arrays.items() if name.startswith("best_")}
        return Standing(
            [Record(record) for record in header["history"]], header["best_iteration"], best or None
        )

    def write(self, solver: Solver, standing: Standing) -> None:
        header = {
            "identity": self._identity,
            "derived": self._derived,
            "history": standing.history,
            "best_iteration": standing.best_iteration,
        }
        arrays = solver.state() if standing.history else {}
        arrays |= {f"best_{name}": array for name, array in (standing.best_state or {}).items()}
        solver.task.placement.peers.agree(partial(write_arrays, self.path, "checkpoint", header, arrays))

    def _read(self, arrays: dict[str, np.ndarray]) -> dict[str, Any] | None:
        """The header, if there is a file. Its arrays are added to `arrays`."""
        if not os.path.exists(self.path):
            return None
        header, found = read_arrays(self.path, "checkpoint")
        stored = header["identity"]
        changed = [name for name in stored | self._identity if stored.get(name) != self._identity.get(name)]
        if changed:
            advice = "remove it, or name another file"
            if self._settings.issuperset(changed):
                wanted = ", ".join(f"{name}={stored.get(name)!r}" for name in changed)
                advice = f"to resume it, pass {wanted}. To start afresh, {advice}"
            raise ValueError(
                f"the checkpoint {self.path} belongs to a fit with other {', '.join(changed)}: {advice}"
            )
        arrays.update(found)
        return header

    def _derives_alike(self, stored: list[float]) -> bool:
        """Whether the stored iterations minimised this fit's objective, which equal settings do not prove."""
        close = partial(math.isclose, rel_tol=DERIVED_SLACK)
        return len(stored) == len(self._derived) and all(map(close, stored, self._derived))


def _numbers(objective: Objective) -> list[float]:
    """Those that "auto" decides."""
    bias = 0.0 if objective.bias_penalty is None else objective.bias_penalty.of(1)
    alpha = 0.0 if objective.confidence is None else objective.confidence.alpha
    return [objective.penalty.constant, objective.penalty.per_entry, bias, alpha]


def id_arrays(users: Ids, items: Ids) -> list[np.ndarray]:
    return [*users.to_arrays().values(), *items.to_arrays().values()]


def validation_digest(validation: Validation) -> str:
    return digest(validation.data.user_codes, validation.data.item_codes, validation.data.values)


def digest(*arrays: np.ndarray | None) -> str:
    hashed = hashlib.sha256()
    for array in arrays:
        hashed.update(b"none" if array is None else np.ascontiguousarray(array).data)
    return hashed.hexdigest()
