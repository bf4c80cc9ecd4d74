"""Everything that a fitted model answers, beside `implicit` holding the same trained factors."""

from __future__ import annotations

import copy
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse
from threadpoolctl import ThreadpoolController

import tritonmf as tmf
from benchmarks import sets
from benchmarks.harness import OURS, Entrant, race
from benchmarks.peers import als as peers
from benchmarks.suites.implicit_als import Problem

CASES = (("lastfm-2k", 50), ("gowalla", 64), ("ml-20m 10M", 100))

# Calls about one user or item are timed over this many different ones.
SINGLES = 100

Tasks = dict[str, tuple[Callable[[], Any], int]]


def _each(call: Callable[[int], Any], ids: list[int]) -> tuple[Callable[[], Any], int]:
    return (lambda: [call(one) for one in ids]), len(ids)


def _ours(model: Any, matrix: Any, test: Any, users: list[int], items: list[int], folder: Path) -> Tasks:
    histories = {user: matrix[user] for user in users}
    events = {user: tmf.Interactions([user], [item], [20.0]) for user, item in zip(users, items, strict=True)}
    item_of, changing = dict(zip(users, items, strict=True)), copy.copy(model)
    pairs = matrix.tocoo().coords
    return {
        "recommend, one user": _each(model.recommend, users),
        "recommend, all users": (model.recommend, 1),
        "similar_items, one item": _each(model.similar_items, items),
        "similar_items, all items": (partial(model.similar_items, model.item_ids), 1),
        "recommend_for, one user": _each(lambda user: model.recommend_for(histories[user]), users),
        "update, one event": _each(lambda user: changing.update(events[user]), users),
        "explain": _each(lambda user: model.explain(user, item_of[user]), users),
        "predict, the training pairs": (partial(model.predict, *pairs), 1),
        "loss": (partial(model.loss, matrix), 1),
        "evaluate": (partial(model.evaluate, test), 1),
        "save": (partial(model.save, folder / "model.tmf"), 1),
        "save, the peer with its history too": (partial(model.save, folder / "model.tmf"), 1),
        "load and one recommend": (lambda: tmf.load(folder / "model.tmf").recommend(users[0]), 1),
    }


def _theirs(ours: Any, matrix: Any, test: Any, users: list[int], items: list[int], folder: Path) -> Tasks:
    from implicit.cpu._als import calculate_loss
    from implicit.evaluation import ranking_metrics_at_k

    model = peers.implicit_model(matrix, ours.factors, ours.regularization, 0)
    model.user_factors, model.item_factors = ours.user_factors.copy(), ours.item_factors.copy()
    histories, item_of = {user: matrix[user] for user in users}, dict(zip(users, items, strict=True))
    changing, threads = copy.deepcopy(model), model.num_threads
    factors = model.user_factors, model.item_factors

    def save_with_history() -> None:
        model.save(folder / "model.npz")
        scipy.sparse.save_npz(folder / "history.npz", matrix, compressed=False)

    return {
        "recommend, one user": _each(lambda user: model.recommend(user, histories[user]), users),
        "recommend, all users": (partial(model.recommend, np.arange(matrix.shape[0]), matrix), 1),
        "similar_items, one item": _each(model.similar_items, items),
        "similar_items, all items": (partial(model.similar_items, np.arange(matrix.shape[1])), 1),
        "recommend_for, one user": _each(
            lambda user: model.recommend(0, histories[user], recalculate_user=True), users
        ),
        "update, one event": _each(lambda user: changing.partial_fit_users([user], histories[user]), users),
        "explain": _each(lambda user: model.explain(user, matrix, item_of[user]), users),
        "loss": (partial(calculate_loss, matrix, *factors, ours.regularization, num_threads=threads), 1),
        "evaluate": (partial(ranking_metrics_at_k, model, matrix, test, 10, False, threads), 1),
        "save": (partial(model.save, folder / "model.npz"), 1),
        "save, the peer with its history too": (save_with_history, 1),
        "load and one recommend": (
            lambda: type(model).load(folder / "model.npz").recommend(users[0], histories[users[0]]),
            1,
        ),
    }


def _entrants(task: str, tasks: dict[str, Tasks]) -> dict[str, Entrant]:
    """BLAS threads help `implicit` with some single queries, and fight its own threads elsewhere."""
    entrants = {who: Entrant(own[task][0], calls=own[task][1]) for who, own in tasks.items() if task in own}
    if (threaded := entrants.get("implicit")) is not None:
        limited = ThreadpoolController().wrap(limits=1, user_api="blas")(lambda: threaded.run())
        entrants["implicit"] = Entrant(limited, calls=threaded.calls)
        if task.startswith(("recommend, one", "similar_items, one", "load")):
            entrants["implicit, BLAS threads"] = threaded
    return entrants


def run(quick: bool) -> Iterator[dict]:
    for name, factors in [("tiny", 8)] if quick else CASES:
        if not sets.available(name):
            continue
        problem = Problem(name)
        train, matrix = problem.train, problem.matrix
        model = tmf.ImplicitALS(factors=factors, **problem.settings).fit(matrix)
        codes = np.stack(
            [train.user_index.find(problem.test.users), train.item_index.find(problem.test.items)]
        )
        codes = codes[:, (codes >= 0).all(0)]
        test = sets.as_matrix(
            tmf.Interactions.from_codes(train.user_index, train.item_index, *codes, np.ones(codes.shape[1]))
        )
        random = np.random.default_rng(0)
        users, items = (random.choice(size, SINGLES, replace=False).tolist() for size in matrix.shape)
        with tempfile.TemporaryDirectory() as folder:
            arguments = model, matrix, test, users, items, Path(folder)
            tasks = {OURS: _ours(*arguments)} | (
                {"implicit": _theirs(*arguments)} if peers.installed("implicit") else {}
            )
            for task in tasks[OURS]:
                yield race(task, f"{name}, {factors} factors", _entrants(task, tasks), 1 if quick else 3)
