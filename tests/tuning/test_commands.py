"""`tritonmf tune`, `logs`, `configs` and `doctor`, and the stored files of format 1."""

import json
import re
import shutil
from pathlib import Path

import pytest

from tritonmf.autotune import load_run, runs
from tritonmf.autotune.log import RunLog
from tritonmf.configs.tables import cache_path, read_table

FIXTURES = Path(__file__).parents[1] / "fixtures"
CACHE, LOG = FIXTURES / "configs-1.json", FIXTURES / "log-1.jsonl"


@pytest.fixture
def logged(cache_dir):
    run_id = load_run(LOG).id
    (cache_dir / "runs").mkdir()
    shutil.copy(LOG, cache_dir / "runs" / f"{run_id}.jsonl")
    return run_id


def test_a_cache_of_format_1_loads_whole():
    stored = json.loads(CACHE.read_text())
    assert stored["version"] == 1
    assert [entry.to_dict() for entry in read_table(CACHE)] == stored["entries"]


def test_a_log_of_format_1_loads_whole():
    events = [json.loads(line) for line in LOG.read_text().splitlines()]
    stored = {event["number"]: event for event in events if event.pop("event", None) == "trial"}
    run = load_run(LOG)
    assert (events[0]["version"], run.status) == (1, "finished")
    assert run.to_dict()["cases"][0]["trials"] == list(stored.values())
    assert run.results[0].config == read_table(CACHE)[0].config
    assert list(run.to_pandas().number) == list(stored)


def test_tune_without_data_then_doctor_names_its_entry(command):
    status, output, _ = command(
        "tune", "--model", "als", "--factors", 16, "--device", "cpu", "--trials", 1, "--json"
    )
    run = json.loads(output)
    assert (status, [result["label"].split()[-1] for result in run["results"]]) == (0, ["ml-20m", "netflix"])
    status, output, _ = command("doctor", "--model", "als", "--factors", 16, "--device", "cpu")
    assert status == 0
    assert re.search(rf"config +cache \(tuned on [\d,]+ entries in run {run['id']}", output)
    assert re.search(r"kernels +they compile", output)


def test_logs_lists_runs_and_explains_one(command, logged, cache_dir):
    (cache_dir / "runs" / "99999999.jsonl").write_text("not a log")
    assert [run["id"] for run in json.loads(command("logs", "--json")[1])] == [logged]
    assert logged in command("logs")[1]
    result = json.loads(command("logs", logged[:8], "--json")[1])["results"][0]
    assert f"is {result['speedup']:.2f}× as fast as the configuration in force" in command("logs", "last")[1]
    assert command("logs", "1999")[::2] == (1, "error: no runs match '1999': `tritonmf logs` lists them\n")
    assert "is not a tritonmf log" in command("logs", "9999")[2]


def test_the_page_is_self_contained_and_has_every_part(command, logged, tmp_path):
    assert command("logs", "--html", tmp_path / "page.html")[0] == 0
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    headings = ["Progress of the search", "Parameter importance", "Time by parameter", "Trials"]
    assert re.findall("<h3>(.*?)</h3>", page) == headings
    assert not re.search(r"""<(script|link|img)[^>]* (src|href)=["'](?!data:)""", page)
    assert len(re.findall('<tr class="', page)) == len(load_run().cases[0].trials)


def test_there_may_be_no_runs_yet(command):
    assert (runs(), command("logs")[0], command("logs", "last")[0]) == ([], 0, 1)


def test_an_export_serves_another_machine(command, tmp_path, monkeypatch):
    assert command("configs", "import", CACHE)[0] == command("configs", "import", CACHE)[0] == 0
    assert json.loads(command("configs", "export")[1]) == json.loads(CACHE.read_text())
    command("configs", "export", tmp_path / "fleet.json")
    monkeypatch.setenv("TRITONMF_CACHE_DIR", str(tmp_path / "other" / "machine"))
    assert "Nothing is tuned" in command("configs", "list")[1]
    command("configs", "import", tmp_path / "fleet.json")
    (entry,) = read_table(CACHE)
    assert entry.key.device in command("configs", "list")[1]
    assert json.loads(command("configs", "list", "--json")[1])[0]["config"] == entry.config
    assert "Removed 1 entries" in command("configs", "clear")[1]
    assert read_table(cache_path()) == ()


def test_a_bad_import_changes_nothing(command, tmp_path):
    command("configs", "import", CACHE)
    (tmp_path / "cut.json").write_text(CACHE.read_text().replace('"processors"', '"cores"'))
    for path in (tmp_path / "cut.json", tmp_path / "missing.json", LOG):
        status, _, errors = command("configs", "import", path)
        assert (status, path.name in errors, errors.count("\n")) == (1, True, 1)
    assert read_table(cache_path()) == read_table(CACHE)


def test_a_folder_that_cannot_be_written_is_named_with_the_way_out(tmp_path, monkeypatch):
    (tmp_path / "home").touch()
    monkeypatch.setenv("TRITONMF_CACHE_DIR", str(tmp_path / "home"))
    with pytest.raises(OSError, match=r"cannot write to .*TRITONMF_CACHE_DIR"):
        RunLog("tune", 0.0)
