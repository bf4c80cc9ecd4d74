"""Implicit ALS at 1024 factors: the time to reach the objective that `implicit` ends at."""

from __future__ import annotations

from collections.abc import Iterator

from benchmarks import sets
from benchmarks.harness import OURS, race
from benchmarks.suites.implicit_als import Problem

ITERATIONS = 15


def run(quick: bool) -> Iterator[dict]:
    name, factors = ("tiny", 8) if quick else ("gowalla", 1024)
    if not sets.available(name):
        return
    problem = Problem(name)
    problem.ours(factors, 1).run()
    entrants = {OURS: problem.ours(factors, ITERATIONS)} | problem.peers(factors, ITERATIONS, ("implicit",))
    row = race(f"{factors} factors, {ITERATIONS} iterations", name, entrants, rounds=1, warm=False)
    yield row
    if (peer := row["entrants"].get("implicit")) is None:
        return
    for iterations in range(2, ITERATIONS):
        task = f"{factors} factors, ours stopped after {iterations}"
        short = race(task, name, {OURS: problem.ours(factors, iterations)}, rounds=1, warm=False)
        ours = short["entrants"][OURS]
        if ours["quality"]["objective"] <= peer["quality"]["objective"]:
            yield short | {
                "ratio": peer["median"] / ours["median"],
                "entrants": {OURS: ours, "implicit": peer},
            }
            return
