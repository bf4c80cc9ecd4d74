"""The commands, as a user types them."""

import csv
import io
import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import tritonmf as tmf
from tritonmf.cli import main


@pytest.fixture
def run(example_folder, capsys):
    def run(line, status=0):
        with pytest.raises(SystemExit) as stop:
            main(shlex.split(line))
        out, err = capsys.readouterr()
        assert stop.value.code == status, err
        return err if status else out

    return run


@pytest.fixture
def plays(run):
    run("fit implicit-als plays.csv -o plays.tmf --factors 8")
    return tmf.load("plays.tmf")


def rows(text):
    return list(csv.reader(io.StringIO(text)))


@pytest.mark.parametrize("name", ["als", "implicit-als", "sgd", "ccd"])
def test_fit_reports_what_evaluate_does(run, name):
    train, test = tmf.read("ratings.csv").split()
    train.to_pandas().to_csv("train.csv", index=False)
    test.to_pandas().to_csv("test.csv", index=False)
    report = json.loads(
        run(f"fit {name} train.csv -o m.tmf --factors 8 --iterations 3 --test test.csv --json")
    )
    assert len(report["history"]) == 3
    assert report["test"] == json.loads(run("evaluate m.tmf test.csv --json"))
    assert ("popularity" if name == "implicit-als" else "mean and biases") in run("evaluate m.tmf test.csv")


def test_options_reach_the_model(run):
    run("fit als ratings.csv -o m.tmf --no-biases --regularization 2 --memory-limit 2GiB --seed 3 --value 2")
    settings = tmf.load("m.tmf").get_params()
    assert [settings[name] for name in ("biases", "regularization", "memory_limit", "seed")] == [
        False,
        2,
        2**31,
        3,
    ]


def test_recommend_prints_the_models_lists(run, plays):
    header, *lines = rows(run("recommend plays.tmf bo ana -k 3"))
    assert header == ["user", "item", "score"]
    expected = plays.recommend(["bo", "ana"], k=3)
    assert [line[:2] for line in lines] == [[user, item] for user, item, _ in expected]
    assert [float(line[2]) for line in lines] == pytest.approx(expected.scores)
    assert lines[0][1] not in run(f"recommend plays.tmf bo --exclude {lines[0][1]}").replace("\n", ",").split(
        ","
    )
    assert json.loads(run("recommend plays.tmf bo --json"))[0]["item"] == lines[0][1]


@pytest.mark.parametrize("name", ["-", "/dev/stdout"])
def test_standard_output_by_name(run, plays, name):
    assert run(f"recommend plays.tmf bo -o {name}") == run("recommend plays.tmf bo")


def test_results_are_utf8_in_any_locale(example_folder):
    tmf.ImplicitALS.from_factors([[1.0]], [[1.0]], item_ids=["茶"]).save("m.tmf")
    command = [sys.executable, "-m", "tritonmf", "recommend", "m.tmf"]
    printed = subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert "茶" in printed.decode()


def test_csv_is_not_written_under_the_name_of_another_format(run, plays):
    assert "name a .csv" in run("recommend plays.tmf bo -o lists.xlsx", 1)


@pytest.mark.parametrize(
    ("typed", "meant"), [("auto", "auto"), (".5", 0.5), ('{"constant": 6}', {"constant": 6})]
)
def test_every_form_of_penalty_can_be_typed(run, typed, meant):
    run(f"fit als ratings.csv -o m.tmf --factors 2 --regularization '{typed}'")
    assert tmf.load("m.tmf").regularization == meant


def test_a_tab_can_be_typed_with_a_backslash(run, plays):
    Path("pairs.txt").write_text(f"ana\t{plays.item_ids[0]}\n")
    assert rows(run(r"predict plays.tmf pairs.txt --separator '\t'"))[1][0] == "ana"


def test_conflicting_columns_and_a_test_file_without_ratings_are_refused_before_the_fit(run):
    Path("pairs.csv").write_text("user,item\nana,tea\n")
    assert "pairs.csv has no values" in run("fit als ratings.csv -o m.tmf --test pairs.csv", 1)
    assert "not both" in run("fit implicit-als plays.csv -o m.tmf --value plays --no-value", 1)
    assert not Path("m.tmf").exists()


def test_recommend_for_everyone_to_a_file(run, plays):
    assert run("recommend plays.tmf -k 2 -o lists.parquet") == ""
    assert len(tmf.read("lists.parquet")) == len(plays.recommend(k=2)) > 300


def test_predict_and_similar(run, plays):
    data = tmf.read("plays.csv")
    scores = [float(line[2]) for line in rows(run("predict plays.tmf plays.csv"))[1:]]
    assert scores == pytest.approx(plays.predict(data.users, data.items))
    item = plays.item_ids[0]
    assert [line[1] for line in rows(run(f"similar plays.tmf {item}"))[1:]] == plays.similar_items(
        item
    ).items.tolist()


def test_a_typed_id_finds_an_integer_id(run, example_folder):
    (example_folder / "numbers.csv").write_text("user,item\n7,1\n7,2\n9000000000,2\n")
    run("fit implicit-als numbers.csv -o m.tmf")
    assert rows(run("recommend m.tmf 9000000000"))[1][:2] == ["9000000000", "1"]
    assert "007" in run("recommend m.tmf 007", status=1)


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("fit als missing.csv -o m.tmf", 1, "missing.csv"),
        ("fit als ratings.csv -o ratings.csv", 1, "also uses it"),
        ("fit als ratings.csv -o nowhere/m.tmf", 1, "folder is missing"),
        ("fit als ratings.csv -o m.tmf --alpha 3", 1, "--alpha is not a setting of als"),
        ("fit als ratings.csv -o m.tmf --factors 0", 1, "factors must be from 1"),
        ("fit als ratings.csv -o m.tmf --memory-limit lots", 1, "number of bytes"),
        ("fit als ratings.csv -o m.tmf --device cuda:99", 1, "cannot be used"),
        ("fit svd ratings.csv -o m.tmf", 2, "svd"),
        ("fit als ratings.csv", 2, "--output"),
        ("recommend plays.tmf nobody", 1, "nobody"),
        ("recommend plays.csv ana", 1, "not a tritonmf model"),
        ("recommend plays.tmf -o plays.tmf", 1, "also uses it"),
    ],
)
def test_a_mistake_is_a_line_or_two(run, plays, line, status, message):
    error = run(line, status)
    assert message in error
    assert error[error.index("error: ") :].count("\n") <= 2


def test_the_demo_beats_popularity(run):
    figures = json.loads(run("demo --json"))["test"]
    assert figures["ndcg"] > 1.2 * figures["baseline"]["ndcg"]


@pytest.mark.parametrize("arguments", [["--help"], ["fit", "--help"], ["recommend", "plays.tmf", "ana"]])
def test_light_commands_import_no_heavy_library(plays, arguments):
    command = [sys.executable, "-X", "importtime", "-m", "tritonmf", *arguments]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    imported = {line.rpartition("|")[2].strip() for line in lines}
    assert "typer" in imported
    assert not imported & {"torch", "triton", "optuna", "pandas"}


def test_ids_that_look_like_formulas_stay_exact_and_are_warned_of(example_folder, capsys):
    ids = ["=1+1", "+a", "-b", "@c"]
    tmf.ImplicitALS.from_factors([[1.0]], [[4.0], [3.0], [2.0], [1.0]], item_ids=ids).save("m.tmf")
    Path("pairs.csv").write_text("user,item\n0,@c\n")
    for line, listed, warned in (
        ("recommend m.tmf", ids, True),
        ("predict m.tmf pairs.csv", ["@c"], True),
        ("similar m.tmf @c", ids[:3], True),
        ("recommend m.tmf -o lists.parquet", [], False),
    ):
        with pytest.raises(SystemExit):
            main(line.split())
        out, err = capsys.readouterr()
        assert [row[1] for row in rows(out)[1:]] == listed
        assert ("as a formula" in err) == warned


def test_the_program_runs_exit_handlers_and_keeps_its_status(tmp_path):
    program = (
        "import atexit, sys, tritonmf.cli as cli;"
        "cli.main = lambda: (atexit.register(print, 'handled', end=''), sys.exit(int(sys.argv[1])));"
        "cli.program()"
    )
    buffered = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
    for status in (0, 2):
        ended = subprocess.run(
            [sys.executable, "-c", program, str(status)], capture_output=True, env=buffered
        )
        assert (ended.returncode, ended.stdout) == (status, b"handled")


def test_a_reader_that_has_what_it_wanted_is_no_failure(example_folder):
    tmf.ImplicitALS.from_factors([[1.0]] * 3000, [[2.0]] * 10).save("m.tmf")
    command = [sys.executable, "-m", "tritonmf", "recommend", "m.tmf"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"user,item,score\n"
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)
