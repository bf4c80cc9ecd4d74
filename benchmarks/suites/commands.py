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

import numpy as np

import tritonmf as tmf
from benchmarks import sets
from benchmarks.harness import OURS, Entrant, race
from benchmarks.peers import als as peers
from benchmarks.suites.reading import as_table, write_text

# `implicit`'s default. We take our own default, or more if that ends at a higher objective than theirs.
THEIR_ITERATIONS = 15

# Both read a CSV with string ids, fit 64 factors to one objective, and write everyone's top 10.
OUR_PROGRAM = """
import sys, tritonmf as tmf
model = tmf.ImplicitALS(iterations=int(sys.argv[3]), device="cpu").fit(sys.argv[1])
model.write_recommendations(sys.argv[2])
"""
THEIR_PROGRAM = f"""
import sys, implicit, numpy as np, pandas as pd, scipy.sparse, threadpoolctl
frame = pd.read_csv(sys.argv[1], engine="pyarrow")
(users, user_ids), (items, item_ids) = frame["user"].factorize(), frame["item"].factorize()
alpha, regularization = map(float, sys.argv[3:5])
matrix = scipy.sparse.csr_matrix((1 + alpha * np.log1p(frame["rating"].to_numpy("f4")), (users, items)))
with threadpoolctl.threadpool_limits(1, "blas"):
    model = implicit.als.AlternatingLeastSquares(
        64, regularization, iterations={THEIR_ITERATIONS}, use_gpu=False, random_state=0
    )
    model.fit(matrix, show_progress=False)
    best, scores = model.recommend(np.arange(len(user_ids)), matrix)
lists = dict(user=user_ids.repeat(10), item=item_ids[best.ravel()], score=scores.ravel())
pd.DataFrame(lists).to_csv(sys.argv[2], index=False)
"""
# Added to their program for one run that is not timed.
KEEP_FACTORS = """
np.savez(sys.argv[5], model.user_factors, model.item_factors, user_ids.to_numpy(str), item_ids.to_numpy(str))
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


def _write_split(name: str, *paths: Path) -> None:
    """The files name ids by their codes, so the test entries must take the training data's."""
    train, test = sets.load(name, implicit=True)
    users, items = train.user_index.find(test.users), train.item_index.find(test.items)
    known = (users >= 0) & (items >= 0)
    held_out = tmf.Interactions.from_codes(
        train.user_index, train.item_index, users[known], items[known], test[known].values
    )
    for part, path in zip((train, held_out), paths, strict=True):
        write_text(as_table(part, text_ids=True), path)


def _figures(model: tmf.ImplicitALS, train: tmf.Interactions, test: Path) -> dict[str, float]:
    return {"objective": model.loss(train), "ndcg@10": model.evaluate(test)["ndcg"]}


def _their_entrant(folder: Path, train: Path, test: Path, out: Path, plan: dict) -> tuple[Entrant, float]:
    """Their program under the confidences and the penalty of our plan, and the objective that it ends at."""
    settings = {name: plan[name] for name in ("alpha", "regularization")}
    arguments, kept, data = (train, out, *settings.values()), folder / "factors.npz", tmf.read(train)
    _python(folder, "-c", THEIR_PROGRAM + KEEP_FACTORS, *arguments, kept)
    with np.load(kept) as archive:
        *factors, users, items = archive.values()
    model = tmf.ImplicitALS.from_factors(
        *factors, user_ids=users, item_ids=items, data=data, confidence="log", device="cpu", **settings
    )
    figures = _figures(model, data, test)
    program = partial(_python, folder, "-c", THEIR_PROGRAM, *arguments)
    return Entrant(program, lambda _: figures), figures["objective"]


def _whole_jobs(name: str, folder: Path, files: tuple[Path, ...], plan: dict, rounds: int) -> Iterator[dict]:
    """From a file to recommendations. The fits are seeded, so their figures come from untimed runs."""
    train, test, model, out = files
    theirs, target, data = {}, float("inf"), tmf.read(train)
    if peers.installed("implicit"):
        theirs["pandas + implicit"], target = _their_entrant(folder, train, test, out, plan)
    for iterations in range(tmf.ImplicitALS().iterations, 2 * THEIR_ITERATIONS + 1):
        figures = _figures(tmf.ImplicitALS(iterations=iterations, device="cpu").fit(data), data, test)
        if figures["objective"] <= target:
            break
    tritonmf = partial(_python, folder, "-m", "tritonmf")
    fit = "fit", "implicit-als", train, "-o", model, "--device", "cpu", "--iterations", iterations
    ours = {
        "file to recommendations": partial(_python, folder, "-c", OUR_PROGRAM, train, out, iterations),
        "file to recommendations, by two commands": partial(
            _in_turn, partial(tritonmf, *fit), partial(tritonmf, "recommend", model, "-o", out)
        ),
    }
    for task, program in ours.items():
        program()  # Compiles what a fit has no use for.
        entrants = {OURS: Entrant(program, lambda _: figures)} | theirs
        taken = f"{iterations} iterations" + f" against {THEIR_ITERATIONS}" * bool(theirs)
        yield race(f"{task}, {taken}", name, entrants, rounds, warm=False)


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
            _write_split(data, train, test)
            fit = "fit", "implicit-als", train, "-o", model, "--device", "cpu", "--json"
            plan = json.loads(tritonmf(*fit))["plan"]
            yield from _whole_jobs(data, folder, (train, test, model, out), plan, rounds)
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
