"""What the tests run, in this process or in a cluster's workers. Each job takes the group first."""

import os
import signal
from functools import cache
from types import SimpleNamespace

import numpy as np

import tritonmf as tmf
from tests.scale.simulated_gpu import simulated_gpu
from tritonmf.cpu.threads import thread_count
from tritonmf.data.ids import Ids
from tritonmf.models.workload import Workload

# Far more users than items makes ALS sum Grams across processes, and so does the reverse.
SHAPES = {
    "even": (300, 200, 12_000),
    "tall": (1200, 40, 14_000),
    "wide": (40, 1200, 14_000),
    "large": (1500, 600, 120_000),
    "tiny": (14, 9, 70),
    "tiny tall": (30, 3, 70),
}


@cache
def dataset(name):
    """Noisy low-rank ratings with long-tailed rows, in random order, some of the rows being empty."""
    if name == "one user":  # Nearly all its entries are one user's, so some processes get none.
        items = np.arange(60)
        return tmf.Interactions([0] * 58 + [1] * 2, items % 58, 1.0 + items % 5)
    if name == "diagonal":  # No two samples share a row, so SGD's order makes no difference.
        return tmf.Interactions(range(24), np.arange(24) * 5 % 24, [1.0, 5.0, 2.0] * 8)
    if name == "tiny wide":
        tall = dataset("tiny tall")
        return tmf.Interactions(tall.items, tall.users, tall.values)
    users, items, entries = SHAPES[name]
    random = np.random.default_rng(0)
    weights = np.outer(*(random.lognormal(0, 0.7, count) for count in (users, items)))
    weights[users // 2] = weights[:, items // 2 if items > 3 else slice(0)] = 0
    cells = random.choice(users * items, entries, replace=False, p=(weights / weights.sum()).ravel())
    rows, columns = np.divmod(cells, items)
    x, y = (random.normal(size=(count, 3)) for count in (users, items))
    values = 3 + 0.5 * (x[rows] * y[columns]).sum(1) + random.normal(0, 0.5, entries)
    return tmf.Interactions.from_codes(Ids.range(users), Ids.range(items), rows, columns, values)


def tenth_of(name):
    """A tenth of the bytes of a data set's ids and values."""
    return 12 * len(dataset(name)) // 10


def summary(model):
    """What tests compare: the score of every cell, since ALS's basis is free."""
    scores = model.user_factors @ model.item_factors.T + model.user_biases[:, None] + model.item_biases
    lists = model.recommend(k=3)
    return SimpleNamespace(
        scores=scores + model.global_mean,
        plan=model.plan,
        history=model.history,
        recommended=(lists.queries, lists.items),
    )


def assert_same_model(results, expected):
    """All the processes have one model, which is the expected one within rounding.

    Scores are of the order of 1, and an iteration more or less moves them by 1e-2 on average. Rounding can
    tip a row over CG's threshold, as a reordering can too, so under CG a few scores may differ by a step.
    """
    errors = np.abs(results[0].scores - expected.scores)
    assert errors.mean() < 5e-5
    assert errors.max() < (2e-2 if expected.plan.get("solver") == "cg" else 1e-4)
    for result in results[1:]:
        np.testing.assert_array_equal(result.scores, results[0].scores)
        np.testing.assert_array_equal(result.recommended, results[0].recommended)
        assert result.history == results[0].history


def fit(group, kind, data, settings, options=None):
    data = dataset(data) if isinstance(data, str) else data
    model = getattr(tmf, kind)(**{"device": "cpu"} | settings)
    return summary(served_on_cpu(model.fit(data, group=group, **options or {})))


def fit_on_simulated_gpu(group, kind, data, settings, host_bytes=2**40):
    data = dataset(data) if isinstance(data, str) else data
    with simulated_gpu(host_bytes):
        model = getattr(tmf, kind)(device="interpreter", **settings).fit(data, group=group)
    return summary(served_on_cpu(model))


def served_on_cpu(model):
    """The interpreter would take longer over the recommendations than over the fit."""
    model._adopt(model._fitted, "cpu", model.plan, model.history)
    return model


def fit_differently(group, kind, datas, settings):
    """Each process takes its own element of the lists."""
    return fit(group, kind, datas[group.rank()], settings[group.rank()])


def fit_twice(group, kind, name, settings):
    model = getattr(tmf, kind)(device="cpu", **settings).fit(dataset(name)[::2], group=group)
    return summary(model.fit(dataset(name), group=group, warm_start=True))


def fit_until(group, kind, name, settings, options, rank, iteration, how):
    """One process alone has a callback, which at some iteration stops the fit, raises, or kills itself."""

    class Unpicklable(Exception):
        pass

    def callback(record):
        if record.iteration == iteration and how == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        if record.iteration == iteration and how == "raise":
            raise Unpicklable("interrupted")
        return record.iteration == iteration

    try:
        own = group is None or group.rank() == rank
        return fit(group, kind, name, settings, options | {"callback": callback if own else None})
    except Unpicklable as error:
        return str(error)


def observe(group, kind, name, settings):
    """The entries that this process's solver was given in each orientation, and its threads."""
    seen, original = {}, Workload.solver

    def solver(*arguments, **keywords):
        made = original(*arguments, **keywords)
        matrix = made.task.matrix
        seen.update(entries=(matrix.by_user.entry_count, matrix.by_item.entry_count), threads=thread_count())
        seen.update(rows=(len(made.users.factors), len(made.items.factors)))
        return made

    Workload.solver = solver
    try:
        fit(group, kind, name, settings)
    finally:
        Workload.solver = original
    return SimpleNamespace(**seen, threads_after=thread_count())
