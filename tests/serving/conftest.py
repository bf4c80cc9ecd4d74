"""Small models with random factors, which need no fit."""

from dataclasses import replace

import numpy as np
import pytest

import tritonmf as tmf
from tritonmf.devices import resolve_device
from tritonmf.objective import Confidence, Objective, Penalty
from tritonmf.serving.history import events_of

RATINGS = Objective(Penalty(0.5, 0.1), Penalty(2, 0.05), mean=3.0, scale=1.2)
PLAYS = Objective(Penalty(1.5), confidence=Confidence("linear", 4.0))


@pytest.fixture
def data():
    """24 users with integer ids and from 1 to 30 events, some repeated, on 40 items with text ids."""
    random = np.random.default_rng(0)
    users = np.repeat(np.arange(24) * 10, np.resize([1, 3, 6, 12, 30], 24))
    items = random.permutation(np.r_[np.arange(40), random.integers(0, 40, len(users) - 40)])
    order = random.permutation(len(users))
    return tmf.Interactions(
        users[order], [f"i{item:02}" for item in items], random.integers(0, 6, len(users))
    )


@pytest.fixture
def build():
    """A function from training data to a model. Further keywords replace fields of its `Fitted`."""

    def build(data, implicit=False, device="cpu", factors=7, **fields):
        random = np.random.default_rng(1)
        x, y = (random.normal(0, 0.5, (rows, factors)) for rows in data.shape)
        kind = tmf.ImplicitALS if implicit else tmf.ALS
        model = kind.from_factors(x, y, user_ids=data.user_ids, item_ids=data.item_ids)
        model.set_params(**({} if implicit else {"biases": True}))
        defaults = {"events": events_of(data, data.user_index, data.item_index), "objective": PLAYS}
        if not implicit:
            user_biases, item_biases = (random.normal(0, 0.5, rows).astype(np.float32) for rows in data.shape)
            defaults |= {"objective": RATINGS, "value_range": (0.0, 5.0)}
            defaults |= {"user_biases": user_biases, "item_biases": item_biases}
        model._adopt(replace(model._fitted, **defaults | fields), resolve_device(device), model.plan, [])
        return model

    return build


@pytest.fixture(params=["ratings", "implicit"])
def implicit(request):
    return request.param == "implicit"


@pytest.fixture
def model(build, data, implicit):
    return build(data, implicit)


@pytest.fixture
def dense():
    """A function from a model to all its scores in float64."""

    def dense(model):
        products = model.user_factors.astype(float) @ model.item_factors.T
        return products + model.user_biases[:, None] + model.item_biases + model.global_mean

    return dense


@pytest.fixture
def matrix():
    """A function from a model and data to the merged values of its cells, NaN where there is no entry."""

    def matrix(model, data, duplicates=None):
        merged = data.to_pandas().groupby(["user", "item"])["value"].agg(duplicates or model.duplicates)
        return merged.unstack().reindex(index=model.user_ids, columns=model.item_ids).to_numpy(float)

    return matrix
