"""Rating ALS against cmfrec: whole fits of one objective, with biases, from a COO matrix."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import tritonmf as tmf
from benchmarks import sets
from benchmarks.harness import OURS, Entrant
from benchmarks.peers import als as peers
from benchmarks.reaching import race_to_objective

ITERATIONS = 12

# (data, ranks, rounds)
CASES = (
    ("ml-latest-small", (32, 64, 128), 3),
    ("jester", (32, 64, 128), 3),
    ("ml-20m 1M", (10, 50, 100, 200, 512), 1),
    ("ml-20m 10M", (64,), 1),
)


def _ours(matrix: Any, factors: int, regularization: float, iterations: int) -> tuple[Any, ...]:
    model = tmf.ALS(factors=factors, regularization=regularization, iterations=iterations, device="cpu").fit(
        matrix
    )
    return model.global_mean, model.user_biases, model.item_biases, model.user_factors, model.item_factors


def _squared_error(model: tuple[Any, ...], users: np.ndarray, items: np.ndarray, values: np.ndarray) -> float:
    mean, user_biases, item_biases, user_factors, item_factors = model
    total = 0.0
    for first in range(0, len(values), 1 << 16):
        u, i, v = (column[first : first + (1 << 16)] for column in (users, items, values))
        scores = (
            mean + user_biases[u] + item_biases[i] + np.einsum("ef,ef->e", user_factors[u], item_factors[i])
        )
        total += float(np.square(scores - v, dtype=np.float64).sum())
    return total


def _quality(train: Any, test: Any, regularization: float, model: tuple[Any, ...]) -> dict[str, float]:
    objective = _squared_error(model, train.user_codes, train.item_codes, train.values)
    for codes, biases, factors in zip(
        (train.user_codes, train.item_codes), model[1:3], model[3:], strict=True
    ):
        objective += regularization * float(np.bincount(codes) @ (biases**2 + np.square(factors).sum(1)))
    users, items = train.user_index.find(test.users), train.item_index.find(test.items)
    known = (users >= 0) & (items >= 0)
    error = _squared_error(model, users[known], items[known], test.values[known])
    return {"objective": objective, "rmse": (error / int(known.sum())) ** 0.5}


def _entrant(
    fit: Callable[[int], Any], quality: Callable[[Any], dict[str, float]], iterations: int
) -> Entrant:
    return Entrant(partial(fit, iterations), quality)


def run(quick: bool) -> Iterator[dict]:
    fits = {OURS: _ours} | ({"cmfrec": peers.cmfrec} if peers.installed("cmfrec") else {})
    for name, ranks, rounds in [("tiny", (8,), 1)] if quick else CASES:
        if not sets.available(name):
            continue
        train, test = sets.load(name, implicit=False)
        matrix, regularization = sets.as_matrix(train).tocoo(), 0.08 * float(train.values.std())
        quality = partial(_quality, train, test, regularization)
        for factors in ranks:
            _ours(matrix, factors, regularization, 1)
            entrants = {
                who: partial(_entrant, partial(fit, matrix, factors, regularization), quality)
                for who, fit in fits.items()
            }
            yield race_to_objective(f"{factors} factors", name, entrants, ITERATIONS, rounds)
