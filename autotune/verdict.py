"""Telling a real gain from noise, by rounds in which every finalist is measured in turn."""

from __future__ import annotations

import numpy as np
from scipy.special import stdtrit

FEWEST_ROUNDS = 3

# The chance that one challenger wins by noise alone.
FALSE_WINS = 0.02


def _trimmed(values: np.ndarray) -> np.ndarray:
    """Without a sixth at each end, which is where another program's bursts land."""
    cut = len(values) // 6
    return np.sort(values)[cut : len(values) - cut]


def typical(values: np.ndarray) -> float:
    return float(_trimmed(values).mean())


def clearly_above(gains: np.ndarray, margin: float) -> bool:
    """Whether paired gains pass the margin, and pass zero by a one-sided test of their trimmed mean."""
    if len(gains) < FEWEST_ROUNDS:
        return False
    kept = _trimmed(gains)
    # Tukey and McLaughlin (1963): the error of a trimmed mean comes from the clipped values.
    clipped = gains.clip(kept[0], kept[-1])
    standard_error = np.sqrt(clipped.var() * len(gains) / (len(kept) * (len(kept) - 1)))
    return bool(kept.mean() > max(margin, standard_error * stdtrit(len(kept) - 1, 1 - FALSE_WINS)))


def knock_out(scores: np.ndarray, margin: float) -> int:
    """The finalist left standing, from scores [rounds, finalists] in which more is better.

    The first holds the place, and each of the others in turn takes it only by clearly beating the holder.
    """
    holder = 0
    for challenger in range(1, scores.shape[1]):
        if clearly_above(scores[:, challenger] - scores[:, holder], margin):
            holder = challenger
    return holder
