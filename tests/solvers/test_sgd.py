"""SGD's rates, divergence, and concurrency."""

import numpy as np
import pytest

import tritonmf as tmf


def test_a_wavefront_on_threads_repeats_from_its_seed(planted):
    train, _ = planted(users=600, items=400)
    first, again, other = (
        tmf.SGD(factors=16, iterations=2, seed=seed, device="cpu", config={"workers": 4, "laps": 2}).fit(
            train
        )
        for seed in (1, 1, 2)
    )
    assert first.plan.schedule == "wavefront"
    np.testing.assert_array_equal(first.user_factors, again.user_factors)
    assert not np.allclose(first.user_factors, other.user_factors, atol=1e-3)


@pytest.mark.parametrize(
    "settings", [{"schedule": "hogwild"}, {"decay": 0.3}, {"learning_rate": 0.08, "decay": 0.3}], ids=str
)
def test_other_schedules_and_rates_converge(planted, settings):
    train, test = planted(users=300, items=200)
    assert tmf.SGD(factors=4, device="cpu", **settings).fit(train).evaluate(test)["rmse"] < 0.36


def test_the_default_rates_beat_the_decaying_one(real_ratings):
    train, test, _ = real_ratings
    by_row, decaying = (
        tmf.SGD(iterations=4, decay=decay, device="cpu").fit(train).evaluate(test)["rmse"]
        for decay in ("auto", 0.3)
    )
    assert by_row < decaying


@pytest.mark.parametrize("nonnegative", [False, True])
@pytest.mark.parametrize("rate", [5.0, 1e3, 1e30])
def test_a_rate_that_diverges_fails_in_its_first_epoch_and_keeps_the_old_model(planted, rate, nonnegative):
    train, _ = planted()
    model = tmf.SGD(factors=4, regularization=0.01, nonnegative=nonnegative, device="cpu").fit(train)
    before = model.user_factors.copy()
    with pytest.raises(ValueError, match="diverged in epoch 1 with learning_rate"):
        model.set_params(learning_rate=rate).fit(train)
    np.testing.assert_array_equal(model.user_factors, before)


def test_a_rate_that_diverges_fails_on_triton_too(planted, triton_device):
    train, _ = planted(users=10, items=8)
    with pytest.raises(FloatingPointError, match="diverged"), np.errstate(all="ignore"):
        tmf.SGD(factors=4, learning_rate=1e3, regularization=0, device=triton_device).fit(train)


def awkward_sets(planted):
    train, _ = planted()
    outlier = train.values.copy()
    outlier[7] = 1e6
    return {
        "outlier": tmf.Interactions(train.users, train.items, outlier),
        "heavy tail": tmf.Interactions(train.users, train.items, np.exp(train.values)),
        "far from zero": planted(offset=1e4)[0],
    }


@pytest.mark.parametrize("settings", [{}, {"biases": False}, {"decay": 0.0}], ids=str)
def test_the_automatic_rate_never_diverges(planted, settings):
    for name, data in awkward_sets(planted).items():
        model = tmf.SGD(factors=16, regularization=0, device="cpu", **settings).fit(data)
        assert model.loss(data) < 1.05 * len(data) * data.values.var(dtype=np.float64), name


@pytest.fixture(scope="module")
def emulate():
    """A fit on a GPU whose samples in flight read the tables together, and then all write."""
    pytest.importorskip("triton")
    from benchmarks.emulation import emulate

    return emulate


@pytest.fixture(scope="module")
def skewed():
    train, test = tmf.datasets.synthetic("ml-20m", 0.0035, device="cpu").split(0.1)
    return train, test, tmf.SGD(device="cpu").fit(train).evaluate(test)["rmse"]


def test_a_full_gpu_breaks_hogwild(emulate, skewed):
    train, test, rmse = skewed
    outcome = emulate(train, test, bounded=False)
    assert min(outcome["in_flight"]) >= 60_000
    assert outcome["rmse"] is None or outcome["rmse"] > 1.2 * rmse


@pytest.mark.parametrize("precision", ["float32", "float16"])
def test_hogwild_bounded_from_the_data_learns_as_the_cpu_does(emulate, skewed, precision):
    train, test, rmse = skewed
    outcome = emulate(train, test, precision=precision)
    assert min(outcome["in_flight"]) >= 100
    assert outcome["rmse"] == pytest.approx(rmse, rel=5e-3)


def test_the_bound_holds_on_awkward_data(emulate, planted):
    for name, data in awkward_sets(planted).items():
        outcome = emulate(data, data, regularization=0, iterations=4, biases=name != "far from zero")
        assert outcome["rmse"] < 1.05 * data.values.std(dtype=np.float64), name
