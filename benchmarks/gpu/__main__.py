"""Check and measure on a GPU, the most telling cases first.

A run ends within its budget. Each result is written at once, and the next run goes on from there.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks.gpu import SHARED_STAGES, STAGES
from benchmarks.harness import RESULTS, store
from tritonmf.autotune.worker import Worker, WorkerLost, describe_error
from tritonmf.cpu.threads import thread_count


def pending(names: Sequence[str], results: dict[str, Any], arguments: argparse.Namespace) -> list[str]:
    again = ("failed", "skipped") if arguments.retry else ()
    return [
        name
        for name in names
        if re.search(arguments.only, name) and (name not in results or results[name]["status"] in again)
    ]


def run_case(worker: Worker, name: str, allowance: float, end: float) -> dict[str, Any] | None:
    """A case's record, or None if the run's end cut it short.

    After an error the worker is replaced, since a kernel's fault poisons its process.
    """
    began = time.monotonic()
    try:
        record = worker.call("run", name, allowance, deadline=min(began + allowance, end))
    except (OSError, ValueError, TypeError, KeyError) as error:
        worker.stop()
        if time.monotonic() >= end:
            return None
        record = {
            "status": "failed",
            "error": str(error) if isinstance(error, WorkerLost) else describe_error(error),
        }
    return record | {"case_seconds": round(time.monotonic() - began, 1)}


def run(start_worker: Callable[[], Worker], arguments: argparse.Namespace) -> int:
    """The exit status: 1 if a chosen case has failed, else 3 if some are left, else 0."""
    end, writing = time.monotonic() + arguments.budget, threading.Lock()

    def take(worker: Worker, names: Iterator[str]) -> None:
        for name in names:
            if time.monotonic() < end and (record := run_case(worker, name, allowances[name], end)):
                with writing:
                    results[name] = record
                    store(stem, {"gpu": gpu, "cases": results}, arguments.out)
                    print(name, json.dumps(record), flush=True)

    def help_with(names: Iterator[str]) -> None:
        with start_worker() as helper:
            take(helper, names)

    with start_worker() as worker:
        gpu = worker.call("describe", deadline=end)
        allowances = worker.call("allowances", arguments.stages or STAGES, deadline=end)
        stem = "gpu-" + re.sub(r"\W+", "-", gpu["name"].lower())
        path = arguments.out / f"{stem}.json"
        results = json.loads(path.read_text())["cases"] if path.exists() else {}
        waiting = pending(list(allowances), results, arguments)
        earlier = {name: results.get(name) for name in waiting}
        shared = [name for name in waiting if name.partition("/")[0] in SHARED_STAGES]
        with ThreadPoolExecutor(arguments.jobs) as threads:
            queue = iter(shared)
            helpers = threads.map(help_with, [queue] * (min(arguments.jobs, len(shared)) - 1))
            take(worker, queue)
            list(helpers)
        take(worker, (name for name in waiting if name not in shared))
    chosen = [name for name in allowances if name in results and re.search(arguments.only, name)]
    failed = [name for name in chosen if results[name]["status"] == "failed"]
    left = [name for name in waiting if results.get(name) is earlier[name]]
    print(
        f"{len(chosen)} cases done, {len(failed)} failed, {len(left)} left for another run: {path}",
        file=sys.stderr,
    )
    return 1 if failed else 3 if left else 0


def main(given: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("stages", nargs="*", metavar="STAGE", help=f"by default all: {', '.join(STAGES)}")
    parser.add_argument("--only", default="", metavar="REGEX", help="the cases whose names match")
    parser.add_argument("--budget", type=float, default=560, metavar="SECONDS", help="for this run (560)")
    parser.add_argument(
        "--jobs", type=int, default=thread_count() // 2 or 1, help="processes for untimed cases"
    )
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

    def start_worker() -> Worker:
        worker = Worker({**os.environ, **({"TRITON_INTERPRET": "1"} if arguments.tiny else {})})
        worker.host("benchmarks.gpu.cases:Runner", "interpreter" if arguments.tiny else arguments.device)
        return worker

    try:
        return run(start_worker, arguments)
    except (ValueError, WorkerLost) as error:
        parser.exit(1, f"{error}\n")


if __name__ == "__main__":
    sys.exit(main())
