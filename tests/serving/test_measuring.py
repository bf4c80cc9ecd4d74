"""Metrics against scikit-learn's, and the loss against dense float64."""

import numpy as np
import pytest
from sklearn import metrics

import tritonmf as tmf
from tritonmf.serving import lists, pieces


@pytest.fixture
def test(data):
    """Entries that are not among the training pairs. Some are repeated, and some are zero."""
    random = np.random.default_rng(3)
    users, items = random.choice(data.user_ids[2:], 200), random.choice(data.item_ids, 200)
    seen = set(zip(data.users, data.items, strict=True))
    unseen = np.array([pair not in seen for pair in zip(users, items, strict=True)])
    return tmf.Interactions(users, items, random.integers(0, 6, 200))[unseen]


def ranking_metrics(scores, seen, relevant, k):
    rows, listed = [], set()
    for score, truth in zip(np.where(seen, -1e9, scores), relevant, strict=True):
        if truth.any():
            top = np.argsort(-score, kind="stable")[:k]
            chosen, hits = np.isin(np.arange(len(score)), top), truth[top].sum()
            # scikit-learn divides by the hits in the list that it is given, and we by min(k, test items).
            precision = metrics.average_precision_score(truth[top], score[top]) if hits else 0
            rows.append(
                {
                    "precision": metrics.precision_score(truth, chosen),
                    "recall": metrics.recall_score(truth, chosen),
                    "ndcg": metrics.ndcg_score([truth], [score], k=k),
                    "map": precision * hits / min(k, truth.sum()),
                    "hit_rate": hits > 0,
                }
            )
            listed.update(top)
    return {name: np.mean([row[name] for row in rows]) for name in rows[0]} | {
        "coverage": len(listed) / len(score)
    }


@pytest.mark.parametrize("k", [2, 10])
def test_ranking_metrics(build, data, test, dense, matrix, k, monkeypatch):
    monkeypatch.setattr(lists, "MOST_QUERIES", 7)
    model = build(data, implicit=True)
    values, relevant = matrix(model, data), matrix(model, test) > 0
    counts = {"evaluated": (test.values > 0).sum(), "unknown": 0, "seen": 0}
    assert model.evaluate(test, k) == pytest.approx(
        ranking_metrics(dense(model), ~np.isnan(values), relevant, k) | counts
    )
    popularity = (values > 0).sum(axis=0) - np.arange(40) / 100
    assert model.evaluate_baseline(test, k) == pytest.approx(
        ranking_metrics(popularity, ~np.isnan(values), relevant, k) | counts
    )


def test_precision_divides_by_k_when_lists_are_short(build):
    model = build(tmf.Interactions([0, 1, 1], [0, 1, 2]), implicit=True)
    found = model.evaluate(tmf.Interactions([0, 0], [1, 2]), k=10)
    assert [found[name] for name in ("precision", "recall", "ndcg", "map")] == pytest.approx([0.2, 1, 1, 1])


def test_rating_errors(build, data, test):
    model = build(data)
    found, predicted = model.evaluate(test), model.predict(test.users, test.items)
    assert found["rmse"] == pytest.approx(metrics.root_mean_squared_error(test.values, predicted))
    assert found["mae"] == pytest.approx(metrics.mean_absolute_error(test.values, predicted))
    assert model.evaluate(data)["seen"] == model.evaluate(data)["evaluated"] == len(data)


def test_the_rating_baseline_learns_biases(build):
    users, items = np.indices((200, 200)).reshape(2, -1)
    data = tmf.Interactions(users, items, 1 + users % 2 + items % 3)
    train, test = data.split()
    assert build(train).evaluate_baseline(test)["rmse"] < 0.04 < test.values.std()


def test_unknown_and_seen_entries_are_counted(build):
    model = build(tmf.Interactions(["a", "b", "b"], ["x", "x", "y"]), implicit=True)
    test = tmf.Interactions(["a", "a", "a", "a", "c"], ["x", "y", "new", "newer", "x"])
    with pytest.warns(UserWarning, match="4 of 5 test entries were skipped") as caught:
        found = model.evaluate(test, k=1)
    assert caught[0].filename == __file__
    assert [found[name] for name in ("evaluated", "unknown", "seen", "recall")] == [1, 3, 1, 1]
    with pytest.warns(UserWarning, match="1 of 5"):
        found = model.evaluate(test, k=1, unknown="baseline")
    assert [found[name] for name in ("evaluated", "unknown", "recall")] == pytest.approx(
        [4, 3, (1 / 3 + 1) / 2]
    )
    with pytest.raises(KeyError, match="user 'c'"):
        model.evaluate(test, unknown="error")


def test_nothing_to_evaluate(model, data):
    with pytest.warns(UserWarning, match="1 of 1"):
        found = model.evaluate(tmf.Interactions(["later"], ["i00"], [1]))
    assert found["evaluated"] == 0 and np.isnan(found["ndcg" if model.implicit else "rmse"])
    with pytest.raises(ValueError, match="no entries"):
        model.evaluate(data[:0])


def test_loss(model, data, dense, matrix, implicit, monkeypatch):
    monkeypatch.setattr(pieces, "PIECE", 50)
    values, scores, objective = matrix(model, data), dense(model), model._fitted.objective
    if implicit:
        expected = ((1 + 4 * np.nan_to_num(values)) * ((values > 0) - scores) ** 2).sum()
    else:
        expected = np.nansum((values - scores) ** 2)
    for side, counts in (
        ("user", np.isfinite(values).sum(axis=1)),
        ("item", np.isfinite(values).sum(axis=0)),
    ):
        expected += objective.penalty.of(counts) @ (getattr(model, f"{side}_factors") ** 2).sum(axis=1)
        expected += (
            0 if implicit else objective.bias_penalty.of(counts) @ getattr(model, f"{side}_biases") ** 2
        )
    assert model.loss(data) == pytest.approx(expected, rel=1e-6)


def test_loss_on_more_than_two_billion_cells():
    """With ten distinct vectors a side, the cells take a hundred values."""
    random, size = np.random.default_rng(0), 50_000
    x, y = random.normal(0.1, 0.1, (2, 10, 5)).astype(np.float32).astype(float)
    users, items = np.arange(size), random.permutation(size)
    settings = {"regularization": 2.0, "alpha": 1e4, "confidence": "scaled"}
    model = tmf.ImplicitALS.from_factors(x[users % 10], y[users % 10], **settings)
    scores = (x @ y.T)[users % 10, items % 10]
    expected = ((x @ y.T) ** 2).sum() * 5000**2 + (1e4 * (1 - scores) ** 2 - scores**2).sum()
    expected += 2 * 5000 * ((x**2).sum() + (y**2).sum())
    assert model.loss(tmf.Interactions(users, items)) == pytest.approx(expected, rel=1e-8)
