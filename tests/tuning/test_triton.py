"""The Triton space without a GPU: candidates are compiled for sm_90, and run in the interpreter."""

import pytest

import tritonmf as tmf
from tritonmf.autotune import tune
from tritonmf.autotune.problems import Problem
from tritonmf.autotune.samples import diagonal
from tritonmf.autotune.timing import Timer
from tritonmf.configs.resolve import choose_config
from tritonmf.configs.tables import cache_path
from tritonmf.devices import resolve_device, training_backend


def test_a_random_sample_is_right_and_compiles_or_is_rejected_with_its_cause(triton_device, ratings):
    run = tune(ratings, model=tmf.ImplicitALS(factors=32), device=triton_device, trials=3)
    trials = run.cases[0].trials
    assert len(trials) == 3
    assert trials[0].cause is None
    for trial in trials:
        assert trial.cause in (None, "invalid", "spills", "shared memory"), trial.detail
        if trial.cause:
            assert trial.detail
        else:
            assert 0 < trial.error < 1e-2
            assert 0 < trial.registers <= 255
            assert trial.spills <= trials[0].spills
    assert cache_path().exists() == run.results[0].cached == (triton_device == "cuda")


def test_each_kernel_is_timed_within_its_phase(triton_device):
    backend = training_backend(resolve_device(triton_device))
    with backend.session():
        problem = Problem(tmf.ALS(factors=16, regularization=0.1), diagonal(2), backend)
        choice = choose_config(None, problem.case, backend.hardware)
        start = problem.like(choice.case).solver(choice.config).state()
        seconds = Timer({"all": problem}, {"all": start}, choice.config).measure_kernels()
    assert {name.partition("/")[0] for name in seconds} == {"items", "users"}
    assert min(seconds.values()) > 0


def test_a_device_that_is_missing_is_refused_and_leaves_no_log(cache_dir):
    with pytest.raises(ValueError, match='device="cuda:99" cannot be used'):
        tune(device="cuda:99")
    assert not list(cache_dir.iterdir())
