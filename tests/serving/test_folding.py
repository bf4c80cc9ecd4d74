"""Fold-in, explanations and updates, against each row's normal equations."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import tritonmf as tmf
from tritonmf.data.passes import rows_between
from tritonmf.objective import Penalty
from tritonmf.serving import history


def equations(model, values, side="user"):
    """The system and right-hand side of a row with these dense values, its bias last."""
    objective, present = model._fitted.objective, ~np.isnan(values)
    fixed = "item" if side == "user" else "user"
    y, biases = getattr(model, f"{fixed}_factors").astype(float), getattr(model, f"{fixed}_biases")
    penalties = [objective.penalty.of(present.sum())] * y.shape[1]
    if objective.implicit:
        weights, targets = 1 + objective.confidence.alpha * np.nan_to_num(abs(values)), values > 0
    else:
        weights, targets = present, np.nan_to_num(values - objective.mean - biases)
        y, penalties = np.c_[y, np.ones(len(y))], [*penalties, objective.bias_penalty.of(present.sum())]
    return y.T @ (weights[:, None] * y) + np.diag(penalties), y.T @ (weights * targets)


def unknowns(model, row, side="user"):
    vector = getattr(model, f"{side}_factors")[row]
    return vector if model.implicit else np.r_[vector, getattr(model, f"{side}_biases")[row]]


def assert_solved(model, values, rows, side="user"):
    for row in rows:
        expected = np.linalg.solve(*equations(model, values[row], side))
        np.testing.assert_allclose(unknowns(model, row, side), expected, atol=1e-6)


def joined(*parts):
    return tmf.Interactions.from_frame(pd.concat([part.to_pandas() for part in parts]))


def test_fold_in_is_exact_and_changes_nothing(model, data, matrix):
    before, values = pickle.dumps(model), matrix(model, data)
    ids, vectors = model.user_vectors(data=data)
    solutions = np.array([np.linalg.solve(*equations(model, row)) for row in values])
    assert ids.tolist() == model.user_ids.tolist()
    np.testing.assert_allclose(vectors[:, :7], solutions[:, :7], atol=1e-6)
    scores = solutions[:, :7] @ model.item_factors.T + solutions[:, 7:].sum(axis=1, keepdims=True)
    scores = np.where(np.isnan(values), scores + model.item_biases + model.global_mean, -np.inf)
    result = model.recommend_for(data, k=3)
    np.testing.assert_allclose(result.scores.reshape(-1, 3), np.sort(scores)[:, :-4:-1], atol=2e-6)
    assert pickle.dumps(model) == before


def test_fold_in_with_unknown_items(model):
    guests = tmf.Interactions(["a", "a", "b"], ["i01", "gone", "gone"], [5, 1, 1])
    with pytest.raises(KeyError, match="gone"):
        model.recommend_for(guests)
    result = list(model.recommend_for(guests, k=3, unknown="baseline"))
    assert result[:3] == list(model.recommend_for(guests[:1], k=3))
    assert [item for _, item, _ in result[3:]] == model.recommend("b", k=3, unknown="baseline").items.tolist()


@pytest.mark.parametrize("entries", [1, 40])
def test_fold_in_without_a_penalty_or_with_huge_counts(build, data, implicit, entries):
    objective = replace(build(data, implicit)._fitted.objective, penalty=Penalty())
    model = build(data, implicit, factors=33, objective=objective)
    values = np.geomspace(1e7, 1, entries) if implicit else np.full(entries, 5)
    model.update(tmf.Interactions([7] * entries, model.item_ids[:entries], values))
    assert np.isfinite(model.user_factors).all()
    if implicit or entries == 1:
        assert model.predict(7, "i00", clip=False) == pytest.approx(1 if implicit else 5, abs=1e-4)


def test_nonnegative_rows_meet_the_conditions_of_an_optimum(build, data, matrix):
    model = build(data, nonnegative=True, item_factors=abs(build(data).item_factors)).update(data)
    assert (model.user_factors >= 0).all() and (model.user_factors == 0).any() and model.user_biases.min() < 0
    for row, values in enumerate(matrix(model, data)):
        system, right = equations(model, values)
        gradient, x = system @ unknowns(model, row) - right, unknowns(model, row)
        assert (gradient > -1e-5).all() and (abs(gradient[x != 0]) < 1e-5).all()
    terms = model.explain(40, "i05", k=99).scores
    assert terms.sum() + 3 + model.item_biases[5] == pytest.approx(
        model.predict(40, "i05", clip=False), abs=1e-5
    )


@pytest.mark.parametrize("row", [1, 4])
def test_an_explanation_splits_the_score(model, data, matrix, row):
    values, y = matrix(model, data)[row], unknowns(model, 5, "item").copy()
    system, _ = equations(model, values)
    y[7:] = 1
    terms = {}
    for item in np.flatnonzero(~np.isnan(values)):
        _, right = equations(model, np.where(np.arange(40) == item, values, np.nan))
        terms[model.item_ids[item]] = y @ np.linalg.solve(system, right)
    result = model.explain(model.user_ids[row], "i05", k=99)
    assert dict(zip(result.items, result.scores, strict=True)) == pytest.approx(terms, abs=1e-6)
    assert list(model.explain(model.user_ids[row], "i05", k=2)) == sorted(result, key=lambda row: -row[2])[:2]


@pytest.mark.parametrize("duplicates", ["last", "sum", "mean", "max"])
def test_update_solves_touched_users_and_leaves_the_rest(build, data, implicit, matrix, duplicates):
    model = build(data, implicit, duplicates=duplicates)
    x, y = model.user_factors, model.item_factors.copy()
    new = tmf.Interactions(
        [data.users[0], data.users[0], 5, 5], [data.items[0], "i07", "i07", "i07"], [2, 1, 4, 3]
    )
    assert model.update(new) is model
    touched = np.isin(model.user_ids, new.users)
    assert_solved(model, matrix(model, joined(data, new), duplicates), np.flatnonzero(touched))
    assert (model.user_factors[~touched] == x[~touched[:-1]]).all() and (model.item_factors == y).all()
    assert "i07" not in model.recommend(5, k=40).items


def test_update_with_new_items_leaves_nothing_stale(model, data, matrix, tmp_path):
    def answers(model):
        return [
            list(each)
            for each in (model.recommend(), model.similar_items(model.item_ids), model.similar_users(0))
        ]

    answers(model), answers(model), model.explain(0, "i00")
    before, new = pickle.loads(pickle.dumps(model)), tmf.Interactions([0, 40], ["new", "new"], [5, 4])
    model.update(new)
    values = matrix(model, joined(data, new))
    expected = np.linalg.solve(*equations(before, values[:, 40], "item"))
    np.testing.assert_allclose(unknowns(model, 40, "item"), expected, atol=1e-6)
    assert_solved(model, values, [0, 4])
    assert (model.item_factors[:40] == before.item_factors).all()
    for more in (tmf.Interactions([1, 1], ["i03", "newer"], [5, 5]), tmf.Interactions([0], ["i09"], [1])):
        model.update(more).save(tmp_path / "model.tmf")
        assert answers(model) == answers(tmf.load(tmp_path / "model.tmf"))
    assert model.item_factors[41].any()


def test_an_empty_item_is_solved_once_it_has_entries():
    entries = scipy.sparse.csr_array([[1, 0], [1, 0]])
    model = tmf.ImplicitALS.from_factors([[1], [2]], [[1], [0]], data=entries)
    assert len(model.recommend(1)) == 0
    assert model.update(tmf.Interactions([0], [1])).recommend(1).scores[0] > 0


@pytest.mark.parametrize(("times", "rating"), [([5], 4), ([10], 1), ([20.5], 1), (None, 1)])
def test_the_latest_rating_wins(build, times, rating):
    model = build(tmf.Interactions([0, 0], [0, 1], [4, 2], [10, 3]))
    model.update(tmf.Interactions([0], [0], [1], times))
    assert_solved(model, np.array([[rating, 2.0]]), [0])


def test_events_with_times_come_after_a_history_without(build):
    model = build(tmf.Interactions([0, 1, 1], [0, 0, 1], [4, 4, 2]))
    for event in (([0], [0], [3], [100]), ([1], [1], [5]), ([1], [0], [1], [50])):
        model.update(tmf.Interactions(*event))
    assert_solved(model, np.array([[3, np.nan], [1, 5]]), [0, 1])


def test_a_wider_matrix_adds_empty_rows(build, implicit):
    model = build(tmf.Interactions([0, 1], [0, 1], [4, 2]), implicit)
    model.update(scipy.sparse.coo_array(([5], ([2], [0])), shape=(4, 3)))
    assert model.item_ids.tolist() == [0, 1, 2] and not model.user_factors[3].any()
    assert model.recommend(2).items.tolist() == [1]


def test_a_refused_update_changes_nothing(build, data):
    model = build(tmf.Interactions(["a", "b"], ["x", "y"], [1, 2]), duplicates="error")
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match=r"\('b', 'y'\) is repeated"):
        model.update(tmf.Interactions(["c", "b"], ["z", "y"], [3, 3]))
    with pytest.raises(ValueError, match="needs values"):
        model.update(tmf.Interactions(["a"], ["y"]))
    assert pickle.dumps(model.update(data[:0])) == before


@pytest.mark.parametrize("most_aside", [0, 60, 10**6])
def test_users_set_aside_answer_as_the_merged_model_does(
    build, data, implicit, matrix, most_aside, monkeypatch
):
    """Only `merged` is asked for its whole tables along the way."""
    monkeypatch.setattr("tritonmf.serving.audience.MOST_ASIDE", most_aside)
    random, model, merged, parts = (
        np.random.default_rng(0),
        build(data, implicit),
        build(data, implicit),
        [data],
    )
    for step in range(12):
        users = random.choice([0, 5, 7, 10, 40, 235], 3)
        items = random.choice(model.item_ids[:6], 3) if step != 8 else ["new"] * 3
        parts.append(tmf.Interactions(users, items, random.integers(-1, 9, 3)))
        model.update(parts[-1])
        merged = pickle.loads(pickle.dumps(merged.update(parts[-1])))
        for ask in (
            lambda model: model.recommend(k=40),
            lambda model: model.recommend(20),
            lambda model: model.explain(model.user_ids[-1], "i01"),
            lambda model: model.predict([model.user_ids[-1], 0, 20], "i02"),
        ):
            assert list(ask(model)) == list(ask(merged))
    assert_solved(model, matrix(model, joined(*parts)), np.flatnonzero(np.isin(model.user_ids, users)))
    np.testing.assert_array_equal(model.user_factors, merged.user_factors)


def test_an_update_copies_no_table(build, data):
    model = build(data)
    before = model._fitted
    for user in (0, 5, 0):
        model.update(tmf.Interactions([user], ["i01"], [5])).recommend(user)
    after = model._current.scorer.base
    assert after.events is before.events and after.user_factors is before.user_factors


@pytest.mark.parametrize(("new", "items"), [(3, 30), (900, 30), (3, 2**31 - 1)])
def test_joined_events_are_those_of_one_grouping(new, items):
    random, old, users = np.random.default_rng(0), 5000, 50 if items < 100 else 2**20
    rows, columns = random.integers(0, [users, items], (old + new, 2)).T
    values, order = np.arange(old + new, dtype=np.float32), np.lexsort((columns, rows))
    first, second = (
        history.grouped(rows[part], columns[part], users, values[part])
        for part in (slice(old), slice(old, None))
    )
    both, touched = history.appended(first, second), np.unique(rows[old:])
    in_order = history.grouped(rows[order], columns[order], users, values[order])
    for events in (both, in_order, history.replaced(first, touched, history.select(both, touched))):
        np.testing.assert_array_equal((events.items, events.values), (columns[order], values[order]))
        np.testing.assert_array_equal(rows_between(events.offsets, 70, 4000), rows[order][70:4000])
