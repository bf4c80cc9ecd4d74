"""The paths that only a GPU takes, on a stand-in for one: copies, windows, pinned stores and bytes."""

import pytest

import tritonmf as tmf
from tests.conftest import INTERPRETER
from tests.scale import jobs
from tests.scale.jobs import assert_same_model
from tests.scale.simulated_gpu import simulated_gpu

pytestmark = INTERPRETER.marks[0]

TINY = {"factors": 2, "iterations": 1, "regularization": 0.1, "precision": "float32"}


@pytest.mark.parametrize(
    ("kind", "settings", "limit", "host_bytes", "words"),
    [
        ("ALS", {"solver": "exact"}, 1800, 2**40, "pinned host memory"),
        ("ImplicitALS", {"solver": "exact"}, 1500, 0, "from disk"),
        ("CCD", {"inner_iterations": 1}, 3200, 2**40, "pinned host memory"),
    ],
)
def test_streamed_fits_give_the_cpus_model(kind, settings, limit, host_bytes, words):
    result = jobs.fit_on_simulated_gpu(
        None, kind, "tiny", TINY | settings | {"memory_limit": limit}, host_bytes
    )
    assert words in result.plan.placement
    assert "factors in windows" in result.plan.placement
    assert_same_model([result], jobs.fit(None, kind, "tiny", TINY | settings))


def test_sgd_writes_its_windows_back():
    result = jobs.fit_on_simulated_gpu(None, "SGD", "diagonal", TINY | {"memory_limit": 3000})
    assert "user and item factors in windows" in result.plan.placement
    assert_same_model([result], jobs.fit(None, "SGD", "diagonal", TINY))


@pytest.mark.parametrize("model", [tmf.ALS, tmf.ImplicitALS, tmf.SGD, tmf.CCD])
@pytest.mark.parametrize("limit", [650_000, 300_000, 150_000])
def test_the_devices_bytes_stay_within_the_limit(model, limit):
    factors = 4 if model is tmf.CCD else 16
    fitted = model(
        factors=factors, iterations=1, regularization=0.1, device="interpreter", memory_limit=limit
    )
    with simulated_gpu(run_kernels=False) as gpu:
        fitted.fit(jobs.dataset("tall"))
    assert fitted.plan.memory_needed / 4 < gpu.peak <= limit
