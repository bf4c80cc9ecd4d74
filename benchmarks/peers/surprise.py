"""Surprise's SVD (Hug, JOSS 2020): biased matrix factorization by SGD, on one thread."""

from __future__ import annotations

import time
from importlib.util import find_spec

import numpy as np

from benchmarks.peers.libmf import Predictor
from tritonmf.data.interactions import Interactions


def available() -> bool:
    return find_spec("surprise") is not None


def fit(train: Interactions, factors: int = 64, iterations: int = 20) -> tuple[Predictor, float]:
    """A model with Surprise's default rates and penalties, and the seconds of `SVD.fit` alone."""
    from surprise import SVD, Trainset

    assert train.values is not None
    by_user: dict[int, list[tuple[int, float]]] = {user: [] for user in range(train.shape[0])}
    columns = train.user_codes.tolist(), train.item_codes.tolist(), train.values.tolist()
    for user, item, value in zip(*columns, strict=True):
        by_user[user].append((item, value))
    # SVD reads neither the items' lists nor the raw ids.
    entries = Trainset(by_user, {}, *train.shape, len(train), (min(columns[2]), max(columns[2])), {}, {})
    started = time.perf_counter()
    model = SVD(n_factors=factors, n_epochs=iterations, random_state=0).fit(entries)
    seconds = time.perf_counter() - started

    def predict(users: np.ndarray, items: np.ndarray) -> np.ndarray:
        scores = np.einsum("ef,ef->e", model.pu[users], model.qi[items])
        return scores + model.bu[users] + model.bi[items] + entries.global_mean

    return predict, seconds
