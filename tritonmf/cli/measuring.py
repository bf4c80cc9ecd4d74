"""A model's test figures beside the trivial baseline's."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tritonmf.data.interactions import Interactions
    from tritonmf.models.base import Model

COUNTS = {
    "evaluated": "evaluated",
    "unknown": "with an unknown user or item",
    "seen": "already in the training data",
}


def measure(model: Model, test: Interactions, k: int, unknown: str = "skip") -> dict[str, Any]:
    """What `evaluate` returns, with the baseline's figures under "baseline"."""
    figures = model.evaluate(test, k=k, unknown=unknown)
    with warnings.catch_warnings(action="ignore"):  # The model's own evaluation has given them.
        baseline = model.evaluate_baseline(test, k=k, unknown=unknown)
    return figures | {"baseline": {name: value for name, value in baseline.items() if name not in COUNTS}}


def print_figures(model: Model, figures: dict[str, Any], k: int) -> None:
    suffix, baseline = (f"@{k}", "popularity") if model.implicit else ("", "mean and biases")
    print(f"{'':<14}{'model':>10}{baseline:>18}")
    for name, trivial in figures["baseline"].items():
        print(f"{name + suffix:<14}{figures[name]:>10.4f}{trivial:>18.4f}")
    print("test entries: " + ", ".join(f"{figures[name]:,} {meaning}" for name, meaning in COUNTS.items()))
