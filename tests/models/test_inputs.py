"""Every form of the same data gives the same model, and bad input a clear error."""

import json
import multiprocessing

import numpy as np
import pytest
import scipy.sparse
import threadpoolctl
import torch
from sklearn.base import clone

import tritonmf as tmf

QUICK = {"factors": 8, "iterations": 3, "device": "cpu"}


def test_every_form_of_a_matrix_gives_the_same_model(kind, ratings):
    data = ratings[0]
    coo = scipy.sparse.coo_array((data.values.astype(np.float64), (data.user_codes, data.item_codes)))
    order = np.random.default_rng(0).permutation(len(data))
    shuffled = [column[order].astype(np.int64) for column in (coo.row, coo.col, coo.data)]
    before = [column.copy() for column in shuffled]
    forms = [
        coo.tocsc(),
        tmf.Interactions(*shuffled),
        tmf.Interactions(*shuffled, times=order),
        torch.sparse_coo_tensor(np.stack(shuffled[:2]), shuffled[2], check_invariants=True),
    ]
    expected = kind(**QUICK).fit(coo.tocsr()).user_factors
    for form in forms:
        np.testing.assert_array_equal(kind(**QUICK).fit(form).user_factors, expected)
    np.testing.assert_array_equal(shuffled, before)


def test_a_model_keeps_no_view_of_the_callers_arrays(kind):
    matrix = scipy.sparse.csr_array(np.array([[1, 2, 0], [0, 3, 4]], np.float32))
    model = kind(**QUICK).fit(matrix)
    matrix.indices[:] = 2
    assert model.recommend(0).items.tolist() == [2]


@pytest.mark.parametrize(
    ("duplicates", "times", "merged"),
    [("last", None, 3), ("last", [9, 0, 9, 1], 5), ("sum", None, 12), ("mean", None, 4), ("max", None, 5)],
)
def test_repeated_pairs_merge(duplicates, times, merged):
    data = tmf.Interactions(["a", "b", "a", "a"], ["x", "y", "x", "x"], [4, 1, 5, 3], times)
    model = tmf.ALS(duplicates=duplicates, **QUICK).fit(data)
    assert model.global_mean == (merged + 1) / 2
    assert model.plan.merged == 2


def test_a_repeated_pair_can_be_an_error():
    with pytest.raises(ValueError, match="user 'b' and item 7 occur more than once"):
        tmf.ALS(duplicates="error").fit(tmf.Interactions(["a", "b", "b"], [1, 7, 7], [1, 2, 3]))


@pytest.mark.parametrize("values", [None, np.ones(301, np.uint8), np.ones(301, bool)])
def test_counts_add_up_past_255(values):
    repeated = tmf.Interactions([0] * 300 + [1], [0] * 300 + [1], values)
    summed = tmf.Interactions([0, 1], [0, 1], [300, 1])
    found, expected = (tmf.ImplicitALS(**QUICK).fit(data) for data in (repeated, summed))
    np.testing.assert_array_equal(found.user_factors, expected.user_factors)


@pytest.mark.parametrize("scale", [0.2, 20_000, 1e-12, 1e12])
@pytest.mark.parametrize("kind", [tmf.ALS, tmf.SGD, tmf.CCD])
def test_the_scale_of_ratings_does_not_matter(kind, scale, ratings, scores):
    data = ratings[0]
    scaled = tmf.Interactions(data.users, data.items, data.values * scale)
    np.testing.assert_allclose(
        scores(kind(**QUICK).fit(scaled)) / scale, scores(kind(**QUICK).fit(data)), atol=2e-3
    )


@pytest.mark.parametrize("value", [0.0, 3.0, -2.0])
def test_equal_values_give_a_finite_model(kind, value, scores):
    model = kind().fit(tmf.Interactions([0, 0, 1, 2], [0, 1, 1, 2], [value] * 4))
    assert np.isfinite(scores(model)).all()
    if not model.implicit:
        np.testing.assert_allclose(scores(model), value, atol=0.05)


@pytest.mark.parametrize("solver", ["cg", "exact", "subspace"])
@pytest.mark.parametrize("kind", [tmf.ALS, tmf.ImplicitALS])
def test_no_penalty_and_fewer_entries_than_factors(kind, solver):
    data = tmf.Interactions([0, 0, 1, 2, 2], [0, 1, 1, 2, 0], [1, 2, 3, 4, 5])
    model = kind(factors=70, regularization=0, solver=solver, device="cpu").fit(data)
    expected = 1 if model.implicit else data.values
    np.testing.assert_allclose(model.predict(data.users, data.items, clip=False), expected, atol=0.02)


def test_a_second_fit_is_a_fresh_model(kind, ratings):
    model = kind(**QUICK).fit(ratings[1]).fit(ratings[0])
    np.testing.assert_array_equal(model.user_factors, clone(model).fit(ratings[0]).user_factors)
    assert len(model.history) == 3


def test_a_failed_fit_leaves_the_model(ratings):
    model = tmf.ALS(**QUICK).fit(ratings[0])
    with pytest.raises(ValueError, match="no values"):
        model.fit(tmf.Interactions([1], [2]))
    with pytest.raises(ValueError, match="no entries"):
        model.fit(scipy.sparse.csr_array((3, 3)))
    assert len(model.user_ids) == ratings[0].shape[0]


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"factors": 0}, ValueError, "factors must be from 1 to 4096"),
        ({"factors": 4097}, ValueError, "factors must be from 1 to 4096"),
        ({"factors": 8.5}, TypeError, "whole number"),
        ({"iterations": True}, TypeError, "whole number"),
        ({"regularization": -1}, ValueError, "regularization"),
        ({"regularization": float("nan")}, ValueError, "regularization"),
        ({"regularization": {"bias": 1}}, ValueError, "key of regularization"),
        ({"solver": "lu"}, ValueError, "solver must be one of"),
        ({"alpha": 40}, ValueError, "needs a named confidence"),
        ({"alpha": 0.1, "confidence": "scaled"}, ValueError, "at least 1"),
        ({"alpha": 1e30, "confidence": "linear"}, ValueError, "past the limit"),
        ({"device": "tpu"}, ValueError, "device must be"),
        ({"device": "cuda:99"}, ValueError, "cannot be used"),
        ({"precision": "float16"}, ValueError, "needs a GPU"),
        ({"config": "bals"}, ValueError, "needs ALS on a GPU"),
        ({"config": "missing.json"}, ValueError, "nor a JSON file"),
        ({"config": {"tile": 3}}, ValueError, "no field 'tile'"),
        ({"config": {"chunk_entries": 0}}, ValueError, "chunk_entries=0"),
        ({"config": {"chunk_entries": "many"}}, ValueError, "of type int"),
    ],
)
def test_bad_settings_are_refused_by_name(settings, error, message, ratings):
    with pytest.raises(error, match=message):
        tmf.ImplicitALS(**QUICK | settings).fit(ratings[0])


def test_a_config_round_trips_and_is_refused_for_another_rank(kind, ratings, tmp_path):
    config = kind(**QUICK).fit(ratings[0]).plan.config
    (tmp_path / "config.json").write_text(json.dumps(config))
    plan = kind(**QUICK, config=tmp_path / "config.json").fit(ratings[0]).plan
    assert (plan.config, plan.config_source) == (config, "given")
    with pytest.raises(ValueError, match="made for padded_factors=16, but this fit has padded_factors=256"):
        kind(factors=256, device="cpu", config=config).fit(ratings[0])


def test_a_fit_leaves_the_thread_settings_as_they_were(ratings):
    def settings():
        return torch.get_num_threads(), [pool["num_threads"] for pool in threadpoolctl.threadpool_info()]

    tmf.ALS(**QUICK).fit(ratings[0])
    before = settings()
    tmf.ALS(**QUICK).fit(ratings[0])
    assert settings() == before


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_can_fit():
    data = tmf.datasets.synthetic((3000, 2000, 100_000), device="cpu")
    expected = tmf.ImplicitALS(**QUICK).fit(data).user_factors

    def refit():
        np.testing.assert_array_equal(tmf.ImplicitALS(**QUICK).fit(data).user_factors, expected)

    child = multiprocessing.get_context("fork").Process(target=refit, daemon=True)
    child.start()
    child.join(120)
    assert child.exitcode == 0


@pytest.mark.parametrize("outlier", [1e3, 1e5, 1e9])
@pytest.mark.parametrize("regularization", ["auto", 0])
def test_one_huge_value_gives_a_finite_model(kind, regularization, outlier, scores):
    random = np.random.default_rng(0)
    values = random.normal(size=(200, 3)) @ random.normal(size=(3, 150)) + 0.3 * random.normal(
        size=(200, 150)
    )
    values[0, 0] = outlier
    model = kind(regularization=regularization, device="cpu").fit(scipy.sparse.coo_array(values))
    assert np.isfinite(scores(model)).all()
