"""The rules that turn "auto" into numbers. They use the data alone; docs/models.md gives the reasons."""

from __future__ import annotations

import math

from tritonmf.models.statistics import Statistics
from tritonmf.objective import Confidence, Objective, Penalty

# For standardised ratings. Without biases the factors also carry the mean, which a constant would shrink.
RATING_PENALTY = Penalty(6, 0.04)
RATING_BIAS_PENALTY = Penalty(3)
UNCENTRED_PENALTY = Penalty(0, 0.15)

# The entries together weigh this much beside all the cells.
ENTRY_SHARE = 0.05


def given_penalty(regularization: float, scale: str) -> Penalty:
    return Penalty(per_entry=float(regularization)) if scale == "count" else Penalty(float(regularization))


def rating_objective(
    statistics: Statistics, regularization: float | str, regularization_scale: str, biases: bool
) -> Objective:
    mean = statistics.mean if biases else 0.0
    least, most = statistics.value_range
    spread = statistics.deviation if least < most else abs(most) or 1.0
    if isinstance(regularization, str):
        penalty = (RATING_PENALTY if biases else UNCENTRED_PENALTY).times(spread)
        bias_penalty = RATING_BIAS_PENALTY
    else:
        penalty = bias_penalty = given_penalty(regularization, regularization_scale)
    return Objective(penalty, bias_penalty if biases else None, mean=mean, scale=spread)


def implicit_objective(
    statistics: Statistics,
    regularization: float | str,
    regularization_scale: str,
    kind: str,
    alpha: float | str,
) -> Objective:
    users, items = statistics.active_shape
    entries = statistics.matrix.entry_count
    density = entries / (users * items)
    size = statistics.mean_of(lambda values: values.abs().log1p_() if kind == "log" else values.abs())
    offset = 0 if kind == "scaled" else 1
    if isinstance(alpha, str):
        alpha = (1 + ENTRY_SHARE / density - offset) / (size or 1.0)
        if kind == "scaled" and statistics.least_size:
            alpha = max(alpha, 1 / statistics.least_size)
    confidence = Confidence(kind, float(alpha))
    if not isinstance(regularization, str):
        return Objective(given_penalty(regularization, regularization_scale), confidence=confidence)

    mean_confidence, top = offset + alpha * size, statistics.top_singular_value
    # A random matrix of this density has singular values up to √d·(√m + √n).
    noise = 0.25 * mean_confidence * math.sqrt(density) * (math.sqrt(users) + math.sqrt(items))
    # More where a few items dominate, but never so much that the top direction is shrunk away.
    penalty = min(noise * (1 + 4 * top**2 / entries), max(noise, 0.15 * mean_confidence * top))
    return Objective(Penalty(penalty), confidence=confidence)
