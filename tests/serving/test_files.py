"""Saving, loading, pickling, importing factors, and lists in files."""

import csv
import gzip
import io
import os
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from safetensors.numpy import load_file, save_file

import tritonmf as tmf
from tritonmf import files
from tritonmf.serving import lists, pieces, recommendations


@pytest.fixture
def path(build, data, tmp_path):
    """A saved model whose ids are out of order."""
    build(data).update(tmf.Interactions([5], ["a"], [1], [1])).save(tmp_path / "model.tmf")
    return tmp_path / "model.tmf"


def run(code, *arguments):
    return subprocess.run([sys.executable, "-c", code, *map(str, arguments)], capture_output=True, text=True)


def test_a_saved_or_pickled_model_answers_alike(model, data, tmp_path):
    model.set_params(seed=np.int64(3), config=tmp_path / "config.json").save(tmp_path / "model.tmf")
    size, expected = len(pickle.dumps(model)), list(model.recommend())
    assert len(pickle.dumps(model)) == size
    loaded = tmf.load(tmp_path / "model.tmf")
    assert type(loaded) is type(model) and loaded.seed == 3 and str(loaded.plan) == str(model.plan)
    for copy in (loaded, pickle.loads(pickle.dumps(model)), pickle.loads(pickle.dumps(loaded))):
        assert list(copy.recommend()) == expected
        assert list(copy.recommend_for(data)) == list(model.recommend_for(data))
    np.testing.assert_array_equal(load_file(tmp_path / "model.tmf")["user_factors"], model.user_factors)


def test_stored_arrays_are_what_safetensors_would_write(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "BYTES_AT_ONCE", 64)
    arrays = {
        "flags": np.arange(3) > 0,
        "text": np.arange(201, dtype=np.uint8),
        "none": np.empty((0, 3), np.float32),
        "one": np.array(2.5),
        "swapped": np.arange(5, dtype=">i4"),
        "table": np.arange(99, dtype=np.float16).reshape(9, 11).T,
        "wide": np.array([2**64 - 1], np.uint64),
    }
    files.write_arrays(path := tmp_path / "arrays", "model", {"name": "é"}, arrays)
    header, ours = files.read_arrays(path, "model")
    assert header == {"name": "é"} and not any(array.flags.owndata for array in ours.values())
    for found in (ours, load_file(path)):
        for name, array in arrays.items():
            np.testing.assert_array_equal(found[name], array.astype(array.dtype.name), strict=True)


def test_a_full_disk_leaves_the_old_file(path):
    before = path.read_bytes()
    done = run(
        "import resource, sys, tritonmf as tmf; model = tmf.load(sys.argv[1]);"
        "sys.dont_write_bytecode = True;"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000)); model.save(sys.argv[1])",
        path,
    )
    assert f"cannot write {path}: File too large" in done.stderr
    assert path.read_bytes() == before and os.listdir(path.parent) == ["model.tmf"]


def test_a_pickle_from_a_missing_gpu_answers_on_the_cpu(model):
    expected = list(model.recommend(0))
    model._state = model._state._replace(device="cuda:99")
    assert list(pickle.loads(pickle.dumps(model)).recommend(0)) == expected


def test_a_first_answer_needs_no_heavy_library(path):
    done = run(
        "import sys, tritonmf as tmf; model = tmf.load(sys.argv[1]);"
        "model.write_recommendations(sys.stdout, k=1);"
        "model.similar_items('a'); model.explain(5, 'i01'); tmf.ALS.from_factors([[1]], [[2]]).predict(0, 0);"
        "print({'torch', 'triton', 'optuna', 'numba', 'pandas', 'scipy'} & set(sys.modules))",
        path,
    )
    assert done.stdout.splitlines()[26:] == ["set()"], done.stderr


def test_a_long_job_in_short_pieces_loads_the_kernel():
    done = run(
        "import sys, numpy as np, tritonmf as tmf; x = np.ones((600, 8));"
        "data = tmf.Interactions(*np.indices((600, 600)).reshape(2, -1), np.ones(600**2));"
        "tmf.ALS.from_factors(x, x).loss(data);"
        "print('tritonmf.cpu.scoring_kernels' in sys.modules, 'torch' in sys.modules)"
    )
    assert done.stdout == "True False\n", done.stderr


def test_saving_over_the_mapped_file(path):
    model, link = tmf.load(path), path.with_name("link.tmf")
    (plain := path.with_name("plain")).touch()
    assert path.stat().st_mode == plain.stat().st_mode
    expected = list(model.recommend())
    path.chmod(0o640)
    link.symlink_to(path)
    tmf.load(path).update(tmf.Interactions([6], ["b"], [5])).save(link)
    assert 6 in tmf.load(path).user_ids and path.stat().st_mode & 0o777 == 0o640
    model.save(path)
    assert list(model.recommend()) == list(tmf.load(path).recommend()) == expected
    assert sorted(os.listdir(path.parent)) == ["link.tmf", "model.tmf", "plain"]


def test_a_kill_or_an_error_while_saving_leaves_the_old_file(path):
    before = path.read_bytes()
    with pytest.raises(ZeroDivisionError), files.atomic_write(path) as temporary:
        temporary.write_text(str(1 / 0))
    assert os.listdir(path.parent) == ["model.tmf"]
    done = run(
        "import os, sys, tritonmf as tmf; os.fsync = lambda _: os.kill(os.getpid(), 9);"
        "tmf.ALS.from_factors([[1]], [[2]]).save(sys.argv[1])",
        path,
    )
    assert done.returncode == -9 and path.read_bytes() == before
    with pytest.raises(FileNotFoundError, match=r"missing/model\.tmf"):
        tmf.load(path).save(path.parent / "missing" / "model.tmf")


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-1]), "truncated"),
        (lambda path: path.write_bytes(b""), "truncated"),
        (lambda path: path.write_bytes(pickle.dumps(print)), "not a tritonmf model"),
        (lambda path: save_file({"weights": np.ones(3)}, path), "not a tritonmf model"),
        (lambda path: files.write_arrays(path, "checkpoint", {}, {}), "but a checkpoint"),
        (
            lambda path: path.write_bytes(path.read_bytes().replace(b'"version":"1"', b'"version":"2"')),
            "newer",
        ),
    ],
)
def test_other_files_are_refused(path, spoil, words):
    spoil(path)
    with pytest.raises(ValueError, match=words):
        tmf.load(path)


def test_every_damaged_array_or_field_is_refused(path):
    header, arrays = files.read_arrays(path, "model")

    def refused(header, arrays):
        files.write_arrays(path, "model", header, arrays)
        with pytest.raises(ValueError, match="damaged"):
            tmf.load(path)

    for name, array in arrays.items():
        for wrong in (array[:-1], np.zeros_like(array, np.float16), array[None], array[0]):
            refused(header, arrays | {name: wrong})
        if name not in ("events.times", "events.values", "users.numbers"):
            for number in (np.nan,) if array.dtype.kind == "f" else (-1, 2**30 + 200):
                wrong = array.copy()
                wrong[1] = np.array(number).astype(array.dtype)
                refused(header, arrays | {name: wrong})
    for name in header:
        refused({key: value for key, value in header.items() if key != name}, arrays)
    for field in (
        {"duplicates": "first"},
        {"value_range": [1]},
        {"objective": header["objective"] | {"mean": "3"}},
        {"objective": header["objective"] | {"confidence": {"kind": "log", "alpha": 1}}},
    ):
        refused(header | field, arrays)


def test_imported_factors(implicit):
    x, y = np.array([[1.0, 0], [0, 1]]), np.array([[3.0, 1], [2, 2], [1, 9]], order="F")
    kind, seen = tmf.ImplicitALS if implicit else tmf.ALS, tmf.Interactions(["b", "a"], [9, 7], [1, 5])
    model = kind.from_factors(x, y, user_ids=["b", "a"], item_ids=[9, 8, 7], data=seen)
    x[:] = 0
    assert list(model.recommend(k=1)) == [("b", 8, 2), ("a", 8, 2)]
    assert model.predict("a", 7) == (9 if implicit else 5)
    assert model.factors == 2 and "2 entries" in str(model.plan)


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ({"item_factors": np.ones((3, 4))}, ValueError, "2 columns"),
        ({"item_factors": np.ones(2)}, ValueError, "shape"),
        ({"item_factors": [[1, 1], [1, np.nan]]}, ValueError, "row 1 of item_factors"),
        ({"item_factors": [["a", "b"]]}, TypeError, "real numbers"),
        ({"user_ids": ["a", "a"]}, ValueError, "distinct"),
        ({"user_ids": ["a"]}, ValueError, "1 user_ids for 2 rows"),
        ({"factors": 3}, ValueError, "factors=2"),
        ({"biases": True}, ValueError, "biases=False"),
        ({"data": scipy.sparse.eye_array(3)}, KeyError, "user 2"),
    ],
)
def test_bad_imports(arguments, error, words):
    with pytest.raises(error, match=words):
        tmf.ALS.from_factors(**{"user_factors": np.ones((2, 2)), "item_factors": np.ones((3, 2))} | arguments)


@pytest.mark.parametrize("name", [None, "lists.csv", "lists.csv.gz", "lists.parquet"])
@pytest.mark.parametrize("few_rows", [0, 99])
def test_streamed_lists_keep_their_text(name, few_rows, tmp_path, monkeypatch):
    monkeypatch.setattr(lists, "MOST_QUERIES", 2)
    monkeypatch.setattr(recommendations, "FEW_ROWS", few_rows)
    monkeypatch.setattr(pieces, "PIECE", 1)
    ids = ["=1+1", "007", "a,b", "NA", 'say "hi"', " é ", "two\nlines", "<script>", "cr\rlf"]
    factors = np.random.default_rng(0).normal(size=(len(ids), 3))
    model = tmf.ALS.from_factors(factors, factors, user_ids=ids, item_ids=ids)
    target = tmp_path / name if name else io.StringIO()
    model.write_recommendations(target, k=1)
    if name == "lists.parquet":
        rows = [["user", "item", "score"], *pd.read_parquet(target).to_numpy().tolist()]
    else:
        raw = target.read_bytes() if name else target.getvalue().encode()
        text = (gzip.decompress(raw) if name == "lists.csv.gz" else raw).decode()
        rows = list(csv.reader(io.StringIO(text, newline="")))
    assert rows[0] == ["user", "item", "score"]
    assert [(user, item, np.float32(score)) for user, item, score in rows[1:]] == list(model.recommend(k=1))


def test_plain_ids_are_written_plainly(tmp_path):
    model, path = (
        tmf.ALS.from_factors([[1]], [[0.1]], user_ids=["ana"], item_ids=[2**64 - 1]),
        tmp_path / "lists.csv",
    )
    model.recommend().write(path)
    with pytest.raises(KeyError):
        model.write_recommendations(path, "bo")
    assert path.read_text() == "user,item,score\nana,18446744073709551615,0.1\n"
    model.write_recommendations(path, [])
    assert path.read_text() == "user,item,score\n"
