"""Racing iterative fits to one objective, each with the fewest iterations that reach it."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable

from benchmarks.harness import OURS, Entrant, race

# An entrant for a number of iterations. Its quality has an "objective".
Fit = Callable[[int], Entrant]


def race_equally(task: str, data: str, fits: dict[str, Fit], iterations: int, rounds: int) -> dict:
    """A row in which all take the same iterations."""
    entrants = {name: fit(iterations) for name, fit in fits.items()}
    return race(f"{task}, {iterations} iterations each", data, entrants, rounds, warm=False)


def race_to_objective(task: str, data: str, fits: dict[str, Fit], iterations: int, rounds: int) -> dict:
    """A row of times to the objective at which the fastest peer ends after `iterations`.

    A slower peer that falls short keeps its time for `iterations`, which flatters it. The row's
    `equal_iterations` has everyone's results at that count.
    """
    equal = race_equally(task, data, fits, iterations, rounds)
    results = equal["entrants"]
    if equal["ratio"] is None:
        return equal
    fastest = min(results.keys() - {OURS}, key=lambda name: results[name]["median"])
    target = results[fastest]["quality"]["objective"]
    counts = dict.fromkeys(fits, iterations)
    for name in fits.keys() - {fastest}:
        reached = results[name]["quality"]["objective"] <= target
        if reached or name == OURS:
            counts[name] = _fewest(fits[name], target, iterations if reached else 2 * iterations)

    # A single round interleaves nothing, so a slow peer's time need not be taken again.
    again = [name for name in fits if name == OURS or rounds > 1 or counts[name] != iterations]
    row = race(task, data, {name: fits[name](counts[name]) for name in again}, rounds, warm=False)
    results = {
        name: result | {"iterations": counts[name]} for name, result in (results | row["entrants"]).items()
    }
    fastest = min(results.keys() - {OURS}, key=lambda name: results[name]["median"])
    taken = f"{counts[OURS]} iterations against {counts[fastest]}"
    return row | {
        "task": f"{task}, {taken}; {equal['ratio']:.1f}× at {iterations} each",
        "ratio": results[fastest]["median"] / results[OURS]["median"],
        "entrants": results,
        "equal_iterations": equal["entrants"],
    }


def _fewest(fit: Fit, target: float, most: int) -> int:
    def reaches(count: int) -> bool:
        entrant = fit(count)
        assert entrant.quality is not None
        return entrant.quality(entrant.run())["objective"] <= target

    return bisect_left(range(most), True, lo=1, key=reaches)
