"""`tritonmf inspect`, and the benchmark that counts with it."""

import json

import numpy as np
import pytest
import scipy.sparse
from matplotlib.image import imread

import tritonmf as tmf
from benchmarks import reuse
from tritonmf.cli import main
from tritonmf.cpu.backend import CpuBackend
from tritonmf.data.interactions import as_interactions
from tritonmf.inspection import Inspection
from tritonmf.layout import survey
from tritonmf.layout.grouping import group


@pytest.fixture
def plays(tmp_path):
    """Four users share three items, a fifth has its own, and one pair repeats."""
    pairs = [(user, item) for user in "abcd" for item in "xyz"] + [("e", "w")] * 2
    path = tmp_path / "plays.csv"
    path.write_text("user,item,plays\n" + "".join(f"{user},{item},2\n" for user, item in pairs))
    return path


@pytest.fixture
def inspect(capsys):
    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main(["inspect", "--device", "cpu", *map(str, arguments)])
        return stop.value.code, *capsys.readouterr()

    return run


def test_the_report_has_the_counted_figures(inspect, plays):
    report = json.loads(inspect(plays, "--json")[1])
    assert [report[name] for name in ("users", "items", "entries", "repeated")] == [5, 4, 13, 1]
    lengths = report["row_lengths"]["users"]
    assert [lengths[name] for name in ("shortest", "median", "longest", "mean")] == [1, 3, 3, 2.6]
    counts = {(count["reorder"], count["side"], count["height"]): count for count in report["reuse"]}
    assert [counts["similar", "users", 4][name] for name in ("loads", "runs", "reuse")] == [4, 5, 3.25]
    assert counts["none", "items", 4]["loads"] == 5


def test_the_memory_is_what_a_fit_plans(inspect, plays):
    memory = json.loads(inspect(plays, "--json", "--factors", 24)[1])["memory"]
    plan = tmf.ImplicitALS(factors=24, iterations=1, device="cpu").fit(plays).plan
    assert memory["bytes"]["implicit-als"] == plan["memory_resident"]
    assert list(json.loads(inspect(plays, "--json", "--no-value")[1])["memory"]["bytes"]) == ["implicit-als"]


def test_the_text_and_the_picture(inspect, plays, tmp_path):
    status, output, _ = inspect(plays, "--plot", tmp_path / "plays.png")
    assert status == 0
    assert output.startswith("5 users × 4 items, 13 entries (65% of cells), 1 repeats merged")
    assert "3.25 (2.6)" in output
    assert imread(tmp_path / "plays.png").std() > 0.1


@pytest.mark.parametrize(
    ("name", "cause"), [("a.txt", "must end in .png"), ("no/a.png", "folder is missing")]
)
def test_a_picture_that_cannot_be_written_is_refused_before_reading(inspect, tmp_path, name, cause):
    status, output, errors = inspect(tmp_path / "absent.csv", "--plot", tmp_path / name)
    assert (status, output) == (1, "")
    assert cause in errors


def test_the_density_is_each_block_s_mean(monkeypatch):
    monkeypatch.setattr(survey, "PIECE", 20)
    pattern = np.random.default_rng(0).random((12, 18)) < 0.4
    backend = CpuBackend()
    with backend.session():
        rows = group(as_interactions(scipy.sparse.coo_array(pattern)), None, "last", backend).matrix.by_user
    np.testing.assert_allclose(survey.density(rows, 6), pattern.reshape(6, 2, 6, 3).mean((1, 3)), rtol=1e-6)


def test_the_benchmark_s_table_sums_both_half_steps(plays):
    table = reuse.table({"plays": Inspection.of(tmf.read(plays), "cpu").to_dict()})
    assert "| plays | 13 | `none` | 65.4% |" in table  # 4 and 5 loads, of twice 13
