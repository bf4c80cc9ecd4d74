"""`tritonmf doctor`'s findings. Kernels run in a worker, so that a crash or a hang is a finding too."""

from __future__ import annotations

import time
from dataclasses import asdict
from typing import Any

from tritonmf.autotune.log import versions
from tritonmf.autotune.worker import Worker, WorkerLost
from tritonmf.configs.tables import cache_path, shipped_entries, usable_entries
from tritonmf.data.interactions import Interactions
from tritonmf.models.base import Model

# Enough to compile every kernel of a case from nothing.
PATIENCE_SECONDS = 300


def diagnose(model: Model, data: Interactions | None, device: str) -> dict[str, Any]:
    """Versions, devices, the cache, the configuration that a fit would use, and a check of its kernels."""
    cached, damage = usable_entries(cache_path())
    cache = {
        "path": str(cache_path()),
        "entries": len(cached),
        "shipped": len(shipped_entries()),
        "damage": damage,
    }
    with Worker() as worker:
        deadline = time.monotonic() + PATIENCE_SECONDS
        worker.host("tritonmf.autotune.machine:Machine", device)
        device, hardware = worker.call("describe", deadline=deadline)
        report = {"versions": versions(), "devices": worker.call("survey", deadline=deadline), "cache": cache}
        report["fit"] = {"device": device, "hardware": asdict(hardware), "model": repr(model)}
        report["fit"] |= worker.call("choose", model, data, deadline=deadline)
        try:
            error = worker.call("check", model, data, deadline=deadline)
            report["check"] = {"passed": True, "error": error}
        except (WorkerLost, ValueError) as failure:
            report["check"] = {"passed": False, "cause": str(failure)}
    return report
