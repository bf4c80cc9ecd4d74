"""Whole processes: start-up, the commands, first-fit compilation, and a file to recommendations."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from benchmarks import sets
from benchmarks.harness import OURS, Entrant, race
from benchmarks.peers import als as peers
from benchmarks.suites.reading import as_table, write_text

# Both read a CSV with string ids, fit 64 factors for 15 iterations, and write everyone's top 10.
OUR_PROGRAM = """
import sys, tritonmf as tmf
model = tmf.ImplicitALS(device="cpu").fit(sys.argv[1])
model.write_recommendations(sys.argv[2])
"""
THEIR_PROGRAM = """
import sys, implicit, numpy as np, pandas as pd, scipy.sparse, threadpoolctl
frame = pd.read_csv(sys.argv[1])
(users, user_ids), (items, item_ids) = frame["user"].factorize(), frame["item"].factorize()
alpha, regularization = map(float, sys.argv[3:])
matrix = scipy.sparse.csr_matrix((1 + alpha * np.log1p(frame["rating"].to_numpy("f4")), (users, items)))
with threadpoolctl.threadpool_limits(1, "blas"):
    model = implicit.als.AlternatingLeastSquares(64, regularization, use_gpu=False)
    model.fit(matrix, show_progress=False)
    best, scores = model.recommend(np.arange(len(user_ids)), matrix)
lists = {"user": user_ids.repeat(10), "item": item_ids[best.ravel()], "score": scores.ravel()}
pd.DataFrame(lists).to_csv(sys.argv[2], index=False)
"""


def _python(folder: Path, *arguments: object, cold: bool = False) -> str:
    """Run Python. `cold` gives it an empty Numba cache, as on a new machine."""
    environment = os.environ | {"TRITONMF_CACHE_DIR": str(folder / "cache")}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package has its bytecode.
    if cold:
        environment["NUMBA_CACHE_DIR"] = tempfile.mkdtemp(dir=folder)
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, env=environment, check=True, capture_output=True, text=True).stdout


def _in_turn(*steps: Callable[[], object]) -> None:
    for step in steps:
        step()


def _compile_seconds(output: str) -> dict[str, float]:
    return {"compile_seconds": json.loads(output)["plan"]["compile_seconds"]}


def run(quick: bool) -> Iterator[dict]:
    rounds = 1 if quick else 3
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        python = partial(_python, folder)
        tritonmf = partial(python, "-m", "tritonmf")
        train, test, model, out = (
            folder / file for file in ("train.csv", "test.csv", "model.tmf", "out.csv")
        )

        def timed(task: str, data: str, *arguments: object) -> dict:
            return race(task, data, {OURS: Entrant(partial(tritonmf, *arguments))}, rounds, warm=not quick)

        yield race("import tritonmf", "", {OURS: Entrant(partial(python, "-c", "import tritonmf"))}, rounds)
        yield timed("tritonmf --help", "", "--help")
        if quick:
            return
        yield race("import torch", "", {OURS: Entrant(partial(python, "-c", "import torch"))}, rounds)
        for data in filter(sets.available, ("lastfm-2k", "gowalla", "ml-20m 10M")):
            for part, path in zip(sets.load(data, implicit=True), (train, test), strict=True):
                write_text(as_table(part, text_ids=True), path)
            fit = "fit", "implicit-als", train, "-o", model, "--device", "cpu", "--json"
            plan = json.loads(tritonmf(*fit))["plan"]
            ours = {
                "file to recommendations": partial(python, "-c", OUR_PROGRAM, train, out),
                "file to recommendations, by two commands": partial(
                    _in_turn, partial(tritonmf, *fit), partial(tritonmf, "recommend", model, "-o", out)
                ),
            }
            for task, program in ours.items():
                entrants = {OURS: Entrant(program)}
                if peers.installed("implicit"):
                    theirs = "-c", THEIR_PROGRAM, train, out, plan["alpha"], plan["regularization"]
                    entrants["pandas + implicit"] = Entrant(partial(python, *theirs))
                program()  # Compiles what the fit above had no use for.
                yield race(task, data, entrants, rounds, warm=False)
            yield timed("tritonmf fit", data, *fit)
            yield timed("tritonmf recommend, one user", data, "recommend", model, "id_1")
            yield timed("tritonmf recommend, all users", data, "recommend", model, "-o", out)
            yield timed("tritonmf similar", data, "similar", model, "id_1")
            yield timed("tritonmf evaluate", data, "evaluate", model, test)
            yield timed("tritonmf predict", data, "predict", model, test, "--unknown", "baseline", "-o", out)

        write_text(as_table(sets.load("ml-20m 100k", implicit=False)[0], text_ids=False), train)
        for settings in (["implicit-als"], ["als"], ["als", "--solver", "exact"], ["sgd"], ["ccd"]):
            first = partial(
                tritonmf, "fit", *settings, train, "-o", model, "--device", "cpu", "--json", cold=True
            )
            task = f"the first tritonmf fit {' '.join(settings)}"
            yield race(task, "ml-20m 100k", {OURS: Entrant(first, _compile_seconds)}, rounds=1, warm=False)
        tritonmf("tune", train, "--model", "als", "--device", "cpu", "--budget", "10")
        yield timed("tritonmf logs last", "", "logs", "last")
