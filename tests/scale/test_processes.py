"""Fits divided among Gloo processes give what one resident process gives."""

from concurrent.futures.process import BrokenProcessPool
from contextlib import closing

import numpy as np
import pytest
from joblib import cpu_count

import tritonmf as tmf
from tests.conftest import INTERPRETER
from tests.scale import jobs
from tests.scale.cluster import Cluster
from tests.scale.jobs import assert_same_model
from tritonmf.files import read_arrays

SMALL = {"factors": 8, "iterations": 3}


@pytest.mark.parametrize("size", [2, 3, 4])
@pytest.mark.parametrize(
    ("kind", "name", "settings", "division"),
    [
        ("ALS", "even", {}, "rows divided"),
        ("ALS", "tall", {}, "users stay divided"),
        ("ALS", "wide", {"solver": "exact", "biases": False}, "items stay divided"),
        ("ImplicitALS", "even", {"regularization": 0.1, "regularization_scale": "count"}, "rows divided"),
        ("ImplicitALS", "tall", {}, "users stay divided"),
        ("CCD", "even", {}, "rows divided"),
        ("CCD", "wide", {"biases": False, "nonnegative": True}, "rows divided"),
    ],
)
def test_predicts_what_one_process_does(cluster, size, kind, name, settings, division):
    expected = jobs.fit(None, kind, name, SMALL | settings)
    results = cluster.run(size, jobs.fit, kind, name, SMALL | settings)
    assert_same_model(results, expected)
    assert division in results[0].plan.placement
    assert results[0].plan.processes == size
    assert results[0].plan.regularization == pytest.approx(expected.plan.regularization, rel=1e-9)


@pytest.mark.parametrize(
    ("size", "kind", "name"),
    [
        (2, "ALS", "even"),
        (3, "ALS", "tall"),
        (4, "ImplicitALS", "wide"),
        (3, "ImplicitALS", "even"),
        (4, "CCD", "even"),
    ],
)
def test_streams_within_a_tenth_of_the_data_too(cluster, size, kind, name):
    settings = SMALL | {"iterations": 2}
    expected = jobs.fit(None, kind, name, settings)
    results = cluster.run(size, jobs.fit, kind, name, settings | {"memory_limit": jobs.tenth_of(name)})
    assert_same_model(results, expected)
    assert "streamed" in results[0].plan.placement
    assert "factors in windows" in results[0].plan.placement


@pytest.mark.parametrize(("size", "limited"), [(2, False), (3, True), (4, False)])
@pytest.mark.parametrize("turned", [False, True])
def test_sgd_reaches_the_rmse_of_one_process(cluster, size, limited, turned):
    data = jobs.dataset("large")
    if turned:
        data = tmf.Interactions(data.items, data.users, data.values)
    train, test = data.split()
    options = {"validation": test}
    expected = jobs.fit(None, "SGD", train, {"factors": 8}, options)
    settings = {"factors": 8, "memory_limit": jobs.tenth_of("large") if limited else None}
    results = cluster.run(size, jobs.fit, "SGD", train, settings, options)
    assert_same_model(results, results[0])
    assert results[0].history[-1].rmse == pytest.approx(expected.history[-1].rmse, rel=0.005)
    assert f"{'items' if turned else 'users'} stay divided" in results[0].plan.placement
    assert ("streamed" in results[0].plan.placement) == limited


@pytest.mark.parametrize(("kind", "factors"), [("ALS", 2), ("ALS", 48), ("ImplicitALS", 2), ("CCD", 2)])
@pytest.mark.parametrize("turned", [False, True])
def test_a_process_may_have_no_entries(cluster, kind, factors, turned):
    data = jobs.dataset("one user")
    if turned:
        data = tmf.Interactions(data.items, data.users, data.values)
    settings = {"factors": factors, "iterations": 2, "regularization": 0.1}
    assert_same_model(cluster.run(4, jobs.fit, kind, data, settings), jobs.fit(None, kind, data, settings))


@pytest.mark.parametrize("kind", ["ALS", "ImplicitALS", "SGD", "CCD"])
def test_more_processes_than_entries(cluster, kind):
    data = tmf.Interactions(["ana", "bo"], ["x", "y"], [1.0, 3.0])
    assert (0, 0) in [seen.entries for seen in cluster.run(4, jobs.observe, kind, data, SMALL)]
    # The two samples share no row, so even SGD's order makes no difference.
    assert_same_model(cluster.run(4, jobs.fit, kind, data, SMALL), jobs.fit(None, kind, data, SMALL))


@INTERPRETER.marks[0]
@pytest.mark.parametrize(
    ("size", "kind", "name", "settings", "words"),
    [
        (2, "ALS", "tiny", {"solver": "exact"}, "rows divided"),
        (3, "ALS", "tiny tall", {"solver": "exact"}, "users stay divided"),
        (4, "ImplicitALS", "tiny wide", {"solver": "exact"}, "items stay divided"),
        (4, "CCD", "tiny tall", {"inner_iterations": 2}, "rows divided"),
        (3, "SGD", "diagonal", {}, "users stay divided"),
    ],
)
def test_triton_kernels_on_a_simulated_gpu(cluster, size, kind, name, settings, words):
    settings = {"factors": 3, "iterations": 1, "regularization": 0.1} | settings
    results = cluster.run(size, jobs.fit_on_simulated_gpu, kind, name, settings)
    assert_same_model(results, jobs.fit(None, kind, name, settings))
    assert words in results[0].plan.placement


@pytest.mark.parametrize(
    ("kind", "name", "divided"), [("ALS", "even", 0), ("ALS", "tall", 1), ("SGD", "tall", 1)]
)
def test_each_process_holds_an_even_shard_and_its_share_of_the_cores(cluster, kind, name, divided):
    data, seen = jobs.dataset(name), cluster.run(4, jobs.observe, kind, name, SMALL)
    for orientation in zip(*(process.entries for process in seen), strict=True):
        assert sum(orientation) == len(data)
        assert max(orientation) < 1.05 * len(data) / 4
    assert sum(process.rows[0] for process in seen) == data.shape[0] * (1 if divided else 4)
    assert {(process.threads, process.threads_after) for process in seen} == {
        (max(1, cpu_count() // 4), cpu_count())
    }


def test_repeats_and_times_merge_as_in_one_process(cluster):
    data, random = jobs.dataset("even"), np.random.default_rng(1)
    picks = random.integers(len(data), size=len(data))
    data = tmf.Interactions(
        data.users[picks], data.items[picks], data.values, random.integers(3, size=len(data))
    )
    results = cluster.run(3, jobs.fit, "ALS", data, SMALL)
    expected = jobs.fit(None, "ALS", data, SMALL)
    assert_same_model(results, expected)
    assert results[0].plan.merged == expected.plan.merged > 1000
    np.testing.assert_array_equal(results[2].recommended, expected.recommended)


@pytest.mark.parametrize(("kind", "name"), [("ALS", "tall"), ("CCD", "even")])
def test_warm_start(cluster, kind, name):
    assert_same_model(
        cluster.run(3, jobs.fit_twice, kind, name, SMALL), jobs.fit_twice(None, kind, name, SMALL)
    )


def test_a_group_of_one_is_a_resident_fit(cluster):
    assert cluster.run(1, jobs.fit, "ALS", "even", SMALL)[0].plan.placement == "resident"


@pytest.mark.parametrize("kind", ["ALS", "ImplicitALS"])
def test_patience_stops_all_at_the_same_iteration(cluster, kind):
    train, test = jobs.dataset("tall").split()
    settings, options = (
        {"factors": 8, "iterations": 30, "regularization": 0.02, "solver": "exact"},
        {"validation": test, "patience": 2},
    )
    expected = jobs.fit(None, kind, train, settings, options)
    results = cluster.run(3, jobs.fit, kind, train, settings, options)
    assert_same_model(results, expected)
    assert results[0].plan.best_iteration == expected.plan.best_iteration == len(results[0].history) - 2


def test_a_callback_on_one_process_stops_all(cluster):
    results = cluster.run(3, jobs.fit_until, "ALS", "even", SMALL, {}, 1, 2, "stop")
    assert [len(result.history) for result in results] == [2, 2, 2]


def test_an_error_on_one_process_is_raised_on_all(cluster, tmp_path):
    first, second, third = cluster.start(3, jobs.fit_until, "ALS", "even", SMALL, {}, 1, 2, "raise")
    assert second.result(60) == "interrupted"
    for future in (first, third):
        assert "interrupted" in str(future.exception(60))
        assert "process 1" in future.exception().__notes__[0]

    errors = cluster.errors(2, jobs.fit, "ALS", "even", SMALL, {"checkpoint": tmp_path / "missing" / "fit"})
    assert [type(error) for error in errors] == [FileNotFoundError] * 2
    errors = cluster.errors(2, jobs.fit_differently, "ALS", ["even", tmp_path / "missing.csv"], [SMALL] * 2)
    assert [type(error) for error in errors] == [FileNotFoundError] * 2

    one_bad_entry = tmf.Interactions([0, 1, 2, 3], [0, 1, 2, 3], [1, 1, 1, 0.5])
    errors = cluster.errors(4, jobs.fit, "ImplicitALS", one_bad_entry, {"confidence": "scaled", "alpha": 1})
    assert all("at least 1" in str(error) for error in errors)
    errors = cluster.errors(3, jobs.fit, "SGD", "even", SMALL | {"learning_rate": 50.0})
    assert all("diverged" in str(error) for error in errors)


def test_processes_must_be_given_the_same_fit(cluster):
    halves = [jobs.dataset("even")[first::2] for first in range(2)]
    for datas, settings, words in (
        (halves, [SMALL] * 2, "other data"),
        (["even"] * 2, [SMALL, SMALL | {"seed": 1}], "other seed"),
        (["even"] * 2, [SMALL, SMALL | {"memory_limit": 100}], "memory_limit is 100 bytes"),
        (["even"] * 2, [SMALL | {"config": {"reorder": "both"}}] * 2, 'use reorder="none"'),
    ):
        for error in cluster.errors(2, jobs.fit_differently, "ALS", datas, settings):
            assert isinstance(error, ValueError)
            assert words in str(error)


def test_group_must_be_a_group():
    with pytest.raises(TypeError, match="process group"):
        tmf.ALS().fit(jobs.dataset("tiny"), group=2)


@pytest.mark.parametrize(("kind", "name"), [("ALS", "tall"), ("ImplicitALS", "even"), ("CCD", "even")])
def test_a_checkpoint_resumes_under_another_number_of_processes(cluster, tmp_path, kind, name):
    train, test = jobs.dataset(name).split()
    settings, options = SMALL | {"iterations": 4}, {"validation": test, "patience": 4}
    expected = jobs.fit(None, kind, train, settings, options)
    options["checkpoint"] = tmp_path / "fit"
    jobs.fit_until(None, kind, train, settings, options, 0, 1, "raise")
    cluster.errors(4, jobs.fit_until, kind, train, settings, options, 0, 3, "raise")
    results = cluster.run(3, jobs.fit, kind, train, settings, options)
    assert_same_model(results, expected)
    assert [record.iteration for record in results[0].history] == [1, 2, 3, 4]
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("kind", "name", "size"), [("ALS", "tall", 2), ("SGD", "even", 3)])
def test_a_killed_worker_hangs_nobody_and_the_fit_resumes(cluster, tmp_path, kind, name, size):
    settings, options = SMALL | {"iterations": 4}, {"checkpoint": tmp_path / "fit"}
    with closing(Cluster(3)) as doomed:
        errors = doomed.errors(3, jobs.fit_until, kind, name, settings, options, 1, 2, "kill")
    assert isinstance(errors[1], BrokenProcessPool)
    assert all(isinstance(error, RuntimeError) for error in errors)
    stored = read_arrays(options["checkpoint"], "checkpoint")[0]["history"]

    results = cluster.run(size, jobs.fit, kind, name, settings, options)
    assert len(stored) == 2
    assert results[0].history[:2] == stored
    assert_same_model(results, cluster.run(3, jobs.fit, kind, name, settings)[0])
