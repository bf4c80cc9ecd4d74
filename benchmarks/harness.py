"""Timing several libraries on one task, interleaved, and storing the results."""

from __future__ import annotations

import gc
import json
import os
import platform
import re
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from tritonmf.cpu.backend import CpuBackend

RESULTS = Path(__file__).parent / "results"
OURS = "tritonmf"
PACKAGES = (
    "tritonmf torch triton numba numpy scipy pandas pyarrow optuna implicit irspack cmfrec scikit-surprise"
)

# Thread pools spin for a moment after their work, which would slow whoever runs next.
SETTLE_SECONDS = 0.15


@dataclass(frozen=True)
class Entrant:
    """`run` is timed, and makes `calls` calls. `quality` turns its result into figures."""

    run: Callable[[], Any]
    quality: Callable[[Any], dict[str, float]] | None = None
    calls: int = 1


def race(task: str, data: str, entrants: dict[str, Entrant], rounds: int = 5, warm: bool = True) -> dict:
    """A row of results. `ratio` is the fastest peer's median time over ours."""
    times: dict[str, list[float]] = {name: [] for name in entrants}
    results: dict[str, dict[str, Any]] = {name: {"peak_bytes": 0} for name in entrants}
    for turn in range(-warm, rounds):
        for name, entrant in entrants.items():
            outcome, seconds, peak = _measure(entrant.run)
            results[name]["peak_bytes"] = max(peak, results[name]["peak_bytes"])
            if turn >= 0:
                times[name].append(seconds / entrant.calls)
            if turn == rounds - 1 and entrant.quality is not None:
                results[name]["quality"] = entrant.quality(outcome)
            del outcome
    for name, seconds in times.items():
        results[name] |= {"median": statistics.median(seconds), "least": min(seconds), "most": max(seconds)}
    peers = [result["median"] for name, result in results.items() if not name.startswith(OURS)]
    ratio = min(peers) / results[OURS]["median"] if peers else None
    return {"task": task, "data": data, "rounds": rounds, "ratio": ratio, "entrants": results}


def _measure(run: Callable[[], Any]) -> tuple[Any, float, int]:
    """The result, the seconds, and how far resident memory rose (Linux)."""
    gc.collect()
    os.sync()  # Or whoever syncs a file would pay for what the last entrant left unwritten.
    time.sleep(SETTLE_SECONDS)
    Path("/proc/self/clear_refs").write_text("5")
    before = _peak_resident()
    started = time.perf_counter()
    outcome = run()
    return outcome, time.perf_counter() - started, _peak_resident() - before


def _peak_resident() -> int:
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])


@cache
def machine() -> dict[str, Any]:
    """The hardware and versions that a result belongs to."""
    hardware = CpuBackend().hardware
    installed = {found.name.replace("_", "-"): found.version for found in metadata.distributions()}
    versions = {name: installed[name] for name in PACKAGES.split() if name in installed}
    return {
        "cpu": hardware.name,
        "threads": hardware.processors,
        "python": platform.python_version(),
    } | versions


def store(name: str, results: dict[str, Any], folder: Path = RESULTS) -> None:
    """Write `<name>.json`, with the machine."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{name}.json").write_text(json.dumps({"machine": machine()} | results, indent=1) + "\n")
