"""What a worker holds to find and try the devices, so that the tuner itself never opens one."""

from __future__ import annotations

from dataclasses import asdict, replace
from typing import Any

import torch

from tritonmf.autotune.checking import ReferenceCheck
from tritonmf.autotune.records import Rejected
from tritonmf.autotune.samples import staircase
from tritonmf.configs.base import config_type
from tritonmf.configs.case import DataProfile, Hardware
from tritonmf.configs.resolve import Choice, choose_config
from tritonmf.data.interactions import Interactions
from tritonmf.devices import resolve_device, training_backend
from tritonmf.models.base import Model
from tritonmf.models.workload import Workload

# MovieLens 20M, which stands in where no data is given.
USUAL_PROFILE = DataProfile(138_493, 26_744, 20_000_263, 9_254, 67_310)


class Machine:
    def __init__(self, device: str) -> None:
        self._device = resolve_device(device)
        self._backend = training_backend(self._device)

    def describe(self) -> tuple[str, Hardware]:
        return self._device, self._backend.hardware

    def survey(self) -> list[dict[str, Any]]:
        """Each device with its hardware, or with the reason that it cannot be used."""
        gpus = [f"cuda:{number}" for number in range(torch.cuda.device_count())] or ["cuda"]
        found = []
        for device in dict.fromkeys(["cpu", *gpus, self._device]):
            try:
                found.append({"device": device, **asdict(training_backend(resolve_device(device)).hardware)})
            except ValueError as error:
                found.append({"device": device, "obstacle": str(error)})
        return found

    def choose(self, model: Model, data: Interactions | None) -> dict[str, Any]:
        """The configuration that a fit would use, and why."""
        choice = self._choice(model, data)
        config = choice.config.to_dict(choice.case, self._backend.hardware)
        about = {"variant": choice.case.variant, "precision": choice.case.precision, "config": config}
        why = {"source": choice.source, "reason": choice.reason, "stale": choice.stale}
        return {"profile": asdict(choice.case.profile)} | about | why

    def check(self, model: Model, data: Interactions | None) -> float:
        """That configuration's worst error against the reference, on a small matrix."""
        choice, hardware = self._choice(model, data), self._backend.hardware
        heuristic = config_type(hardware, model.operation).heuristic(choice.case, hardware)
        with self._backend.session():
            try:
                return ReferenceCheck(model, choice.case, heuristic, self._backend).measure(choice.config)
            except Rejected as rejection:
                raise ValueError(str(rejection)) from None

    def _choice(self, model: Model, data: Interactions | None) -> Choice:
        with self._backend.session():
            entries = staircase(4, 4) if data is None else data
            case = Workload.build(model, entries, self._backend).case(model)
        case = replace(case, profile=USUAL_PROFILE) if data is None else case
        return choose_config(model.config, case, self._backend.hardware)
