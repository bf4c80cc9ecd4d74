"""`python -m benchmarks.gpu`, rehearsed in the interpreter."""

import json
from argparse import Namespace

from benchmarks.gpu import report
from benchmarks.gpu.__main__ import main, run
from tritonmf.autotune.worker import Worker

UNRELIABLE = """
import os, time

class Runner:
    def describe(self):
        return {"name": "Mock 1"}

    def allowances(self, stages):
        return {"raises": 20, "dies": 20, "hangs": 0.5, "check/1": 20, "check/2": 20, "slow": 500}

    def run(self, name, allowance):
        if name == "raises":
            raise RuntimeError("an illegal memory access")
        if name == "dies":
            os._exit(9)
        if name == "hangs":
            time.sleep(60)
        if name == "slow" and os.path.exists(os.environ["DELAY"]):
            time.sleep(60)
        if name.startswith("check"):  # Each waits for the other, so they must run side by side.
            open(os.environ["DELAY"] + name[-1], "w").close()
            while not os.path.exists(os.environ["DELAY"] + str(3 - int(name[-1]))):
                time.sleep(0.01)
        return {"status": "ok", "process": os.getpid()}
"""


def test_a_rehearsal_checks_and_measures(tmp_path):
    only = (
        "^(check/row|netflix/by_kernel/als|ablation|implicit|quality/.*/als|wide/.*/(implicit-als|sgd|ccd))"
    )
    assert main(["--tiny", "--out", str(tmp_path), "--only", only]) == 0
    cases = json.loads((tmp_path / "gpu-interpreter.json").read_text())["cases"]
    assert len(cases) == 8
    assert 0 < cases["check/row_kernels/ratings/64"]["error"] < 2e-3
    measured = cases["netflix/by_kernel/als/netflix/64"]
    assert measured["from_arrays_seconds"] > measured["iteration_seconds"] > measured["floor_seconds"]
    forms = cases["ablation/ablation/netflix/64"]["forms"]
    for form in ("gates", "cumf", "bals", "bals without reordering"):
        assert abs(forms[form]["objective"] / forms["ours"]["objective"] - 1) < 0.005
    tables = report.tables(tmp_path / "gpu-interpreter.json")
    assert "| ALS | 64 | float16 |" in tables and "| gates |" in tables and "not run" in tables


def test_a_run_goes_on_past_failures_and_the_next_takes_what_is_left(tmp_path, monkeypatch):
    (tmp_path / "unreliable.py").write_text(UNRELIABLE)
    monkeypatch.syspath_prepend(tmp_path)

    monkeypatch.setenv("DELAY", str(delay := tmp_path / "delay"))

    def start_worker():
        worker = Worker()
        worker.host("unreliable:Runner")
        return worker

    def cases_after(budget):
        arguments = Namespace(stages=[], only="", retry=False, budget=budget, jobs=2, out=tmp_path)
        assert run(start_worker, arguments) == 1
        return json.loads((tmp_path / "gpu-mock-1.json").read_text())["cases"]

    delay.touch()
    first = cases_after(budget=8)
    assert {name: case["status"] for name, case in first.items()} == {
        "check/1": "ok",
        "check/2": "ok",
        "raises": "failed",
        "dies": "failed",
        "hangs": "failed",
    }
    assert "illegal memory access" in first["raises"]["error"]
    delay.unlink()
    second = cases_after(budget=560)
    assert second.pop("slow")["status"] == "ok"
    assert second == first
