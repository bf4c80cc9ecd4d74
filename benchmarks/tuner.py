"""The tuner's proposals against random search, on the same real timings.

    python -m benchmarks.tuner [--device cuda] [--model implicit-als] [--factors 64]

A configuration is measured once, when either search first asks for it, and both are then replayed on that
table. Each search is charged the seconds that its trials took, and the tuner also those of its own thinking,
so both have the same budget. A search's score is its best time over the best time in the whole table.
"""

from __future__ import annotations

import argparse
import time
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

import tritonmf as tmf
from benchmarks.harness import RESULTS, store
from tritonmf.autotune.bench import Bench
from tritonmf.autotune.journal import open_study, tpe
from tritonmf.autotune.proposals import RANDOM_TRIALS, Proposer
from tritonmf.autotune.records import Trial
from tritonmf.autotune.space import Grid, Point
from tritonmf.autotune.subjects import Subject, Synthetic, sample
from tritonmf.devices import resolve_device, training_backend
from tritonmf.models.catalog import MODELS, model_type

# Budgets, in the time of this many average trials.
BUDGETS = (10, 20, 40)
SEEDS = 20
CLOSE = 1.03


class Table:
    """Each configuration's trial, and the seconds that it took."""

    def __init__(self, bench: Bench, grid: Grid) -> None:
        self._bench, self._grid = bench, grid
        self.trials: dict[Point, Trial] = {}
        self.costs: dict[Point, float] = {}

    def __getitem__(self, point: Point) -> Trial:
        if point not in self.trials:
            began = time.perf_counter()
            self.trials[point] = self._bench.run(Trial(self._grid.params(point), "benchmark"))
            self.costs[point] = time.perf_counter() - began
        return replace(self.trials[point])


def at_random(grid: Grid, table: Table, start: Point, seed: int) -> Iterator[tuple[Point, float]]:
    """Points without repeats, and the seconds spent choosing each."""
    random, tried = np.random.default_rng(seed), {start}
    yield start, 0.0
    while len(tried) < grid.size:
        if (point := tuple(random.integers(grid.sizes).tolist())) not in tried:
            tried.add(point)
            yield point, 0.0


def by_tuner(grid: Grid, table: Table, start: Point, seed: int) -> Iterator[tuple[Point, float]]:
    with open_study(None, "benchmark", sampler=tpe(seed, RANDOM_TRIALS)) as study:
        proposer, point = Proposer(grid, study, seed), start
        yield start, 0.0
        while True:
            ended, began = table[point], time.perf_counter()
            proposer.tell(ended)
            if (trial := proposer.ask()) is None:
                return
            point = grid.point(trial.params)
            yield point, time.perf_counter() - began


def replay(points: Iterator[tuple[Point, float]], table: Table, budgets: list[float]) -> list[float]:
    """The best time that a search has found when each budget ends."""
    spent, best, found = 0.0, np.inf, []
    for point, thinking in points:
        seconds = table[point].value or np.inf
        spent += thinking + table.costs[point]
        found += [best] * (sum(spent > budget for budget in budgets) - len(found))
        if len(found) == len(budgets):
            break
        best = min(best, seconds)
    return found + [best] * (len(budgets) - len(found))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--model", default="implicit-als", choices=MODELS)
    parser.add_argument("--factors", type=int, default=64)
    parser.add_argument("--shape", default="ml-20m", choices=tmf.datasets.SHAPES)
    parser.add_argument("--seconds", type=float, default=70, help="after which no further seed starts")
    parser.add_argument("--results", type=Path, default=RESULTS, help="the folder of tuner.json")
    options = parser.parse_args()
    deadline = time.monotonic() + options.seconds

    device = resolve_device(options.device)
    model = model_type(options.model)(factors=options.factors, config="heuristic")
    subject = Subject("benchmark", model, Synthetic(options.shape, valued=True))
    bench = Bench(model, sample(subject, training_backend(device).hardware), device)
    setting = bench.describe()
    grid = Grid(setting.space, setting.heuristic)
    start = grid.point(setting.heuristic)
    bench.run(Trial(setting.heuristic, "warm-up"))
    table = Table(bench, grid)
    for (point, _), _ in zip(at_random(grid, table, start, SEEDS), range(BUDGETS[0]), strict=False):
        table[point]
    budgets = [count * float(np.mean(list(table.costs.values()))) for count in BUDGETS]

    searches = {"tuner": by_tuner, "random": at_random}
    found: dict[str, list[list[float]]] = {name: [] for name in searches}
    for seed in range(SEEDS):
        if seed and time.monotonic() > deadline:
            break
        for name, search in searches.items():
            found[name].append(replay(search(grid, table, start, seed), table, budgets))

    best = min((trial for trial in table.trials.values() if trial.value), key=lambda trial: trial.value)
    rows = [
        {
            "search": name,
            "budget_seconds": budget,
            "seeds": len(ratios),
            "mean_over_best": float(ratios.mean()),
            "worst_over_best": float(ratios.max()),
            "share_within_3_percent": float((ratios <= CLOSE).mean()),
        }
        for name, times in found.items()
        for budget, ratios in zip(budgets, np.array(times).T / best.value, strict=True)
    ]
    about = {
        "model": repr(model),
        "hardware": asdict(setting.hardware),
        "profile": asdict(setting.case.profile),
        "space_size": grid.size,
        "measured": len(table.trials),
        "best_seconds": best.value,
        "best_config": best.params,
        "heuristic_over_best": table[start].value / best.value,
    }
    print(*rows, about, sep="\n")
    store("tuner", about | {"rows": rows}, options.results)


if __name__ == "__main__":
    main()
