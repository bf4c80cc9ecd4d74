"""Implicit ALS at 1024 factors against `implicit`, with the objective that each ends at."""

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
    yield race(f"{factors} factors, {ITERATIONS} iterations", name, entrants, rounds=1, warm=False)
