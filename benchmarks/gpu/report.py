"""One GPU's results as Markdown tables: `python -m benchmarks.gpu.report FILE`."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.gpu import RANKS, SHAPES
from benchmarks.markdown import duration, table_of

Results = Mapping[str, dict[str, Any]]

TITLES = {"als": "ALS", "implicit-als": "implicit ALS", "sgd": "SGD", "ccd": "CCD++"}


def _cases(results: Results, *stages: str) -> dict[tuple[str, ...], dict[str, Any]]:
    """Those that ran, by their arguments."""
    named = ((name.split("/"), case) for name, case in results.items() if case["status"] == "ok")
    return {tuple(parts[2:]): case for parts, case in named if parts[0] in stages}


def _against_floor(seconds: float, floor: float) -> str:
    return f"{duration(seconds)} ({seconds / floor:.1f})"


def _netflix(results: Results) -> str:
    header = (
        "model",
        "factors",
        "rows",
        "iteration",
        "floor",
        "in kernels",
        "iterations",
        "whole fit from arrays",
    )
    rows = (
        (
            TITLES[name],
            factors,
            case["precision"],
            *map(
                duration,
                (case["iteration_seconds"], case["floor_seconds"], sum(case["kernel_seconds"].values())),
            ),
            str(case["iterations"]),
            duration(case["from_arrays_seconds"]),
        )
        for (name, _, factors, *_), case in _cases(results, "netflix").items()
    )
    return table_of(header, rows)


def _implicit(results: Results) -> str:
    def both(case: dict[str, Any], figure: str) -> str:
        ours, theirs = case["ours"][figure], case["implicit"][figure]
        return f"{duration(ours)}, {duration(theirs)}: **{theirs / ours:.1f}×**"

    rows = (
        (
            *arguments,
            *(both(case, figure) for figure in ("iteration_seconds", "fit_seconds", "top_k_seconds")),
            f"{case['ours']['objective'] / case['implicit']['objective'] - 1:+.2%}",
        )
        for arguments, case in _cases(results, "implicit").items()
    )
    return table_of(("shape", "factors", "iteration", "whole fit", "top 10", "our objective"), rows)


def _ablation(results: Results) -> str:
    cases = {factors: case["forms"] for (_, factors), case in _cases(results, "ablation").items()}

    def cell(forms: dict[str, Any], label: str) -> str:
        seconds = forms[label]["iteration_seconds"]
        return f"{duration(seconds)} ({seconds / forms['ours']['iteration_seconds']:.1f}×)"

    rows = (
        (label, *(cell(forms, label) for forms in cases.values())) for label in next(iter(cases.values()), ())
    )
    return table_of(("form", *(f"{factors} factors" for factors in cases)), rows)


def _grid(names: tuple[str, ...], cell: Callable[[dict[str, Any]], str], results: Results) -> str:
    cases = _cases(results, "netflix", "wide")
    rows = (
        (
            TITLES[name] * (len(names) > 1),
            shape,
            *(cell(case) if (case := cases.get((name, shape, str(rank)))) else "not run" for rank in RANKS),
        )
        for name in names
        for shape in SHAPES
        if any(key[:2] == (name, shape) for key in cases)
    )
    return table_of(("model", "shape", *(f"{rank} factors" for rank in RANKS)), rows)


def _quality(results: Results) -> str:
    def figures(case: dict[str, Any]) -> tuple[str, ...]:
        metric = "ndcg" if "ndcg" in case["gpu"] else "rmse"
        return (
            metric.upper(),
            *(f"{case[place][metric]:.4f}" for place in ("gpu", "cpu")),
            f"{case['gap']:+.3%}",
        )

    rows = (
        (TITLES[name], data, *figures(case))
        for (name, data), case in sorted(_cases(results, "quality").items())
    )
    return table_of(("model", "data", "metric", "GPU", "CPU", "the GPU's objective"), rows)


TABLES: Mapping[str, Callable[[Results], str]] = {
    "The Netflix shape": _netflix,
    "Against `implicit`: our time, then theirs": _implicit,
    "An iteration of each published form, and its time over ours": _ablation,
    "An iteration, and its time over the floor": partial(
        _grid, tuple(TITLES), lambda case: _against_floor(case["iteration_seconds"], case["floor_seconds"])
    ),
    "A whole fit from host arrays": partial(
        _grid, tuple(TITLES), lambda case: duration(case["from_arrays_seconds"])
    ),
    "The top 10 for all users, and its time over the floor": partial(
        _grid, ("implicit-als",), lambda case: _against_floor(*case["top_k"].values())
    ),
    "Quality": _quality,
}


def tables(path: Path) -> str:
    results = json.loads(path.read_text())["cases"]
    return "\n\n".join(f"### {title}\n\n{table(results)}" for title, table in TABLES.items())


if __name__ == "__main__":
    print(tables(Path(sys.argv[1])))
