"""The study's decisions, on a worker whose timings are scripted."""

import math
import time
from concurrent.futures import Future
from itertools import product

import numpy as np
import pytest

from tritonmf.autotune.journal import open_study, tpe
from tritonmf.autotune.parts import PartModel
from tritonmf.autotune.proposals import RANDOM_TRIALS, Proposer
from tritonmf.autotune.records import Setting
from tritonmf.autotune.space import Grid
from tritonmf.autotune.study import CaseStudy
from tritonmf.autotune.verdict import knock_out
from tritonmf.autotune.worker import WorkerLost
from tritonmf.configs.case import Hardware

SPACE = {"tile": [16, 32, 64, 128], "stages": [1, 3, 5], "reorder": ["none", "both"]}
HEURISTIC = {"tile": 32, "stages": 3, "reorder": "none", "unsearched": 7}


class ScriptedWorker:
    def __init__(self, first, again):
        self.first, self.again = first, again

    def call(self, method, subject, *limits, deadline):
        if method == "time":
            subject.value = self.again(subject.params)
        if method == "run":
            subject.value = self.first(subject.params)
            subject.timings = {"all": subject.value}
            subject.state = "pruned" if subject.value > limits[0] else "complete"
        if method == "verify":
            subject.objective = 1.0
        return subject


class ScriptedCompilers:
    depth = 3

    def __init__(self, spills):
        self.spills = spills

    def submit(self, trial):
        trial.spills, future = self.spills(trial.params), Future()
        future.set_result(trial)
        return future


def searched(first, again, *, given=None, spills=lambda params: 0):
    starts = {"in force": HEURISTIC | given, "heuristic": HEURISTIC} if given else {"in force": HEURISTIC}
    source = "given" if given else "heuristic"
    setting = Setting(None, Hardware("triton", "GPU", 1), None, SPACE, HEURISTIC, starts, source, {}, 1)
    deadline = time.monotonic() + 1000
    study = CaseStudy(ScriptedWorker(first, again), setting, deadline, deadline, lambda trial: None)
    with open_study(None, "test", sampler=tpe(0, RANDOM_TRIALS)) as optuna_study:
        study.search(
            Proposer(Grid(SPACE, HEURISTIC), optuna_study, 0), ScriptedCompilers(spills), math.inf, []
        )
    return study.runner.trials, study.final(math.inf)


def by_tile(params):
    return 1 / params["tile"]


def test_each_point_is_tried_once_and_slow_ones_are_pruned():
    trials, final = searched(by_tile, by_tile)
    assert sorted(tuple(map(trial.params.get, SPACE)) for trial in trials) == sorted(product(*SPACE.values()))
    assert {trial.params["unsearched"] for trial in trials} == {7}
    assert {trial.state for trial in trials if trial.params["tile"] == 16} == {"pruned"}
    assert (final.winner.params["tile"], final.speedup) == (128, pytest.approx(4))


def test_a_winner_that_was_only_noise_does_not_take_the_place():
    random = np.random.default_rng(0)
    _, final = searched(by_tile, lambda params: random.lognormal(0, 0.1))
    assert len(final.rounds) > 1
    assert (final.winner.params, final.speedup, final.worth_caching) == (HEURISTIC, 1, True)


def test_a_leader_that_crashes_in_the_final_cannot_win():
    timings = []

    def again(params):
        timings.append(params)
        if len(timings) > 20 and params["tile"] == 128:
            raise WorkerLost("crash", "now and then")
        return by_tile(params)

    trials, final = searched(by_tile, again)
    assert final.winner.params["tile"] < 128
    assert {trial.cause for trial in trials if trial.params["tile"] == 128} == {"crash"}


def test_a_given_configuration_that_seems_slower_is_not_passed_on_to_other_fits():
    def seconds(params):
        return 1.005 if params["tile"] == 48 else 1.0

    _, final = searched(seconds, seconds, given={"tile": 48})
    assert (final.winner.params["tile"], final.worth_caching) == (48, False)


@pytest.mark.parametrize(("usual", "winning_tile"), [(0, 64), (100, 128)])
def test_a_candidate_may_spill_no_more_than_the_configuration_in_force(usual, winning_tile):
    trials, final = searched(by_tile, by_tile, spills=lambda params: 100 if params["tile"] == 128 else usual)
    assert final.winner.params["tile"] == winning_tile
    assert sum(trial.cause == "spills" for trial in trials) == (0 if usual else 6)


def test_noise_rarely_wins_and_a_real_gain_survives_bursts():
    random = np.random.default_rng(0)
    scores = random.normal(0, 0.05, (300, 24, 2)) - (random.random((300, 24, 2)) < 0.05)
    assert np.mean([knock_out(rounds, 0.01) for rounds in scores]) < 0.05
    assert np.mean([knock_out(rounds + np.array([0, 0.15]), 0.01) for rounds in scores]) > 0.95


def test_parts_that_are_timed_apart_point_to_a_best_that_no_trial_came_near():
    grid = Grid({name: [1, 2, 4, 8] for name in "abcdefgh"}, {})
    random = np.random.default_rng(0)
    points, best = random.integers(0, 4, (30, 8)), np.array([0, 1, 2, 3, 3, 2, 1, 0])
    parts = [
        dict(zip("abcdefgh", (1 + abs(point - best)) * random.lognormal(0, 0.03, 8), strict=True))
        for point in points
    ]
    assert (points == best).sum(axis=1).max() <= 5
    rivals = np.array([best, *grid.variations(tuple(best))])
    assert PartModel(grid.axes, points, parts).predict(rivals).argmin() == 0


def test_sizes_are_suggested_as_exponents():
    grid = Grid(SPACE, HEURISTIC)
    suggested = grid.encode(grid.point(HEURISTIC))
    assert suggested == {"log2_tile": 5, "stages_position": 1, "reorder": "none"}
    assert grid.params(grid.decode(suggested)) == HEURISTIC
    assert grid.point(HEURISTIC | {"unsearched": 8}) is None
