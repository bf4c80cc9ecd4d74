"""The steps of `protocols/sgd.py`, as if taken one after another."""

from __future__ import annotations

import numpy as np
import torch

from tritonmf.configs.base import KernelConfig
from tritonmf.configs.case import Case, Hardware
from tritonmf.layout.rows import CompressedRows
from tritonmf.layout.samples import ITEM, USER, VALUE, Grid, Samples, arrange, wavefront
from tritonmf.protocols.sgd import Epoch, Learner
from tritonmf.reference.backend import as_float64


class Kernels:
    """It follows the wavefront of any backend's `Samples`, on tables of any stride, on any device."""

    def __init__(
        self, case: Case, config: KernelConfig | None = None, hardware: Hardware | None = None
    ) -> None:
        self.stride = case.factors
        self._least = 0.0 if case.nonnegative else -np.inf

    def arrange(self, rows: CompressedRows, seed: int) -> Samples:
        return arrange(rows, Grid(workers=1), seed)

    def run_epoch(self, samples: Samples, users: Learner, items: Learner, epoch: Epoch) -> None:
        spans = wavefront(samples, epoch.seed, epoch.number).reshape(-1, 2).tolist()
        records = samples.records.cpu().numpy()[np.concatenate([np.arange(*span) for span in spans])]
        sides = _Side(users), _Side(items)
        for batch in _independent_batches(records, len(users.factors), len(items.factors)):
            self._step(batch, *sides, epoch.gain_limit)
        for side, learner in zip(sides, (users, items), strict=True):
            learner.factors.copy_(torch.from_numpy(side.factors))
            if learner.biases is not None:
                learner.biases.copy_(torch.from_numpy(side.biases))

    def _step(self, records: np.ndarray, users: _Side, items: _Side, gain_limit: float) -> None:
        u, i, values = records[:, USER], records[:, ITEM], records.view(np.float32)[:, VALUE]
        x, y = users.factors[u], items.factors[i]
        errors = values - users.biases[u] - items.biases[i] - (x * y).sum(axis=1)
        moves = (users, u, x, y), (items, i, y, x)
        gains = sum(
            side.rate[rows] * ((other**2).sum(axis=1) + abs(errors)) + side.bias_rate[rows]
            for side, rows, _, other in moves
        )
        errors /= np.maximum(gains / gain_limit, 1)
        for side, rows, own, other in moves:
            moved = side.keep[rows, None] * (own + (side.rate[rows] * errors)[:, None] * other)
            side.factors[rows] = np.maximum(moved, self._least)
            side.biases[rows] = side.bias_keep[rows] * (side.biases[rows] + side.bias_rate[rows] * errors)


class _Side:
    def __init__(self, learner: Learner) -> None:
        self.factors = as_float64(learner.factors)
        self.biases = np.zeros(len(self.factors)) if learner.biases is None else as_float64(learner.biases)
        self.rate, self.keep, self.bias_rate, self.bias_keep = as_float64(learner.rates).T


def _independent_batches(records: np.ndarray, users: int, items: int) -> list[np.ndarray]:
    """Batches in which no row repeats. A sample comes after every earlier one that shares a row with it."""
    user_levels, item_levels, levels = [0] * users, [0] * items, []
    for user, item, _ in records.tolist():
        level = user_levels[user] = item_levels[item] = max(user_levels[user], item_levels[item]) + 1
        levels.append(level)
    return np.split(records[np.argsort(levels)], np.bincount(levels).cumsum()[1:-1])
