"""The hyperparameters that `search` may move: those that the user left on "auto".

Each is searched as a multiple of what its "auto" rule gives. One point so stands for the same choice on a
validation split and on all the data, and the ranges suit any scale of values.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tritonmf.autotune.records import Params
from tritonmf.models.base import Model
from tritonmf.models.statistics import Statistics
from tritonmf.objective import Objective

# A rule with no penalty per entry starts from one that adds this share to an average row's.
NEGLIGIBLE = 0.01


def _span(low: float, high: float) -> dict[str, Any]:
    return {"low": low, "high": high, "log": True}


def searched(model: Model) -> dict[str, Any]:
    """For each knob, a list of choices or the range of a multiple."""
    settings = model.get_params()
    free = {name for name, value in settings.items() if isinstance(value, str) and value == "auto"}
    knobs: dict[str, Any] = {}
    if "confidence" in free:
        knobs["confidence"] = ["log", "linear"]
    if "alpha" in free:
        knobs["alpha_times"] = _span(1 if settings["confidence"] == "scaled" else 1 / 30, 30)
    if "regularization" in free:
        knobs["constant_penalty_times"] = _span(1 / 10, 10)
        knobs["entry_penalty_times"] = _span(1, 300) if model.implicit else _span(1 / 30, 10)
        if settings.get("biases"):
            knobs["bias_penalty_times"] = _span(1 / 10, 10)
    if "learning_rate" in free:
        knobs["learning_rate_times"] = _span(1 / 5, 5)
    return knobs


def neutral(knobs: Mapping[str, Any]) -> Params:
    """The point that the "auto" rules stand at."""
    return {name: axis[0] if isinstance(axis, list) else 1.0 for name, axis in knobs.items()}


class Resolver:
    """Turns points into a model's settings, for one matrix."""

    def __init__(self, model: Model, statistics: Statistics) -> None:
        self._model, self._statistics = model, statistics
        self._usual: dict[str | None, Objective] = {}

    def settings(self, point: Params, usual_rate: float | None) -> Params:
        """`usual_rate` is what learning_rate="auto" became."""
        settings = {"confidence": point["confidence"]} if "confidence" in point else {}
        kind = settings.get("confidence")
        if kind not in self._usual:
            self._usual[kind] = self._objective(settings)
        objective = self._usual[kind]
        if "alpha_times" in point and objective.confidence is not None:
            settings["alpha"] = _rounded(objective.confidence.alpha * point["alpha_times"])
            objective = self._objective(settings)  # The usual penalty follows alpha.
        if "constant_penalty_times" in point:
            settings["regularization"] = self._penalties(objective, point)
        if "learning_rate_times" in point:
            settings["learning_rate"] = _rounded(point["learning_rate_times"] * usual_rate)
        return settings

    def _objective(self, settings: Params) -> Objective:
        with self._statistics.backend.session():
            return replace(self._model, **settings)._objective(self._statistics)

    def _penalties(self, objective: Objective, point: Params) -> dict[str, float]:
        usual, profile = objective.penalty, self._statistics.profile
        mean_length = 2 * profile.entries / (profile.users + profile.items)
        per_entry = usual.per_entry or NEGLIGIBLE * usual.constant / mean_length
        terms = {
            "constant": usual.constant * point["constant_penalty_times"],
            "per_entry": per_entry * point["entry_penalty_times"],
        }
        if objective.bias_penalty is not None:
            terms["bias"] = objective.bias_penalty.constant * point["bias_penalty_times"]
        return {name: _rounded(value) for name, value in terms.items()}


def _rounded(value: float) -> float:
    """Short enough to type again."""
    return float(f"{value:.4g}")
