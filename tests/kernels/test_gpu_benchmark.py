"""`python -m benchmarks.gpu`, rehearsed in the interpreter."""

import json
from argparse import Namespace

from benchmarks.gpu.__main__ import main, run
from tritonmf.autotune.worker import Worker

UNRELIABLE = """
import os, time

class Runner:
    def describe(self):
        return {"name": "Mock 1"}

    def allowances(self, stages):
        return {"raises": 20, "dies": 20, "hangs": 0.5, "too long": 500, "works": 20}

    def run(self, name, allowance):
        if name == "raises":
            raise RuntimeError("an illegal memory access")
        if name == "dies":
            os._exit(9)
        if name == "hangs":
            time.sleep(60)
        return {"status": "ok", "process": os.getpid()}
"""


def test_a_rehearsal_checks_and_measures(tmp_path):
    only = "^(check|als/iteration/als|ablation|implicit|quality/.*/als|wide/(top_k|iteration/(sgd|ccd)))"
    assert main(["--tiny", "--out", str(tmp_path), "--only", only]) == 0
    cases = json.loads((tmp_path / "gpu-interpreter.json").read_text())["cases"]
    assert len(cases) == 9
    assert 0 < cases["check/row_kernels/biases/64"]["error"] < 2e-3
    measured = cases["als/iteration/als/netflix/64"]
    assert measured["over_floor"] > 1 and "solve_fused" in measured["kernel_seconds"]
    forms = cases["ablation/ablation/netflix/64"]
    for form in ("gates", "cumf", "bals", "bals without reordering"):
        assert abs(forms[form]["objective"] / forms["ours"]["objective"] - 1) < 0.005


def test_a_run_goes_on_past_failures_and_the_next_takes_what_is_left(tmp_path, monkeypatch):
    (tmp_path / "unreliable.py").write_text(UNRELIABLE)
    monkeypatch.syspath_prepend(tmp_path)

    def cases_after(budget):
        with Worker() as worker:
            worker.host("unreliable:Runner")
            assert run(worker, Namespace(stages=[], only="", retry=False, budget=budget, out=tmp_path)) == 1
        return json.loads((tmp_path / "gpu-mock-1.json").read_text())["cases"]

    first = cases_after(budget=200)
    assert {name: case["status"] for name, case in first.items()} == {
        "raises": "failed",
        "dies": "failed",
        "hangs": "failed",
        "works": "ok",
    }
    assert "illegal memory access" in first["raises"]["error"]
    second = cases_after(budget=560)
    assert second.pop("too long")["status"] == "ok"
    assert second == first
