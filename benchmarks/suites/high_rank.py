"""Implicit ALS at 1024 factors against `implicit`: the time to the objective that it ends at."""

from __future__ import annotations

from collections.abc import Iterator

from benchmarks import sets
from benchmarks.reaching import race_to_objective
from benchmarks.suites.implicit_als import Problem

ITERATIONS = 15


def run(quick: bool) -> Iterator[dict]:
    name, factors = ("tiny", 8) if quick else ("gowalla", 1024)
    if not sets.available(name):
        return
    problem = Problem(name)
    problem.ours(factors, 1).run()
    yield race_to_objective(
        f"{factors} factors", name, problem.fits(factors, ("implicit",)), ITERATIONS, rounds=1
    )
