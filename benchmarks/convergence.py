"""`python -m benchmarks.convergence`: test RMSE against the seconds of a whole fit, on the CPU.

Each point is a fit of its own, set-up included. LIBMF and SGD run each number of epochs with the best
settings of a grid, which `--search` finds and stores. It writes benchmarks/results/convergence.json, and
the plot and the table of docs/sgd-ccd.md. TRITONMF_DATA names the folder of data sets, and TRITONMF_LIBMF
the LIBMF library.
"""

from __future__ import annotations

import argparse
import json
import math
import re
import time
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

import tritonmf as tmf
from benchmarks import harness, sets
from benchmarks.peers import libmf, surprise
from tritonmf.data.interactions import Interactions

SETTINGS = harness.RESULTS / "convergence-settings.json"
PAGE = Path(__file__).parents[1] / "docs" / "sgd-ccd.md"

SETS = ("ml-latest-small", "jester", "netflix 3M")
FACTORS = 64
REPEATS = 3
EPOCHS = (2, 3, 4, 6, 8, 12, 20)

# A row of n entries has the penalty (constant + per_entry·n)‖x‖², here in deviations of the ratings.
# LIBMF has no constant. SGD keeps its automatic rate.
CONSTANTS = (0, 2, 6)
PER_ENTRY = (0.02, 0.03, 0.045, 0.06, 0.09)
BIAS_PENALTY = 3
LIBMF_RATES = (0.05, 0.1, 0.2)
LIBMF_BINS = 8  # faster than its default of 20, at the same RMSE

# "The same RMSE" is each that LIBMF reaches within this share of its best.
NEAR = 0.01

MODELS = {"SGD": tmf.SGD, "SGD, default penalty": tmf.SGD, "ALS": tmf.ALS, "CCD++": tmf.CCD}

Settings = dict[str, Any]
Curves = dict[str, list[dict[str, Any]]]


@dataclass(frozen=True)
class RatingSet:
    train: Interactions
    test: Interactions  # its users and items all have training entries

    @classmethod
    def load(cls, name: str) -> RatingSet:
        train, test = sets.load(name, implicit=False)
        return cls(train, test[np.isin(test.users, train.users) & np.isin(test.items, train.items)])


def run(name: str, settings: Settings, data: RatingSet) -> tuple[float, float]:
    """The seconds of one fit, and its test RMSE with predictions clipped to the ratings' range."""
    train, test = data.train, data.test
    assert train.values is not None
    if name in MODELS:
        model = MODELS[name](factors=FACTORS, device="cpu", config="heuristic", **settings)
        started = time.perf_counter()
        model.fit(train, progress=False)
        return time.perf_counter() - started, model.evaluate(test)["rmse"]
    if name == "LIBMF":
        predict, seconds = libmf.fit(train, libmf.Settings(FACTORS, **settings))
    else:
        predict, seconds = surprise.fit(train, FACTORS, **settings)
    users = train.user_index.find(test.user_index)[test.user_codes]
    items = train.item_index.find(test.item_index)[test.item_codes]
    errors = predict(users, items).clip(train.values.min(), train.values.max()) - test.values
    return seconds, math.sqrt(np.mean(np.square(errors, dtype=np.float64)))


def search(data: RatingSet) -> dict[str, list[Settings]]:
    """For LIBMF and SGD, the settings with the lowest test RMSE at each number of epochs."""
    assert data.train.values is not None
    deviation = data.train.values.std()
    constants, penalties = ([float(f"{x * deviation:.3g}") for x in xs] for xs in (CONSTANTS, PER_ENTRY))
    grids: dict[str, list[Settings]] = {
        "LIBMF": [
            {"regularization": penalty, "learning_rate": rate, "bins": LIBMF_BINS}
            for penalty, rate in product(penalties, LIBMF_RATES)
        ],
        "SGD": [
            {"regularization": {"constant": constant, "per_entry": penalty, "bias": BIAS_PENALTY}}
            for constant, penalty in product(constants, penalties)
        ],
    }

    def best(name: str, epochs: int) -> Settings:
        candidates = [{"iterations": epochs, **settings} for settings in grids[name]]
        return min(candidates, key=lambda settings: run(name, settings, data)[1])

    return {name: [best(name, epochs) for epochs in EPOCHS] for name in grids}


def measure(data: RatingSet, searched: dict[str, list[Settings]]) -> Curves:
    """Each point's least time and median RMSE, over interleaved repeats."""
    penalty = {"regularization": searched["SGD"][-1]["regularization"]}
    plans = searched | {
        "SGD, default penalty": [{"iterations": epochs} for epochs in EPOCHS],
        "ALS": [{"iterations": count, **penalty} for count in (2, 4, 6, 8, 12)],
        "CCD++": [{"iterations": count, **penalty} for count in (1, 2, 4)],
    }
    for name in MODELS:
        run(name, {"iterations": 1}, data)  # loads the kernels
    fits = [(name, settings) for name, plan in plans.items() for settings in plan]
    outcomes = np.array([[run(*fit, data) for fit in fits] for _ in range(REPEATS)])
    figures = list(zip(outcomes[..., 0].min(axis=0), np.median(outcomes[..., 1], axis=0), strict=True))
    if surprise.available():  # Its fits take seconds, and run once.
        slow = [("Surprise", {"iterations": epochs}) for epochs in (3, 8, 20)]
        fits, figures = fits + slow, figures + [run(*fit, data) for fit in slow]
    curves: Curves = {}
    for (name, settings), (seconds, rmse) in zip(fits, figures, strict=True):
        curves.setdefault(name, []).append({**settings, "seconds": round(seconds, 5), "rmse": round(rmse, 5)})
    return curves


def ratios(curves: Curves) -> dict[str, Any]:
    """LIBMF's seconds over ours to reach an RMSE; 0 where ours never does."""

    def seconds(name: str, rmse: float) -> float:
        return min((point["seconds"] for point in curves[name] if point["rmse"] <= rmse), default=math.inf)

    def ratio(name: str, rmse: float) -> float:
        return round(seconds("LIBMF", rmse) / seconds(name, rmse), 2)

    reached = [point["rmse"] for point in curves["LIBMF"]]
    final = min(reached)
    fastest = max(MODELS, key=lambda name: ratio(name, final))
    return {
        "libmf_final_rmse": final,
        "sgd_to_the_same_rmse": min(ratio("SGD", rmse) for rmse in reached if rmse <= final * (1 + NEAR)),
        "fastest_to_libmf_final_rmse": ratio(fastest, final),
        "fastest": fastest,
        "each_to_libmf_final_rmse": {name: ratio(name, final) for name in MODELS},
    }


def plot(results: dict[str, Any]) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(13, 4.4), layout="constrained")
    for axes, (title, found) in zip(figure.subplots(1, len(results)), results.items(), strict=True):
        for name, points in found["curves"].items():
            columns = ([point[key] for point in points] for key in ("seconds", "rmse"))
            axes.semilogx(*columns, "o-" if name in MODELS else "s--", label=name, markersize=4)
        final = found["ratios"]["libmf_final_rmse"]
        least = min(point["rmse"] for points in found["curves"].values() for point in points)
        axes.axhline(final, color="grey", linewidth=0.6)
        kind = "synthetic ratings" if title in sets.GENERATED else "ratings"
        axes.set(title=f"{title}: {found['entries']:,} {kind}", ylim=(least * 0.995, final * 1.08))
        axes.set(xlabel="seconds of a whole fit", ylabel="test RMSE")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=6, frameon=False)
    figure.suptitle(
        "{factors} factors, {threads} threads of {cpu}".format(factors=FACTORS, **harness.machine())
    )
    figure.savefig(PAGE.with_name("convergence.png"), dpi=100)


def rewrite_table(results: dict[str, Any]) -> None:
    lines = [
        "| data | LIBMF's final RMSE | SGD, to the same RMSE | the fastest of ours, to the final RMSE "
        "| SGD with its default penalty, to the final RMSE |",
        "| --- " * 5 + "|",
    ]
    for name, found in results.items():
        ratio = found["ratios"]
        each = ratio["each_to_libmf_final_rmse"]
        shown = ratio["sgd_to_the_same_rmse"], each[ratio["fastest"]], each["SGD, default penalty"]
        same, fastest, default = (f"{figure:.1f}×" if figure else "not reached" for figure in shown)
        cells = name, f"{ratio['libmf_final_rmse']:.4f}", same, f"{fastest} ({ratio['fastest']})", default
        lines.append(f"| {' | '.join(cells)} |")
    table = "\n".join(["<!-- ratios -->", *lines, "<!-- end -->"])
    PAGE.write_text(re.sub("<!-- ratios -->.*?<!-- end -->", table, PAGE.read_text(), flags=re.DOTALL))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.convergence", description=__doc__)
    parser.add_argument("--search", action="store_true", help="search the settings again, for some minutes")
    searching = parser.parse_args().search
    if not libmf.available():
        parser.error(f"set {libmf.VARIABLE} to a LIBMF library: docs/sgd-ccd.md says how to build one")
    loaded = {name: RatingSet.load(name) for name in SETS}
    if searching:
        SETTINGS.write_text(
            json.dumps({name: search(data) for name, data in loaded.items()}, indent=1) + "\n"
        )
    searched, results = json.loads(SETTINGS.read_text()), {}
    for name, data in loaded.items():
        curves = measure(data, searched[name])
        results[name] = {"entries": len(data.train), "ratios": ratios(curves), "curves": curves}
        print(name, json.dumps(ratios(curves)), flush=True)
    harness.store("convergence", {"factors": FACTORS, "sets": results})
    plot(results)
    rewrite_table(results)


if __name__ == "__main__":
    main()
