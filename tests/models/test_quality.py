"""Default settings give good models, from the data alone."""

import numpy as np
import pytest

import tritonmf as tmf

pytestmark = pytest.mark.filterwarnings("ignore:.*skipped")


def read(folder):
    return tmf.read(folder / "train.csv.gz"), tmf.read(folder / "test.csv.gz")


@pytest.mark.parametrize(("name", "most"), [("ml-latest-small", 0.840), ("jester", 4.03)])
def test_rmse_on_real_ratings(real_data, name, most):
    train, test = read(real_data / name)
    assert tmf.ALS().fit(train).evaluate(test)["rmse"] <= most


@pytest.mark.parametrize(("name", "least"), [("gowalla", 0.124), ("lastfm-2k", 0.280)])
def test_ndcg_on_real_plays(real_data, name, least):
    train, test = read(real_data / name)
    assert tmf.ImplicitALS().fit(train).evaluate(test, k=20)["ndcg"] >= least


def test_very_sparse_clicks_are_level_with_popularity(real_data):
    clicks = tmf.read(real_data / "formats" / "movietweetings" / "ratings.dat", value=False)
    gaps = []
    for seed in range(10):
        train, test = clicks.split(seed=seed)
        model = tmf.ImplicitALS().fit(train)
        gaps.append(model.evaluate(test, k=20)["ndcg"] - model.evaluate_baseline(test, k=20)["ndcg"])
    # Popularity is about 0.148, and the mean of ten gaps has a standard error of 0.0013.
    assert np.mean(gaps) > -0.0013


def test_sparse_plays_beat_popularity(real_data):
    train, test = read(real_data / "lastfm-2k")
    model = tmf.ImplicitALS().fit(train.split(0.1)[1])
    assert model.evaluate(test, k=20)["ndcg"] > 1.2 * model.evaluate_baseline(test, k=20)["ndcg"]


def test_two_clusters_of_five_users_are_learned(kind, scores):
    liked = (np.arange(5)[:, None] < 3) == (np.arange(5) < 3)
    if kind is tmf.ImplicitALS:
        predicted = scores(kind().fit(tmf.Interactions(*np.nonzero(liked))))
        assert predicted[liked].min() > predicted[~liked].max() + 0.3
    else:
        values = np.where(liked, 5, 1)
        predicted = scores(kind().fit(tmf.Interactions(*np.indices((5, 5)).reshape(2, -1), values.ravel())))
        np.testing.assert_allclose(predicted, values, atol=0.2)


@pytest.mark.parametrize("seed", range(3))
def test_an_exact_rank_three_matrix_is_completed(seed, scores):
    random = np.random.default_rng(seed)
    matrix = random.normal(size=(200, 3)) @ random.normal(size=(3, 150))
    observed = random.random(matrix.shape) < 0.3
    model = tmf.ALS().fit(tmf.Interactions(*np.nonzero(observed), matrix[observed]))
    assert np.sqrt(np.mean((scores(model) - matrix)[~observed] ** 2)) < 0.02 * matrix.std()


def test_cg_reaches_the_exact_objective_on_raw_play_counts(real_data):
    train = read(real_data / "lastfm-2k")[0]
    settings = {"factors": 32, "alpha": 1, "confidence": "linear", "regularization": 10}
    by_cg, exact = (
        tmf.ImplicitALS(**settings, solver=solver).fit(train).loss(train) for solver in ("cg", "exact")
    )
    assert by_cg <= 1.01 * exact


@pytest.mark.parametrize("confidence", ["log", "linear", "scaled"])
def test_counts_up_to_ten_million_in_one_row_still_rank(ratings, confidence):
    train, test = ratings
    counts = np.where(train.users == train.users[0], 10 ** (np.arange(len(train)) % 8), 1)
    plain = tmf.ImplicitALS(factors=16).fit(tmf.Interactions(train.users, train.items))
    model = tmf.ImplicitALS(factors=16, confidence=confidence).fit(
        tmf.Interactions(train.users, train.items, counts)
    )
    assert model.evaluate(test)["ndcg"] > 0.9 * plain.evaluate(test)["ndcg"]


@pytest.mark.parametrize("solver", ["cg", "exact", "subspace"])
@pytest.mark.parametrize("scale", ["count", "none"])
@pytest.mark.parametrize("kind", [tmf.ALS, tmf.ImplicitALS])
def test_no_als_iteration_raises_the_objective(kind, scale, solver, ratings):
    settings = {"factors": 70, "regularization": 0.1, "regularization_scale": scale, "solver": solver}
    losses = [kind(**settings, iterations=count).fit(ratings[0]).loss(ratings[0]) for count in range(1, 5)]
    assert (np.diff(losses) < 0).all()


@pytest.mark.parametrize("kind", [tmf.ALS, tmf.SGD, tmf.CCD])
def test_without_biases_unconnected_users_and_items_still_meet_near_the_mean(kind):
    random = np.random.default_rng(0)
    data = tmf.Interactions(np.arange(2000), np.arange(2000) // 2, random.normal(7, 1, 2000))
    predicted = (
        kind(biases=False).fit(data).predict(np.arange(2000), random.integers(1000, size=2000), clip=False)
    )
    assert abs(predicted.mean() - 7) < 1
