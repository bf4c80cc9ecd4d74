"""One real run among candidates that are wrong, raise, hang and kill their process."""

import json

import optuna
import pytest
from optuna.storages.journal import JournalFileBackend, JournalStorage

from tests.tuning.faulty import Faulty
from tritonmf.autotune import study, trials, tune
from tritonmf.autotune.report import write_report

FAULTS = {
    "skips_a_row": ("wrong", "1 rows were left unwritten"),
    "one_percent_off": ("wrong", "differs from the reference"),
    "wrong_on_long_rows": ("wrong", "differs from the configuration in force"),
    "sloppy_unless_checked": ("objective", "above the objective of the configuration in force"),
    "raises": ("error", "RuntimeError: no such"),
    "poisons": ("error", "illegal memory access"),
    "hangs": ("timeout", "no answer in"),
    "crashes": ("crash", "Segmentation fault"),
}


@pytest.fixture(scope="module")
def run(ratings, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRITONMF_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("FAULTY_BEHAVIOURS", " ".join(["honest", "fast", *FAULTS]))
        patch.setattr(trials, "HANG_SECONDS", (2, 2))
        patch.setattr(trials, "PRUNE_RATIO", 1e6)
        patch.setattr(study, "CHALLENGERS", 4)
        patch.setattr(study, "MOST_ROUNDS", 12)
        return tune(ratings, model=Faulty(factors=16), device="cpu", budget=300)


@pytest.mark.parametrize("behaviour", FAULTS)
def test_a_faulty_candidate_is_logged_once_with_its_cause(run, behaviour):
    (trial,) = [trial for trial in run.cases[0].trials if trial.params["behaviour"] == behaviour]
    cause, words = FAULTS[behaviour]
    assert (trial.state, trial.cause, trial.value) == ("failed", cause, None)
    assert words in trial.detail


def test_the_study_goes_on_and_the_right_candidate_wins(run):
    (result,) = run.results
    assert run.status == "finished"
    assert result.config["behaviour"] == "fast"
    assert result.speedup > 1
    assert {len(times) for times in result.rounds.values()} == {12}
    (entry,) = json.loads((run.log_path.parents[1] / "configs.json").read_text())["entries"]
    assert entry["config"] == result.config


def test_the_first_trial_is_the_configuration_in_force_with_its_half_steps_timed_apart(run):
    first = run.to_pandas().iloc[0]
    assert (first.origin, first.behaviour, first.state) == ("in force", "honest", "complete")
    assert first.value == pytest.approx(first.items_seconds + first.users_seconds + first.layout_seconds)
    assert 0 < first.error < 1e-3


def test_optuna_reads_the_journal_and_sees_failures_as_pruned(run):
    storage = JournalStorage(JournalFileBackend(str(run.journal_path)))
    told = optuna.load_study(study_name="als, 16 factors", storage=storage).trials
    states = {trial.params["behaviour"]: trial.state.name for trial in told if trial.user_attrs}
    assert set(states) == {"honest", "fast", *FAULTS}
    assert [states[name] for name in ("fast", "raises", "hangs")] == ["COMPLETE", "PRUNED", "PRUNED"]


def test_a_kernels_message_stays_text_in_the_page(run, tmp_path):
    write_report(run, tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "no such &lt;b&gt;instruction&lt;/b&gt;" in page
    assert "<b>instruction" not in page
