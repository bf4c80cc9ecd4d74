"""What every model promises on every device. The data is tiny, since the interpreter takes 20 ms a row."""

import pickle

import numpy as np
import pytest
import scipy.sparse

import tritonmf as tmf

SETTINGS = {"factors": 3, "iterations": 4, "regularization": 0.1}


def clusters():
    """Users 0 to 4 like items 0 to 3, and users 5 to 9 items 4 to 7. User 10 and item 8 have no entries."""
    users, items = np.indices((10, 8)).reshape(2, -1)
    liked = (users < 5) == (items < 4)
    kept = (users + 2 * items) % 5 != 0
    values = np.where(liked, 5.0, 0.0) - 0.1 * (users % 3) * liked
    return scipy.sparse.coo_array((values[kept], (users[kept], items[kept])), shape=(11, 9))


@pytest.fixture(scope="module")
def fits():
    return {}


@pytest.fixture
def model(kind, device, fits):
    if (kind, device) not in fits:
        iterations = {"iterations": 20} if kind is tmf.SGD else {}
        fits[kind, device] = kind(**SETTINGS | iterations, device=device).fit(clusters())
    return fits[kind, device]


def test_the_fitted_attributes(model, device):
    assert model.user_factors.shape == (11, 3)
    assert model.item_factors.shape == (9, 3)
    assert model.user_factors.dtype == model.item_biases.dtype == np.float32
    assert model.user_ids.tolist() == list(range(11))
    assert [record.iteration for record in model.history] == list(range(1, model.iterations + 1))
    assert all(record["seconds"] >= 0 for record in model.history)
    assert model.plan.device.startswith(device)
    assert model.plan.config_source == "heuristic"
    assert "11 users × 9 items" in str(model.plan)


def test_the_best_unseen_item_is_in_the_users_cluster(model):
    assert model.recommend([0, 1, 6, 7], k=1).items.tolist() == [0, 2, 7, 4]


def test_rows_without_entries_are_zero_and_never_listed_first(model):
    assert not model.user_factors[10].any()
    assert not model.item_factors[8].any()
    assert 8 not in model.recommend(list(range(10)), k=1, exclude_seen=False).items


def test_predict_is_the_inner_product_plus_biases(model, scores):
    users, items = np.indices((11, 9)).reshape(2, -1)
    np.testing.assert_allclose(model.predict(users, items, clip=False), scores(model).ravel(), atol=1e-5)


def test_loss_is_the_stated_objective(model, scores):
    data, predicted = clusters(), scores(model)
    sizes = [
        np.square(factors).sum(1) + biases**2
        for factors, biases in (
            (model.user_factors, model.user_biases),
            (model.item_factors, model.item_biases),
        )
    ]
    if model.implicit:
        confidence = 1 + model.plan.alpha * np.log1p(data.toarray())
        expected = (confidence * ((data.toarray() > 0) - predicted) ** 2).sum() + 0.1 * sum(
            map(np.sum, sizes)
        )
    else:
        errors = data.data - predicted[data.row, data.col]
        expected = errors @ errors + 0.1 * (sizes[0][data.row].sum() + sizes[1][data.col].sum())
    assert model.loss(data) == pytest.approx(expected, rel=1e-5)


def test_every_device_reaches_the_cpus_objective(model):
    on_cpu = type(model)(**model.get_params() | {"device": "cpu"}).fit(clusters())
    # SGD takes its samples in another order on each backend.
    assert model.loss(clusters()) == pytest.approx(
        on_cpu.loss(clusters()), rel=0.05 if model.name == "sgd" else 0.005
    )


def test_a_saved_or_pickled_model_answers_the_same(model, tmp_path):
    model.save(tmp_path / "model.tmf")
    for copy in (tmf.load(tmp_path / "model.tmf"), pickle.loads(pickle.dumps(model))):
        assert type(copy) is type(model)
        assert (copy.get_params(), copy.plan, copy.history) == (model.get_params(), model.plan, model.history)
        np.testing.assert_array_equal(copy.item_factors, model.item_factors)
        assert copy.recommend([0, 6], k=1).items.tolist() == [0, 7]


def test_one_entry_and_more_factors_than_users(kind, device):
    model = kind(factors=5, iterations=2, device=device).fit(tmf.Interactions(["ana"], ["tea"], [4.0]))
    predicted = model.predict(["ana"], ["tea"], clip=False)[0]
    assert 0 < predicted <= 1 if model.implicit else predicted == pytest.approx(4, abs=0.05)


@pytest.mark.parametrize(("name", "kind"), [("ml-latest-small", tmf.ALS), ("lastfm-2k", tmf.ImplicitALS)])
def test_exact_solves_of_real_data_agree_with_the_cpu(real_data, triton_device, scores, name, kind):
    data = tmf.read(real_data / name / "train.csv.gz")
    for codes in ("item_codes", "user_codes"):
        counts = np.bincount(getattr(data, codes))
        data = data[np.isin(getattr(data, codes), np.argsort(-counts, kind="stable")[:20])]
    settings = {
        "factors": 10,
        "iterations": 2,
        "solver": "exact",
        "precision": "float32",
        "regularization": 0.1,
    }
    found, expected = (scores(kind(**settings, device=device).fit(data)) for device in (triton_device, "cpu"))
    np.testing.assert_allclose(found, expected, atol=2e-4)
