"""The steps of a trial, in this process, for every model."""

from dataclasses import replace

import numpy as np
import pytest

import tritonmf as tmf
from tritonmf.autotune import subjects, tune
from tritonmf.autotune.bench import Bench
from tritonmf.autotune.problems import FIT_ITERATIONS, Problem, objective_of
from tritonmf.autotune.records import Trial
from tritonmf.autotune.samples import profile_of, row_samples
from tritonmf.autotune.subjects import Samples
from tritonmf.autotune.timing import Timer, warm_state
from tritonmf.configs.resolve import choose_config
from tritonmf.cpu import sgd
from tritonmf.devices import scoring_backend, training_backend
from tritonmf.serving.loss import loss
from tritonmf.serving.scorer import Scorer
from tritonmf.solvers.sgd import SgdSolver

PHASES = {"ALS": ["items", "users"], "ImplicitALS": ["items", "users"], "SGD": ["epoch"], "CCD": ["sweep"]}


@pytest.mark.parametrize("name", PHASES)
def test_candidates_from_each_declared_space_pass_on_samples(name, ratings):
    samples = Samples(row_samples(ratings, len(ratings) // 2), profile_of(ratings))
    bench = Bench(getattr(tmf, name)(factors=16), samples, "cpu")
    setting = bench.describe()
    assert setting.sampled_entries < setting.case.profile.entries == len(ratings)
    farthest = {field: values[-1] for field, values in setting.space.items()}
    for params in (setting.heuristic, setting.heuristic | farthest):
        trial = bench.verify(bench.run(Trial(params, "test")))
        assert (trial.state, trial.detail) == ("complete", None)
        assert list(trial.timings) in ([*PHASES[name], "layout"], [*PHASES[name][::-1], "layout"])
        assert trial.error < 1e-3
        assert trial.objective > 0
    assert bench.run(Trial(setting.heuristic | {"reorder": "upside down"}, "test")).cause == "invalid"


@pytest.mark.parametrize("fault", ["rate", "row"])
def test_a_kernel_that_updates_in_place_is_checked_too(fault, ratings, monkeypatch):
    bench = Bench(tmf.SGD(factors=16), Samples({"all": ratings}), "cpu")
    run_epoch = sgd.Kernels.run_epoch

    def faulty(self, samples, users, items, epoch):
        before = users.factors.clone()
        if fault == "rate":
            users = replace(users, rates=users.rates * users.rates.new_tensor([1.05, 1, 1, 1]))
        run_epoch(self, samples, users, items, epoch)
        if fault == "row":
            users.factors[5] = before[5]

    monkeypatch.setattr(sgd.Kernels, "run_epoch", faulty)
    assert bench.check(Trial(bench.describe().heuristic, "test")).cause == "wrong"


def test_every_timing_starts_from_the_same_state(ratings, monkeypatch):
    backend, starts, phases = training_backend("cpu"), [], SgdSolver.phases
    problem = Problem(tmf.SGD(factors=16), ratings, backend)
    choice = choose_config(None, problem.case, backend.hardware)
    state = warm_state(problem.like(choice.case), choice.config)
    monkeypatch.setattr(SgdSolver, "phases", lambda self, n: starts.append(self.state()) or phases(self, n))
    Timer({"all": problem}, {"all": state}, choice.config).measure()
    assert len(starts) >= 3
    for start in starts:
        np.testing.assert_equal(start, state)


@pytest.mark.parametrize("kind", [tmf.ALS, tmf.ImplicitALS])
def test_the_objective_of_a_trial_is_the_models_loss(kind, ratings):
    model, backend = kind(factors=16, iterations=FIT_ITERATIONS, device="cpu"), training_backend("cpu")
    problem = Problem(model, ratings, backend)
    choice = choose_config({"reorder": "both"}, problem.case, backend.hardware)
    solver = problem.like(choice.case).solver(choice.config)
    for iteration in range(FIT_ITERATIONS):
        solver.iterate(iteration)
    fitted = problem.workload.fitted(model, problem.objective, solver.state())
    expected = loss(Scorer(fitted, scoring_backend("cpu")), ratings) / problem.objective.scale**2
    assert objective_of(solver) == pytest.approx(expected, rel=1e-5)


def test_a_sample_has_whole_rows_and_the_whole_fixed_side(ratings):
    samples = row_samples(ratings, len(ratings) // 3)
    assert {side: sample.shape for side, sample in samples.items()} == {
        "users": (300, 120),
        "items": (900, 64),
    }
    lengths = np.bincount(samples["users"].user_codes)
    assert np.array_equal(np.sort(lengths), np.sort(np.bincount(ratings.user_codes))[1::3])


def test_without_data_every_common_kernel_comes_before_any_second_profile():
    labels = [case.label for case in subjects.list_subjects(subjects.list_models(None, None, True), None)]
    assert labels[:3] == [
        "implicit-als, 64 factors, counts like lastfm-360k",
        "implicit-als, 64 factors, clicks like lastfm-360k",
        "als, 64 factors, ratings like ml-20m",
    ]
    assert len(set(labels)) == len(labels) == 40
    assert labels.index("ccd, 256 factors, ratings like ml-20m") == 19


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ({"budget": 0}, ValueError, "budget"),
        ({"budget": float("nan")}, ValueError, "budget"),
        ({"budget": "60"}, TypeError, "budget"),
        ({"budget": 0.01}, ValueError, "went on starting up"),
        ({"trials": 0}, ValueError, "trials"),
        ({"factors": 0}, ValueError, "factors"),
        ({"model": "svd"}, ValueError, "implicit-als"),
        ({"model": tmf.ALS}, TypeError, "model must be"),
        ({"model": tmf.ALS(memory_limit=1 << 30)}, ValueError, "memory_limit"),
        ({"model": tmf.ALS(config="gates")}, ValueError, "published form"),
    ],
)
def test_bad_arguments_are_refused_and_leave_nothing(arguments, error, words, cache_dir):
    with pytest.raises(error, match=words):
        tune(**arguments)
    assert not list(cache_dir.iterdir())
