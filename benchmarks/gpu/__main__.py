"""Check, measure and tune on a GPU, the most telling cases first.

A run ends within its budget. Each result is written at once, and the next run goes on from there.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks.harness import RESULTS, store
from tritonmf.autotune.worker import Worker, WorkerLost, describe_error

STAGES = ("check", "als", "ablation", "implicit", "tune", "sanitize", "quality", "wide", "large", "tests")


def pending(names: Sequence[str], results: dict[str, Any], arguments: argparse.Namespace) -> list[str]:
    again = ("failed", "skipped") if arguments.retry else ()
    return [
        name
        for name in names
        if re.search(arguments.only, name) and (name not in results or results[name]["status"] in again)
    ]


def run_case(worker: Worker, name: str, deadline: float) -> dict[str, Any]:
    """A case's record. After an error the worker is replaced, since a kernel's fault poisons its process."""
    began = time.monotonic()
    try:
        record = worker.call("run", name, deadline - began, deadline=deadline)
    except (OSError, ValueError, TypeError, KeyError) as error:
        worker.stop()
        record = {
            "status": "failed",
            "error": str(error) if isinstance(error, WorkerLost) else describe_error(error),
        }
    return record | {"case_seconds": round(time.monotonic() - began, 1)}


def run(worker: Worker, arguments: argparse.Namespace) -> int:
    """The exit status: 1 if a chosen case has failed, else 3 if some are left, else 0."""
    end = time.monotonic() + arguments.budget
    gpu = worker.call("describe", deadline=end)
    allowances = worker.call("allowances", arguments.stages or STAGES, deadline=end)
    stem = "gpu-" + re.sub(r"\W+", "-", gpu["name"].lower())
    path = arguments.out / f"{stem}.json"
    results = json.loads(path.read_text())["cases"] if path.exists() else {}
    waiting = pending(list(allowances), results, arguments)
    for name in list(waiting):
        # A case starts only with all its time, so one that runs out of it has truly hung.
        if time.monotonic() + allowances[name] > end:
            continue
        results[name] = run_case(worker, name, time.monotonic() + allowances[name])
        waiting.remove(name)
        store(stem, {"gpu": gpu, "cases": results}, arguments.out)
        print(name, json.dumps(results[name]), flush=True)
    chosen = [name for name in allowances if name in results and re.search(arguments.only, name)]
    failed = [name for name in chosen if results[name]["status"] == "failed"]
    print(
        f"{len(chosen)} cases done, {len(failed)} failed, {len(waiting)} left for another run: {path}",
        file=sys.stderr,
    )
    return 1 if failed else 3 if waiting else 0


def main(given: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("stages", nargs="*", metavar="STAGE", help=f"by default all: {', '.join(STAGES)}")
    parser.add_argument("--only", default="", metavar="REGEX", help="the cases whose names match")
    parser.add_argument("--budget", type=float, default=560, metavar="SECONDS", help="for this run (560)")
    parser.add_argument("--retry", action="store_true", help="run failed and skipped cases again")
    parser.add_argument("--device", default="cuda", help='"cuda" or "cuda:N"')
    parser.add_argument(
        "--tiny", action="store_true", help="rehearse in the interpreter; its times mean nothing"
    )
    parser.add_argument("--out", type=Path, metavar="FOLDER", help="benchmarks/results, or build/ for --tiny")
    arguments = parser.parse_args(given)
    if unknown := set(arguments.stages) - set(STAGES):
        parser.error(f"there is no stage {min(unknown)!r}: choose from {', '.join(STAGES)}")
    arguments.out = arguments.out or (RESULTS.parents[1] / "build" if arguments.tiny else RESULTS)
    with Worker({**os.environ, **({"TRITON_INTERPRET": "1"} if arguments.tiny else {})}) as worker:
        worker.host("benchmarks.gpu.cases:Runner", "interpreter" if arguments.tiny else arguments.device)
        try:
            return run(worker, arguments)
        except (ValueError, WorkerLost) as error:
            parser.exit(1, f"{error}\n")


if __name__ == "__main__":
    sys.exit(main())
