"""Time and memory at 1 and 10 million entries, each in a fresh process that has no freed memory to reuse."""

from __future__ import annotations

import pickle
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import tritonmf as tmf
from benchmarks import sets
from benchmarks.harness import OURS, Entrant, race
from benchmarks.suites.reading import as_table, write_text
from benchmarks.suites.solvers import GENERATED, SOLVERS

READING = "read CSV"
TASKS = (READING, "ALS", "ALS exact", "SGD", "CCD", "ImplicitALS")


def _call(task: str, path: Path) -> Any:
    if task == READING:
        return partial(tmf.read, path.with_suffix(".csv"))
    with path.open("rb") as file:
        return partial(SOLVERS[task](iterations=2, device="cpu").fit, pickle.load(file))


def _measure(task: str, name: str, folder: Path) -> dict:
    _call(task, folder / "tiny")()
    label = task if task == READING else f"{task}, 2 iterations"
    return race(label, name, {OURS: Entrant(_call(task, folder / name))}, rounds=1, warm=False)


def run(quick: bool) -> Iterator[dict]:
    names = ("tiny",) if quick else GENERATED
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, max_tasks_per_child=1) as fresh:
        for name in {"tiny", *names}:
            data, path = sets.load(name, implicit=False)[0], Path(folder, name)
            path.write_bytes(pickle.dumps(data))
            write_text(as_table(data, text_ids=False), path.with_suffix(".csv"))
        for task in TASKS[:2] if quick else TASKS:
            for name in names:
                yield fresh.submit(_measure, task, name, Path(folder)).result()
