"""Streamed fits give what resident ones give."""

import numpy as np
import pytest
import torch

import tritonmf as tmf
from tests.conftest import GPU, INTERPRETER
from tests.scale import jobs
from tests.scale.jobs import assert_same_model
from tritonmf.configs.resolve import choose_config
from tritonmf.cpu.backend import CpuBackend
from tritonmf.kernels.launching import recorded
from tritonmf.models.training import FitOptions, train
from tritonmf.models.workload import Workload
from tritonmf.scale import sweeps

SMALL = {"factors": 8, "iterations": 3}


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("ALS", {}),
        ("ALS", {"solver": "exact", "biases": False}),
        ("ImplicitALS", {}),
        ("ImplicitALS", {"solver": "exact", "regularization": 0.1, "regularization_scale": "count"}),
        ("CCD", {"iterations": 2}),
    ],
)
@pytest.mark.parametrize(
    ("name", "limit", "windows"),
    [
        ("even", 120_000, None),
        ("tall", 60_000, "user"),
        ("wide", 60_000, "item"),
        ("even", 14_400, "user and item"),
    ],
)
def test_predicts_what_a_resident_fit_does(kind, settings, name, limit, windows):
    expected = jobs.fit(None, kind, name, SMALL | settings)
    result = jobs.fit(None, kind, name, SMALL | settings | {"memory_limit": limit})
    assert_same_model([result], expected)
    assert expected.plan.placement == "resident"
    assert result.plan.placement.startswith("streamed from disk")
    assert (
        f"the {windows} factors" in result.plan.placement
        if windows
        else "factors" not in result.plan.placement
    )
    assert result.plan.memory_needed <= limit < result.plan.memory_resident


@pytest.mark.parametrize("limit", [700_000, jobs.tenth_of("large"), 70_000])
def test_sgd_reaches_the_resident_rmse(limit):
    train, test = jobs.dataset("large").split()
    expected = tmf.SGD(factors=8, device="cpu").fit(train)
    model = tmf.SGD(factors=8, device="cpu", memory_limit=limit).fit(train)
    assert "streamed" in model.plan.placement
    assert model.evaluate(test)["rmse"] == pytest.approx(expected.evaluate(test)["rmse"], rel=0.005)


@pytest.mark.parametrize(
    ("kind", "name"), [("ALS", "ml-latest-small"), ("CCD", "ml-latest-small"), ("ImplicitALS", "lastfm-2k")]
)
def test_real_data_within_a_tenth_of_its_size(real_data, kind, name):
    data = tmf.read(real_data / name / "train.csv.gz")
    settings = {"factors": 8, "iterations": 2, "device": "cpu"}
    expected = getattr(tmf, kind)(**settings).fit(data).predict(data.users, data.items)
    model = getattr(tmf, kind)(memory_limit=12 * len(data) // 10, **settings).fit(data)
    assert np.abs(model.predict(data.users, data.items) - expected).mean() < 1e-5


def test_subspace_steps_from_summed_grams():
    settings = {"factors": 70, "iterations": 2, "solver": "subspace", "regularization": 0.1}
    result = jobs.fit(None, "ALS", "tall", settings | {"memory_limit": 250_000})
    assert "user factors in windows" in result.plan.placement
    assert_same_model([result], jobs.fit(None, "ALS", "tall", settings))


@pytest.mark.parametrize("solver", ["cg", "exact"])
def test_summed_grams_stay_finite_without_a_penalty(solver):
    data = jobs.dataset("wide")
    model = tmf.ALS(
        factors=48, iterations=2, regularization=0, solver=solver, device="cpu", memory_limit=90_000
    )
    assert "item factors in windows" in model.fit(data).plan.placement
    assert np.abs(model.predict(data.users, data.items) - data.values).mean() < 0.05


def test_short_rows_gather_their_columns_and_long_rows_sum_grams(monkeypatch):
    solvers, original = [], sweeps.SummedRows.__call__
    monkeypatch.setattr(
        sweeps.SummedRows, "__call__", lambda *given: (solvers.append(given[0]), original(*given))
    )
    settings = {"factors": 8, "iterations": 1, "solver": "exact", "regularization": 0.1}
    data = jobs.dataset("large")[::40]
    data = tmf.Interactions([*data.users, *[0] * 600], [*data.items, *range(600)], [*data.values, *[3] * 600])
    assert_same_model(
        [jobs.fit(None, "ALS", data, settings | {"memory_limit": 20_000})],
        jobs.fit(None, "ALS", data, settings),
    )
    users = solvers[1]
    assert all(isinstance(batch.parts[0].columns, torch.Tensor) for batch in users.direct[:5])
    assert users.summed[0].first == 0
    assert all(isinstance(part.columns, slice) for part in users.summed[0].parts)


@pytest.mark.parametrize("device", [INTERPRETER, GPU])
def test_triton_kernels_sum_the_grams_of_column_blocks(device):
    settings = {"factors": 2, "iterations": 1, "regularization": 0.1, "solver": "exact"}
    with recorded() as launches:
        result = jobs.fit(None, "ALS", "tiny", settings | {"device": device, "memory_limit": 1300})
    assert "factors in windows" in result.plan.placement
    assert "write_partials" in {launch.name for launch in launches}
    assert_same_model([result], jobs.fit(None, "ALS", "tiny", settings))


@pytest.mark.parametrize("device", [GPU])
@pytest.mark.parametrize("kind", ["ALS", "ImplicitALS", "SGD", "CCD"])
@pytest.mark.parametrize("limit", [200_000_000, 20_000_000])
def test_a_gpu_streams_within_its_limit(device, kind, limit):
    data = tmf.datasets.synthetic("netflix", 0.15)
    settings = {"factors": 32, "iterations": 3, "device": device, "precision": "float32"}
    expected = getattr(tmf, kind)(**settings).fit(data).loss(data)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    model = getattr(tmf, kind)(**settings, memory_limit=limit).fit(data)
    assert torch.cuda.max_memory_allocated() - before <= limit
    assert "streamed" in model.plan.placement
    assert model.loss(data) == pytest.approx(expected, rel=0.02 if kind == "SGD" else 1e-3)


@pytest.mark.parametrize("duplicates", ["last", "sum", "mean", "max"])
@pytest.mark.parametrize("valued", [True, False])
def test_the_events_and_merged_entries_are_the_resident_ones(duplicates, valued):
    random = np.random.default_rng(0)
    users, items, values, times = (random.integers(1, most, 5000) for most in (90, 70, 6, 3))
    data = tmf.Interactions(users, items, values if valued else None, times)
    settings = {"factors": 8, "iterations": 1, "duplicates": duplicates, "solver": "exact", "device": "cpu"}
    resident, streamed = (
        tmf.ImplicitALS(**settings, memory_limit=limit).fit(data) for limit in (None, 40_000)
    )
    assert "streamed" in streamed.plan.placement
    for name in ("offsets", "items", "values", "times"):
        np.testing.assert_array_equal(
            *(getattr(model._fitted.events, name) for model in (resident, streamed))
        )
    assert_same_model([jobs.summary(streamed)], jobs.summary(resident))


def test_a_repeat_is_named_wherever_it_lies():
    data = jobs.dataset("even")
    data = tmf.Interactions(*([*column, column[0]] for column in (data.users, data.items, data.values)))
    with pytest.raises(ValueError, match=f"user {data.users[0]} and item {data.items[0]} occur"):
        tmf.ALS(duplicates="error", factors=8, device="cpu", memory_limit=50_000).fit(data)


def test_entries_may_be_mapped_from_disk_and_the_model_outlives_them(tmp_path):
    data = jobs.dataset("even")
    for name in ("users", "items", "values"):
        np.save(tmp_path / f"{name}.npy", getattr(data, name).astype("f4" if name == "values" else "i4"))
    mapped = tmf.Interactions(
        *(np.load(tmp_path / f"{name}.npy", "r") for name in ("users", "items", "values"))
    )
    model = tmf.ALS(**SMALL, device="cpu", memory_limit=20_000).fit(mapped)
    del mapped
    model.save(tmp_path / "model.tmf")
    expected = tmf.ALS(**SMALL, device="cpu").fit(data[:])
    for found in (model, tmf.load(tmp_path / "model.tmf")):
        assert_same_model([jobs.summary(found)], jobs.summary(expected))
    assert model.update(tmf.Interactions([9999], [0], [4.0])).predict([9999], [0]) > 1


@pytest.mark.parametrize("kind", ["ALS", "CCD"])
def test_validation_warm_start_and_checkpoints(tmp_path, kind):
    train, test = jobs.dataset("tall").split()
    limited, options = SMALL | {"memory_limit": 40_000}, {"validation": test, "patience": 3}
    expected = jobs.fit(None, kind, train, SMALL, options)
    options["checkpoint"] = tmp_path / "fit"
    jobs.fit_until(None, kind, train, SMALL, options, 0, 1, "raise")
    jobs.fit_until(None, kind, train, limited, options, 0, 2, "raise")
    assert_same_model([jobs.fit(None, kind, train, limited, options)], expected)
    assert_same_model(
        [jobs.fit_twice(None, kind, "tall", limited)], jobs.fit_twice(None, kind, "tall", SMALL)
    )


def test_a_shared_workload_does_not_override_the_limit():
    data, backend = jobs.dataset("even"), CpuBackend()
    model = tmf.ALS(**SMALL, device="cpu", memory_limit=100_000)
    plan = train(model, data, FitOptions(), Workload.build(model, data, backend))[2]
    assert "streamed" in plan.placement


def test_a_tuned_reordering_is_dropped_and_a_given_one_refused(monkeypatch):
    def tuned(given, case, hardware, attempt):
        choice = choose_config({"reorder": "both"}, case, hardware)
        return type(choice)(choice.case, choice.config, "cache", "tuned")

    data = jobs.dataset("even")
    with pytest.raises(ValueError, match=r'streamed.*use reorder="none"'):
        tmf.ALS(**SMALL, device="cpu", memory_limit=100_000, config={"reorder": "rows"}).fit(data)
    monkeypatch.setattr("tritonmf.models.training.choose_config", tuned)
    for limit, reorder in ((None, "both"), (500_000, "none"), (100_000, "none")):
        plan = tmf.ALS(**SMALL, device="cpu", memory_limit=limit).fit(data).plan
        assert plan.config["reorder"] == reorder
        assert ("without its reordering" in plan.config_reason) == (reorder == "none")
