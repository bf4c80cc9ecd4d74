"""The rules that turn "auto" into numbers. They use the data alone; docs/models.md gives the reasons."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from tritonmf.objective import Confidence, Objective, Penalty

if TYPE_CHECKING:
    from tritonmf.models.arguments import Regularization
    from tritonmf.models.statistics import Statistics

# For standardised ratings.
RATING_PENALTY = Penalty(6, 0.037)
RATING_BIAS_PENALTY = Penalty(3)

# Without biases the factors carry the mean, which a constant penalty would take from short rows. As far as
# they do, the constant gives way to this much more for each entry.
MEAN_PENALTY = 0.11

# Below this many entries even a perfect pattern has singular values under the usual penalty.
SMALL_MATRIX = 1600

# Users with fewer entries than this, on average, need more weight on each and a firmer penalty.
AMPLE_HISTORY = 25

# The entries together weigh this much beside all the cells.
ENTRY_SHARE = 0.04


def given_penalty(regularization: float | Mapping[str, float], scale: str, bias: bool = False) -> Penalty:
    """The penalty on a row's factors, or on its bias, that the user's numbers stand for."""
    if isinstance(regularization, Mapping):
        terms = ("bias",) if bias else ("constant", "per_entry")
        return Penalty(*(float(regularization.get(term, 0)) for term in terms))
    return Penalty(per_entry=float(regularization)) if scale == "count" else Penalty(float(regularization))


def rating_objective(
    statistics: Statistics,
    regularization: Regularization,
    regularization_scale: str,
    biases: bool,
    factors: int,
) -> Objective:
    mean = statistics.mean if biases else 0.0
    least, most = statistics.value_range
    spread = statistics.deviation if least < most else abs(most) or 1.0
    if not isinstance(regularization, str):
        penalty = given_penalty(regularization, regularization_scale)
        bias_penalty = given_penalty(regularization, regularization_scale, bias=True) if biases else None
        return Objective(penalty, bias_penalty, mean=mean, scale=spread)

    from tritonmf.models import noise  # It needs torch, which `from_factors` does without.

    carried = 0.0 if biases else statistics.mean**2 / (statistics.mean**2 + spread**2)
    constant, per_entry = RATING_PENALTY.constant, RATING_PENALTY.per_entry
    penalty = Penalty((1 - carried) * constant, per_entry + carried * MEAN_PENALTY).times(spread)
    usual = Objective(penalty, RATING_BIAS_PENALTY if biases else None, mean=mean, scale=spread)
    usual = _scaled(usual, min(1.0, math.sqrt(statistics.profile.entries / SMALL_MATRIX)))
    share = noise.penalty_share(statistics.dense_core(noise.CORE_ENTRIES), usual, factors)
    return replace(_scaled(usual, share), opening_factor=1 / share)


def _scaled(objective: Objective, share: float) -> Objective:
    bias_penalty = objective.bias_penalty and objective.bias_penalty.times(share)
    return replace(objective, penalty=objective.penalty.times(share), bias_penalty=bias_penalty)


def implicit_objective(
    statistics: Statistics,
    regularization: Regularization,
    regularization_scale: str,
    kind: str,
    alpha: float | str,
) -> Objective:
    users, items = statistics.active_shape
    entries = statistics.profile.entries
    density = entries / (users * items)
    size = statistics.mean_of(lambda values: values.abs().log1p_() if kind == "log" else values.abs())
    sparseness = max(0.0, 1 - entries / users / AMPLE_HISTORY)
    offset = 0 if kind == "scaled" else 1
    if isinstance(alpha, str):
        alpha = (1 + (1 + 12 * sparseness) * ENTRY_SHARE / density - offset) / (size or 1.0)
        if kind == "scaled" and statistics.least_size:
            alpha = max(alpha, 1 / statistics.least_size)
    confidence = Confidence(kind, float(alpha))
    if not isinstance(regularization, str):
        return Objective(given_penalty(regularization, regularization_scale), confidence=confidence)

    # A direction survives if its singular value is above about λ over the mean confidence.
    top = statistics.top_singular_value
    chance = math.sqrt(density) * (math.sqrt(users) + math.sqrt(items))  # σ₁ of a random matrix, centred
    # More where a few items dominate, or where users are too sparse to tell structure from chance; but
    # never so much that the top direction is shrunk away.
    cut = max(
        0.3 * chance,
        min(0.3 * chance * (1 + 4 * top**2 / entries), 0.18 * top),
        min(1.2 * sparseness * chance, 0.4 * top),
    )
    return Objective(Penalty((offset + alpha * size) * cut), confidence=confidence)
