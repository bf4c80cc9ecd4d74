"""Whole runs in processes of their own, with real timings on the CPU."""

import json
import signal
import time

from tritonmf.autotune import load_run, runs
from tritonmf.configs.tables import cache_path, read_table

TUNE_FROM_BAD = """
import sys
import tritonmf as tmf
model = tmf.ALS(factors=int(sys.argv[2]), config={"chunk_entries": 1})
tmf.autotune.tune(sys.argv[1], model=model, device="cpu", trials=4)
"""

FIT = """
import json, sys
import tritonmf as tmf
plan = tmf.ALS(factors=16, device="cpu").fit(sys.argv[1]).plan
print(json.dumps([plan.config_source, plan.config, "optuna" in sys.modules]))
"""

TUNE_UNTIL_STOPPED = """
import signal, sys
import tritonmf as tmf
from tests.tuning.faulty import Faulty
signal.signal(signal.SIGINT, signal.default_int_handler)
print(tmf.autotune.tune(sys.argv[1], model=Faulty(factors=16), device="cpu").status)
"""


def test_two_tuners_recover_from_a_bad_configuration_and_a_new_process_uses_the_cache(script, ratings_file):
    tuners = [script(TUNE_FROM_BAD, ratings_file, factors) for factors in (16, 32)]
    assert [tuner.wait() for tuner in tuners] == [0, 0]
    entries = {entry.key.padded_factors: entry for entry in read_table(cache_path())}
    assert set(entries) == {16, 32}
    for run in runs():
        bad, heuristic = run.cases[0].trials[:2]
        assert (bad.params["chunk_entries"], heuristic.origin) == (1, "heuristic")
        assert run.results[0].config["chunk_entries"] > 1
        assert run.results[0].speedup > 1
    assert json.loads(script(FIT, ratings_file).communicate()[0]) == ["cache", entries[16].config, False]


def wait_for_trials(process, run_count, trial_count):
    while True:
        found = runs()
        if len(found) == run_count and sum(len(case.trials) for case in found[-1].cases) >= trial_count:
            return found[-1]
        assert process.poll() is None
        time.sleep(0.05)


def test_a_killed_run_is_resumed_and_ctrl_c_keeps_the_best_so_far(script, ratings_file):
    behaviours = " ".join(["honest", *(f"fast{number}" for number in range(500))])
    first = script(TUNE_UNTIL_STOPPED, ratings_file, FAULTY_BEHAVIOURS=behaviours)
    assert wait_for_trials(first, 1, 4).status == "running"
    first.kill()
    first.wait()
    with load_run().log_path.open("a") as log:
        log.write('{"event": "trial", "par')
    killed = load_run()
    assert (killed.status, killed.results, cache_path().exists()) == ("killed", [], False)

    second = script(TUNE_UNTIL_STOPPED, ratings_file, FAULTY_BEHAVIOURS=behaviours)
    before = killed.cases[0].trials
    wait_for_trials(second, 2, len(before) + 2)
    second.send_signal(signal.SIGINT)
    assert second.communicate()[0] == "interrupted\n"

    resumed = load_run()
    trials = resumed.cases[0].trials
    assert resumed.about.resumes == killed.id
    inherited = [(trial.params, trial.value) for trial in trials if trial.origin == "earlier run"]
    assert inherited == [(trial.params, trial.value) for trial in before[1:]]
    assert len({trial.params["behaviour"] for trial in trials}) == len(trials)
    assert read_table(cache_path())[0].config["behaviour"].startswith("fast")
