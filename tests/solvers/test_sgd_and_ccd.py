"""What whole fits by SGD and CCD++ must both do, on the CPU."""

from functools import partial

import numpy as np
import pytest
import scipy.sparse

import tritonmf as tmf


@pytest.fixture(params=[tmf.SGD, tmf.CCD])
def kind(request):
    return partial(request.param, device="cpu")


def scores(model, data):
    return model.predict(data.users, data.items, clip=False)


def test_defaults_come_within_two_percent_of_als_at_any_scale(kind, real_ratings):
    train, test, als_rmse = real_ratings
    rmse = kind().fit(train).evaluate(test)["rmse"]
    assert rmse < 1.02 * als_rmse
    train, test = (tmf.Interactions(part.users, part.items, part.values * 1000) for part in (train, test))
    assert kind().fit(train).evaluate(test)["rmse"] == pytest.approx(1000 * rmse, rel=1e-3)


@pytest.mark.parametrize(
    "settings",
    [
        {"regularization": 0.1},
        {"regularization": 3.0, "regularization_scale": "none"},
        {"regularization": 0.1, "biases": False},
    ],
    ids=str,
)
def test_the_objective_is_that_of_als(kind, planted, settings):
    train, _ = planted()
    least = tmf.ALS(factors=4, iterations=60, solver="exact", device="cpu", **settings).fit(train).loss(train)
    assert kind(factors=4, iterations=80, **settings).fit(train).loss(train) == pytest.approx(least, rel=5e-3)


@pytest.mark.parametrize("factors", [3, 31, 33, 130])
def test_planted_structure_is_found_at_any_rank(kind, planted, factors):
    train, test = planted()
    model = kind(factors=factors).fit(train)
    assert model.user_factors.shape == (150, factors)
    assert model.evaluate(test)["rmse"] < 0.45


def test_the_largest_rank_fits(kind, planted):
    train, _ = planted(users=12, items=10, density=0.9)
    model = kind(factors=4096, iterations=3, regularization=0.01).fit(train)
    assert np.std(scores(model, train) - train.values) < 0.6 * np.std(train.values)


def test_nonnegative_factors_fit_nonnegative_ratings(kind):
    random = np.random.default_rng(0)
    ratings = random.random((80, 3)) @ random.random((3, 60))
    data = tmf.Interactions(*np.indices(ratings.shape).reshape(2, -1), ratings.ravel())
    model = kind(factors=8, iterations=30, regularization=1e-3, biases=False, nonnegative=True).fit(data)
    assert model.user_factors.min() >= 0 and model.item_factors.min() >= 0
    assert np.std(scores(model, data) - data.values) < 0.1 * ratings.std()


TWO_CLUSTERS = np.where(np.equal.outer(np.arange(5) < 2, np.arange(5) < 2), 5.0, 1.0)


@pytest.mark.parametrize("settings", [{}, {"regularization": 0}, {"biases": False}], ids=str)
@pytest.mark.parametrize(
    "ratings", [np.array([[4.0]]), np.full((6, 7), -3.0), TWO_CLUSTERS], ids=["one", "equal", "clusters"]
)
def test_tiny_matrices_are_reproduced(kind, ratings, settings):
    data = tmf.Interactions(*np.indices(ratings.shape).reshape(2, -1), ratings.ravel())
    np.testing.assert_allclose(scores(kind(**settings).fit(data), data), data.values, rtol=0.1, atol=0.2)


@pytest.mark.parametrize("settings", [{}, {"biases": False}, {"nonnegative": True}], ids=str)
@pytest.mark.parametrize("warm", [False, True])
def test_rows_without_entries_end_at_zero(kind, settings, warm):
    matrix = scipy.sparse.csr_array(([4.0, 1.0, 3.0, 5.0], ([0, 0, 2, 2], [0, 3, 0, 1])), shape=(4, 5))
    model = kind(factors=5, regularization=0, **settings)
    if warm:
        model.fit(scipy.sparse.csr_array(np.arange(1.0, 21).reshape(4, 5)))
    model.fit(matrix, warm_start=warm)
    assert not model.user_factors[[1, 3]].any() and not model.item_factors[[2, 4]].any()
    assert not model.user_biases[[1, 3]].any() and not model.item_biases[[2, 4]].any()
    assert model.user_factors[[0, 2]].any()


def test_rows_that_few_entries_connect_agree_on_the_sign_of_the_mean(kind):
    pairs = tmf.Interactions(np.arange(200), np.arange(200), 4 + np.arange(200) % 2)
    model = kind(factors=8, biases=False, regularization=0.05).fit(pairs)
    assert model.predict(np.arange(200), np.arange(200)[::-1], clip=False).min() > 3


def test_a_resumed_fit_is_the_uninterrupted_one(kind, planted, tmp_path):
    train, _ = planted()
    path = tmp_path / "fit.checkpoint"

    def interrupt(record):
        if record.iteration == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        kind(factors=8).fit(train, checkpoint=path, callback=interrupt)
    seen = []
    resumed = kind(factors=8).fit(
        train, checkpoint=path, callback=lambda record: seen.append(record.iteration)
    )
    assert seen[0] == 3
    np.testing.assert_array_equal(resumed.user_factors, kind(factors=8).fit(train).user_factors)


def test_a_warm_start_carries_on(kind, planted):
    train, _ = planted()
    model = kind(factors=4, regularization=0.1).fit(train)
    cold = kind(factors=4, regularization=0.1, iterations=1).fit(train)
    assert model.set_params(iterations=1).fit(train, warm_start=True).loss(train) < 0.95 * cold.loss(train)


@pytest.mark.parametrize(
    ("kind", "settings", "named"),
    [
        (tmf.SGD, {"learning_rate": 0}, "learning_rate"),
        (tmf.SGD, {"decay": -1}, "decay"),
        (tmf.SGD, {"schedule": "fastest"}, "schedule"),
        (tmf.SGD, {"precision": "float16"}, "needs a GPU"),
        (tmf.SGD, {"config": {"workers": 0}}, "workers"),
        (tmf.CCD, {"inner_iterations": 0}, "inner_iterations"),
        (tmf.CCD, {"precision": "float16"}, "float16"),
        (tmf.CCD, {"config": "bals"}, "ALS"),
    ],
)
def test_a_setting_that_cannot_be_honoured_is_refused(kind, settings, named, planted):
    with pytest.raises(ValueError, match=named):
        kind(device="cpu", **settings).fit(planted()[0])
