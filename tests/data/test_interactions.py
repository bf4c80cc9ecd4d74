import datetime
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp
import torch

from tritonmf.data.ids import Ids
from tritonmf.data.interactions import Interactions, as_interactions

MARCH = 1709251200
TABLE = {"price": [9.5, 1.0], "Item ID": ["x", "y"], "userId": [7, 3], "Rating": [0, -2], "timestamp": [5, 6]}


def test_columns_come_back_as_given(rows):
    data = Interactions(["bo", "ana", "bo"], [9_000_000_000, 5, 9_000_000_000], [4, 0, -1.5], [3, 2, 1])
    assert (len(data), data.shape) == (3, (2, 2))
    assert (data.user_ids.tolist(), data.item_ids.tolist()) == (["ana", "bo"], [5, 9_000_000_000])
    assert rows(data) == [("bo", 9_000_000_000, 4, 3), ("ana", 5, 0, 2), ("bo", 9_000_000_000, -1.5, 1)]
    assert rows(pickle.loads(pickle.dumps(data))) == rows(as_interactions(data.to_pandas())) == rows(data)


def test_dense_int32_and_float32_are_held_without_a_copy(tmp_path):
    np.save(tmp_path / "users.npy", np.array([1, 0, 2], np.int32))
    users, values = np.load(tmp_path / "users.npy", mmap_mode="r"), np.ones(3, np.float32)
    data = Interactions(users, users, values)
    assert np.shares_memory(data.user_codes, users) and np.shares_memory(data.values, values)
    assert values.flags.writeable and not data.values.flags.writeable


@pytest.mark.parametrize("counts", [np.full(300, 200, np.uint8), np.ones(300, bool)])
def test_narrow_counts_are_widened_before_any_sum(counts):
    matrix = sp.coo_array((counts, (np.zeros(300, int), np.zeros(300, int))))
    assert as_interactions(matrix).values.sum() == 300 * int(counts[0])


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (np.nan, "missing"),
        (None, "missing"),
        (np.inf, "not a finite"),
        (1e39, "too large"),
        ("good", "not a number"),
    ],
)
def test_a_bad_value_is_refused_with_its_position(bad, cause):
    with pytest.raises(ValueError, match=f"position 2: .*{cause}"):
        Interactions([1, 2, 3], [1, 2, 3], [1, 2, bad])


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (([1, 2], [1]), ValueError, "2 users, 1 items"),
        ((np.ones((2, 2), int), [1, 2]), ValueError, "one column"),
        (("ab", "cd"), TypeError, "must be a list"),
        (([True], [1]), TypeError, "strings or integers"),
        (([1], [1], np.array([1j])), TypeError, "real numbers"),
        (([1], [1], np.array(["2024"], "M8[Y]")), TypeError, "real numbers"),
        (([1], [1], np.ma.masked_all(1)), ValueError, "value is missing"),
        (([1], [1], None, np.array(["NaT"], "M8[s]")), ValueError, "time is missing"),
    ],
)
def test_bad_columns_are_refused(arguments, error, message):
    with pytest.raises(error, match=message):
        Interactions(*arguments)


def test_codes_must_be_positions():
    with pytest.raises(ValueError, match="item codes"):
        Interactions.from_codes(Ids.range(2), Ids.range(2), np.array([1]), np.array([2]))


@pytest.mark.parametrize(
    "times",
    [
        [MARCH],
        [float(MARCH)],
        ["2024-03-01"],
        [datetime.date(2024, 3, 1)],
        [datetime.datetime(2024, 3, 1)],
        np.array(["2024-03-01"], "M8[ns]"),
        np.array(["2024-03-01"], "M8[D]"),
        pd.Series(pd.to_datetime(["2024-03-01 01:00"]).tz_localize("Europe/Paris")),
        pl.Series([datetime.date(2024, 3, 1)]),
    ],
)
def test_every_kind_of_time_is_the_same_instant(times):
    found = Interactions([1], [1], times=times).times
    assert (found.tolist(), found.dtype) == ([MARCH], np.int64)


@pytest.mark.parametrize("make", [dict, pd.DataFrame, pl.DataFrame, pl.LazyFrame, pa.table, pa.record_batch])
def test_frames_are_read_by_name(make, rows):
    data = as_interactions(make(TABLE))
    assert rows(data) == [(7, "x", 0, 5), (3, "y", -2, 6)]
    assert data.source == "user=userId, item=Item ID, value=Rating, time=timestamp; ignored: price"
    assert data.source in repr(data)


def test_columns_can_be_chosen_or_left_out(rows):
    data = Interactions.from_frame(pd.DataFrame(TABLE), user="item id", item=2, value="price", time=False)
    assert rows(data) == [("x", 7, 9.5), ("y", 3, 1)]
    assert Interactions.from_frame(TABLE, value=False).values is None


@pytest.mark.parametrize("make", [pd.DataFrame, lambda cells: pl.DataFrame(cells, orient="row")])
def test_a_frame_without_names_goes_by_position(make):
    assert as_interactions(make([[1, 2, 5]])).values.tolist() == [5]
    assert as_interactions(make([[1, 2, MARCH]])).values is None


def test_ids_in_the_index_of_a_group_by(rows):
    frame = pd.DataFrame({"user": [1, 1], "item": [2, 2], "plays": [3, 4]}).groupby(["user", "item"]).sum()
    assert rows(as_interactions(frame)) == [(1, 2, 7)]


@pytest.mark.parametrize(
    ("frame", "choices", "message"),
    [
        ({"a": [1], "b": [1]}, {}, "no user or item column among the columns 'a', 'b'"),
        (TABLE, {"value": "stars"}, "'stars' is not among"),
        (TABLE, {"user": "price", "item": "price"}, "the same column"),
        ({"user": [1], "item": [1], "clicks": [1], "views": [1]}, {}, "Choose one with value="),
    ],
)
def test_unclear_columns_are_refused(frame, choices, message):
    with pytest.raises(ValueError, match=message):
        Interactions.from_frame(frame, **choices)


@pytest.mark.parametrize(
    "kind", [sp.csr_array, sp.csr_matrix, sp.csc_array, sp.coo_array, sp.lil_array, sp.dok_array]
)
def test_a_sparse_matrix_keeps_every_row_and_column_number(kind, rows):
    data = as_interactions(kind(np.array([[0, 0, 0], [2.0, 0, -1], [0, 0, 0]])))
    assert data.user_ids.tolist() == data.item_ids.tolist() == [0, 1, 2]
    assert sorted(rows(data)) == [(1, 0, 2), (1, 2, -1)]


def test_zeros_repeats_and_unsorted_indices_stay_and_the_matrix_is_untouched(rows):
    parts = np.array([4.0, 0, 5]), np.array([2, 0, 2], np.int64), np.array([0, 3], np.int64)
    for part in parts:
        part.flags.writeable = False
    matrix = sp.csr_array(parts, shape=(1, 3))
    assert rows(as_interactions(matrix)) == [(0, 2, 4), (0, 0, 0), (0, 2, 5)]
    assert matrix.indices.tolist() == [2, 0, 2]


@pytest.mark.filterwarnings("ignore:Sparse")
def test_torch_sparse_tensors(rows):
    values = torch.tensor([4.0, 5, 0], dtype=torch.bfloat16)
    repeated = torch.sparse_coo_tensor([[1, 1, 0], [2, 2, 0]], values, (3, 4), check_invariants=True)
    assert rows(as_interactions(repeated)) == [(1, 2, 4), (1, 2, 5), (0, 0, 0)]
    assert as_interactions(repeated).shape == (3, 4)
    assert rows(as_interactions(torch.eye(2, requires_grad=True).to_sparse_csr())) == [(0, 0, 1), (1, 1, 1)]


def test_a_bad_cell_is_named():
    with pytest.raises(ValueError, match="row 1, column 0"):
        as_interactions(sp.csr_array(np.array([[1.0], [np.nan]])))


@pytest.mark.parametrize("thing", [np.eye(2), torch.eye(2), [[1, 2]], None])
def test_other_things_are_refused(thing):
    with pytest.raises(TypeError, match="sparse"):
        as_interactions(thing)


def test_a_selection_forgets_ids_without_entries(rows):
    data = Interactions.from_codes(
        Ids.of(["c", "a", "b"]), Ids.range(9), np.arange(3), np.arange(3), [1, 2, 3]
    )
    for selection in (data.values != 2, [0, 2], slice(None, None, 2)):
        chosen = data[selection]
        assert (rows(chosen), chosen.shape) == ([("c", 0, 1), ("b", 2, 3)], (2, 2))
        assert chosen.user_index.find(["a", "b", "c"]).tolist() == [-1, 1, 0]
    assert data[data.values > 9].shape == Interactions([], []).shape == (0, 0)
    with pytest.raises(ValueError, match="2 elements for 3 entries"):
        data[[True, False]]
