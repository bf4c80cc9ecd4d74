import pickle
import subprocess
import sys
import uuid

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tritonmf.data.ids import FEW, Ids

INTEGERS = st.integers(-5, 20) | st.integers(-(2**63), 2**63 - 1)
UNSIGNED = st.integers(0, 20) | st.integers(2**63 - 2, 2**64 - 1)
STRINGS = st.sampled_from(["7", "007", "-0", "-3", "NA", "é", "z", "a\0"]) | st.text(min_size=1).filter(
    str.isalnum
)
COLUMNS = st.one_of(st.lists(kind, min_size=1, max_size=12) for kind in (INTEGERS, UNSIGNED, STRINGS))
quick = settings(derandomize=True, max_examples=150, deadline=None, database=None)


@quick
@given(COLUMNS)
def test_encode_sorts_the_ids_and_loses_none(column):
    ids, codes = Ids.encode(column)
    assert ids.array.tolist() == sorted(set(column))
    assert codes.dtype == np.int32
    assert ids.take(codes).tolist() == column


@quick
@given(COLUMNS, COLUMNS)
def test_the_same_spelling_finds_the_same_id(known, asked):
    known = list(dict.fromkeys(known))
    positions = {str(each): place for place, each in enumerate(known)}
    for ids in (Ids.of(known), pickle.loads(pickle.dumps(Ids.of(known)))):
        for queries in (asked + known, [str(each) for each in asked + known], asked * (FEW + 1)):
            assert ids.find(queries).tolist() == [positions.get(str(each), -1) for each in queries]


@quick
@given(COLUMNS, COLUMNS)
def test_extend_keeps_positions_and_appends_the_unknown(first, second):
    old, new = (Ids.of(list(dict.fromkeys(column))) for column in (first, second))
    both = old.extend(new)
    expected = list(dict.fromkeys(map(str, first + second)))
    assert [str(each) for each in both.array.tolist()] == expected
    assert both.find(expected).tolist() == list(range(len(expected)))


def test_integers_stay_integers_when_new_ids_are_typed_as_text():
    assert Ids.of([5, 1]).extend(Ids.of(["1", "12"])).array.tolist() == [5, 1, 12]
    assert Ids.of([5, 1]).extend(Ids.of(["A17"])).array.tolist() == ["5", "1", "A17"]


def test_many_distinct_queries_of_the_other_type():
    numbers = np.arange(1000)
    expected = np.where(numbers % 2, -1, numbers // 2)
    assert np.array_equal(Ids.of(numbers[::2]).find(numbers.astype(str)), expected)
    assert np.array_equal(Ids.of(numbers[::2].astype(str)).find(numbers), expected)


@pytest.mark.parametrize("repeats", [1, FEW])
def test_what_is_no_id_is_unknown(repeats):
    assert (
        Ids.range(9).find([None, 7.0, 7.5, "", -1, 9] * repeats).tolist() == [-1, 7, -1, -1, -1, -1] * repeats
    )


@pytest.mark.parametrize(
    "wrap",
    [
        tuple,
        np.array,
        lambda column: np.array(column, object),
        pd.Series,
        pd.Index,
        lambda column: pd.Series(column).convert_dtypes(),
        lambda column: pd.Series(pd.Categorical([*column, column[0] * 9]))[:-1],
        pl.Series,
        pa.array,
        lambda column: pa.chunked_array(
            [pa.array(column[:1]).dictionary_encode(), pa.array(column[1:]).dictionary_encode()]
        ),
    ],
)
@pytest.mark.parametrize("column", [[30, 4, 30], ["x", "b", "x"]])
def test_every_kind_of_column(wrap, column):
    ids, codes = Ids.encode(wrap(column))
    assert (ids.array.tolist(), codes.tolist()) == (column[1:], [1, 0, 1])
    assert ids.find(wrap(column)).tolist() == [1, 0, 1]


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (np.array([127, -128], np.int8), [127, -128]),
        (np.array([9, 2], ">u2"), [9, 2]),
        (np.array([3.0, 1.0]), [3, 1]),
        (torch.tensor([3, 1]), [3, 1]),
        (np.array([b"b", b"a"]), ["b", "a"]),
        (np.array(["b", "a"], np.dtypes.StringDType()), ["b", "a"]),
        (pl.Series(["b", "a"], dtype=pl.Categorical), ["b", "a"]),
        ([7, "A17", "7"], ["7", "A17", "7"]),
        ([-1, 2**63], ["-1", str(2**63)]),
        ([uuid.UUID(int=1)], [str(uuid.UUID(int=1))]),
    ],
)
def test_rarer_columns(column, expected):
    ids, codes = Ids.encode(column)
    assert ids.take(codes).tolist() == expected


def test_a_gap_costs_nothing():
    assert Ids.encode(np.array([9_000_000_000, 5]))[0].array.tolist() == [5, 9_000_000_000]


@pytest.mark.parametrize(
    "column",
    [
        ["a", ""],
        ["a", " "],
        ["a", None],
        [1, None],
        [1.0, np.nan],
        [1.0, 1.5],
        np.array([1, 2**24 + 1], "f4"),
    ],
)
def test_a_bad_id_is_refused_with_its_position(column):
    with pytest.raises(ValueError, match="position 1"):
        Ids.encode(column)


def test_repeats_are_refused():
    with pytest.raises(ValueError, match="'a' occurs more than once"):
        Ids.of(["a", "b", "a"])


def test_stored_ids_answer_without_pyarrow_or_pandas(tmp_path):
    np.savez(tmp_path / "ids.npz", **Ids.of(["bo", "ana", "7"]).to_arrays())
    program = (
        "import sys, numpy; from tritonmf.data.ids import Ids;"
        "ids = Ids.from_arrays(dict(numpy.load(sys.argv[1])));"
        "print(ids.take(ids.find([7, 'ana'])), Ids.range(3).find(['2']),"
        "{'pyarrow', 'pandas'} & set(sys.modules))"
    )
    output = subprocess.check_output([sys.executable, "-c", program, tmp_path / "ids.npz"], text=True)
    assert output == "['7' 'ana'] [2] set()\n"
