"""Learning from a trial's parts, which are timed apart.

A part (a half-step, one kernel in it, the layout) depends on few of the fields. So each gets a small model of
its own, on the fields that explain it, and a trial that was slow overall still teaches about its fast parts.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from tritonmf.autotune.space import Axis

RIDGE = 0.3

# Added to a part's seconds before the logarithm, as a share of a whole trial: a kernel may not run at all.
FLOOR_SHARE = 0.02


class PartModel:
    """Predicts the seconds of points, which are rows of positions on each axis."""

    def __init__(
        self, axes: Sequence[Axis], points: np.ndarray, parts: Sequence[Mapping[str, float]]
    ) -> None:
        self._axes = axes
        names = sorted({name for timings in parts for name in timings})
        seconds = np.array([[timings.get(name, 0.0) for name in names] for timings in parts])
        targets = np.log(seconds + FLOOR_SHARE * seconds.sum(axis=1).min())
        features = self._features(points)
        self._fits = [_select(features, target) for target in targets.T]

    def predict(self, points: np.ndarray) -> np.ndarray:
        features = self._features(points)
        return np.sum([np.exp(_design(features, used) @ weights) for used, weights in self._fits], axis=0)

    def _features(self, points: np.ndarray) -> list[np.ndarray]:
        """A number is coded by the steps that it has passed, so that neighbours behave alike."""
        features = []
        for axis, positions in zip(self._axes, points.T, strict=True):
            levels = np.arange(len(axis.values))
            features.append(
                positions[:, None] >= levels[1:] if axis.ordered else positions[:, None] == levels
            )
        return features


def _design(features: list[np.ndarray], used: list[int]) -> np.ndarray:
    return np.hstack([np.ones((len(features[0]), 1)), *(features[axis] for axis in used)])


def _select(features: list[np.ndarray], target: np.ndarray) -> tuple[list[int], np.ndarray]:
    """Take axes one by one while each lowers the leave-one-out error."""
    used: list[int] = []
    error, weights = _ridge(_design(features, used), target)
    while fits := {
        axis: _ridge(_design(features, [*used, axis]), target)
        for axis in range(len(features))
        if axis not in used
    }:
        best = min(fits, key=lambda axis: fits[axis][0])
        if fits[best][0] >= error:
            break
        used.append(best)
        error, weights = fits[best]
    return used, weights


def _ridge(design: np.ndarray, target: np.ndarray) -> tuple[float, np.ndarray]:
    """The leave-one-out error and the weights. The first column is the intercept, which is not shrunk."""
    penalty = np.diag([0.0] + [RIDGE] * (design.shape[1] - 1))
    solver = np.linalg.solve(design.T @ design + penalty, design.T)
    weights = solver @ target
    leverage = np.einsum("ij,ji->i", design, solver)
    return float(np.mean(((target - design @ weights) / (1 - leverage)) ** 2)), weights
