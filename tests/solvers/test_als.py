"""What the ALS solver carries from one iteration to the next."""

from functools import partial

import numpy as np
import pytest

import tritonmf as tmf
from tritonmf.solvers import als

HIGH_RANK = {"factors": 200, "iterations": 6, "regularization": 0.1, "device": "cpu"}


@pytest.fixture(scope="module")
def ratings():
    return tmf.datasets.synthetic((300, 200, 9_000), device="cpu")


@pytest.fixture(params=[tmf.ALS, tmf.ImplicitALS])
def kind(request):
    return partial(request.param, factors=8, regularization=0.1, regularization_scale="count", device="cpu")


def test_relaxation_reaches_a_lower_objective_in_fewer_iterations(kind, ratings, monkeypatch):
    relaxed = kind(iterations=10).fit(ratings).loss(ratings)
    for name in ("IMPLICIT_RELAXATION", "RATING_RELAXATION"):
        monkeypatch.setattr(als, name, 1.0)
    assert relaxed < kind(iterations=15).fit(ratings).loss(ratings)


def test_each_relaxed_iteration_lowers_the_objective(kind, ratings):
    def loss_after(count):
        model = kind(iterations=20).fit(ratings, callback=lambda record: record.iteration == count)
        return model.loss(ratings)

    assert (np.diff([loss_after(count) for count in range(1, 9)]) < 0).all()


@pytest.mark.parametrize("patience", [None, 1])
def test_the_users_that_a_fit_keeps_are_the_solutions_of_their_rows(kind, ratings, patience, monkeypatch):
    monkeypatch.setattr(als, "CG_TOLERANCE", 1e-5)
    train, test = ratings.split(0.2)
    model = kind(iterations=30 if patience else 3, regularization=0.01)
    model.fit(train, validation=test, patience=patience)
    assert len(model.history) < 30
    np.testing.assert_allclose(model.user_vectors(data=train)[1], model.user_vectors()[1], atol=1e-3)


@pytest.mark.parametrize("last", [1, 3])
def test_the_users_of_a_stopped_fit_are_the_solutions_of_their_rows(kind, ratings, last, monkeypatch):
    monkeypatch.setattr(als, "CG_TOLERANCE", 1e-5)
    train, test = ratings.split(0.2)
    model = kind(iterations=20, regularization=0.01)
    model.fit(train, validation=test, callback=lambda record: record.iteration == last)
    np.testing.assert_allclose(model.user_vectors(data=train)[1], model.user_vectors()[1], atol=1e-3)
    recorded, name = ("ndcg@10", "ndcg") if model.implicit else ("rmse", "rmse")
    assert len(model.history) == last
    assert model.history[-1][recorded] == pytest.approx(model.evaluate(test)[name])


def test_a_fit_stopped_under_its_opening_penalties_solves_its_users_under_the_last_ones():
    random = np.random.default_rng(0)
    users, items = np.indices((60, 50)).reshape(2, -1)
    exact = tmf.Interactions(
        users, items, (random.normal(size=(60, 2)) @ random.normal(size=(2, 50))).ravel()
    )
    model = tmf.ALS(factors=4, solver="exact", device="cpu")
    model.fit(exact, callback=lambda record: record.iteration == 2)
    assert model._fitted.objective.opening_factor > 1
    np.testing.assert_allclose(model.user_vectors(data=exact)[1], model.user_vectors()[1], atol=1e-3)


def test_a_kept_basis_reaches_the_objective_of_one_changed_in_every_iteration(ratings, monkeypatch):
    kept = tmf.ALS(**HIGH_RANK).fit(ratings).loss(ratings)
    monkeypatch.setattr(als, "FACTORS_PER_BALANCE", HIGH_RANK["factors"])
    changed = tmf.ALS(**HIGH_RANK).fit(ratings).loss(ratings)
    assert kept != changed
    assert kept < 1.001 * changed


def test_a_checkpoint_resumes_with_the_kept_basis(ratings, tmp_path):
    def interrupt(record):
        if record.iteration == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        tmf.ALS(**HIGH_RANK).fit(ratings, checkpoint=tmp_path / "fit", callback=interrupt)
    resumed = tmf.ALS(**HIGH_RANK).fit(ratings, checkpoint=tmp_path / "fit")
    np.testing.assert_array_equal(resumed.user_factors, tmf.ALS(**HIGH_RANK).fit(ratings).user_factors)
