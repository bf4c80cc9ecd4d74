"""The search over hyperparameters."""

import json

import numpy as np
import pytest

import tritonmf as tmf
from tritonmf.autotune import hyperparameters, knobs, load_run
from tritonmf.models.workload import Workload


@pytest.fixture(autouse=True)
def short_final(monkeypatch):
    monkeypatch.setattr(hyperparameters, "MOST_ROUNDS", 4)


@pytest.mark.parametrize("kind", [tmf.ALS, tmf.ImplicitALS, tmf.SGD, tmf.CCD])
def test_the_result_is_a_fit_of_all_the_data_that_its_settings_repeat(kind, ratings, tmp_path):
    given = kind(factors=16, iterations=6, device="cpu")
    found = tmf.search(given, ratings, budget=300, trials=8)
    assert repr(given) == repr(kind(factors=16, iterations=6, device="cpu"))
    assert not given.__sklearn_is_fitted__()
    assert (found.factors, found.iterations, found.plan.entry_count) == (16, 6, len(ratings))
    found.save(tmp_path / "model.tmf")
    again = kind(**tmf.load(tmp_path / "model.tmf").get_params()).fit(ratings)
    np.testing.assert_array_equal(again.user_factors, found.user_factors)
    trials = load_run(found.plan.search_run).cases[0].trials
    assert (len(trials), trials[0].origin, trials[0].state) == (8, "given", "complete")


def test_it_beats_the_defaults_on_unseen_data_with_pruning_and_one_layout(ratings, monkeypatch):
    train, test = ratings.split(0.2)
    kept, validation = train.split(0.2)
    builds, build = [], Workload.build
    monkeypatch.setattr(Workload, "build", lambda *arguments: builds.append(1) or build(*arguments))
    model = tmf.ALS(factors=16, device="cpu")
    found = tmf.search(model, kept, 300, validation, "mae", trials=30)
    assert len(builds) == 1
    assert found.evaluate(test)["mae"] < 0.98 * model.fit(kept).evaluate(test)["mae"]
    run = load_run("last")
    assert run.results[0].settings == {"regularization": found.regularization}
    assert run.to_pandas().query("state == 'pruned'").detail.str.startswith("stopped after iteration").any()


def test_the_defaults_stay_unless_clearly_beaten(ratings, monkeypatch):
    monkeypatch.setattr(knobs, "_span", lambda low, high: {"low": 0.999, "high": 1.001, "log": True})
    found = tmf.search(tmf.ALS(factors=16, device="cpu"), ratings, 300, trials=5)
    assert (found.regularization, load_run().results[0].trial) == ("auto", 0)


@pytest.mark.parametrize(
    ("model", "free"),
    [
        (tmf.ImplicitALS(regularization=3), {"confidence", "alpha_times"}),
        (tmf.ImplicitALS(alpha=2, confidence="linear"), {"constant_penalty_times", "entry_penalty_times"}),
        (tmf.SGD(regularization=0.1), {"learning_rate_times"}),
        (tmf.ALS(regularization=0.1), set()),
    ],
)
def test_what_the_user_fixed_stays_fixed(model, free, ratings):
    model.set_params(factors=16, iterations=3, device="cpu")
    found = tmf.search(model, ratings, 300, trials=4)
    assert set(load_run().cases[0].about.space) == free
    fixed = {name: value for name, value in model.get_params().items() if value != "auto"}
    assert fixed.items() <= found.get_params().items()


def test_a_memory_limit_gives_the_same_search(ratings):
    free, limited = (
        tmf.search(
            tmf.ALS(factors=16, iterations=3, device="cpu", memory_limit=limit), ratings, 300, trials=2
        )
        for limit in (None, 1 << 30)
    )
    assert (limited.memory_limit, limited.regularization) == (1 << 30, free.regularization)
    np.testing.assert_array_equal(limited.user_factors, free.user_factors)


def test_a_budget_too_short_for_any_trial_still_gives_the_default_fit(ratings, command):
    found = tmf.search(tmf.ALS(factors=16, device="cpu"), ratings, 1e-3)
    assert (found.regularization, len(found.history)) == ("auto", found.iterations)
    assert "room for the last fit alone" in command("logs", "last")[1]


@pytest.mark.parametrize(
    ("model", "arguments", "error", "words"),
    [
        ("als", {}, TypeError, "model must be"),
        (tmf.ALS(), {"budget": -1}, ValueError, "budget"),
        (tmf.ALS(), {"metric": "ndcg@10"}, ValueError, "rmse, mae"),
        (tmf.ALS(), {"validation": tmf.Interactions(["x"], ["y"], [1])}, ValueError, "no validation entry"),
    ],
)
def test_bad_arguments_are_refused(model, arguments, error, words, ratings):
    with pytest.raises(error, match=words):
        tmf.search(model, ratings, **arguments)


def test_data_with_nothing_to_hold_out_is_refused():
    with pytest.raises(ValueError, match="too few entries to hold any out"):
        tmf.search(tmf.ImplicitALS(factors=16), tmf.Interactions([0, 1], [0, 1]))


def test_the_command_saves_the_model_and_logs_shows_its_trials(command, ratings_file, tmp_path):
    options = ["--factors", 16, "--iterations", 3, "--trials", 10, "--device", "cpu", "--json"]
    status, output, _ = command("search", "implicit-als", ratings_file, "-o", tmp_path / "m.tmf", *options)
    assert (status, json.loads(output)["settings"]) == (0, tmf.load(tmp_path / "m.tmf").get_params())
    status, output, _ = command("logs", "last", "--html", tmp_path / "page.html")
    assert (status, "10 trials" in output, "ndcg@10" in output) == (0, True, True)
    assert "<h3>ndcg@10 by parameter</h3>" in (tmp_path / "page.html").read_text(encoding="utf-8")
