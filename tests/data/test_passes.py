"""Long columns, in many pieces on several threads, come out as NumPy and SciPy would give them."""

import time

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse as sp

from tritonmf.cpu import threads
from tritonmf.data import columns, encoding, entries, hashing, passes
from tritonmf.data.arrow import to_numpy
from tritonmf.data.interactions import Interactions, as_interactions
from tritonmf.data.readers import parquet

RANDOM = np.random.default_rng(0).integers(0, 40, 1000)
COLUMNS = {
    "from 0": RANDOM,
    "from 1": RANDOM + 1,
    "far from 0": RANDOM + 10**12,
    "across 2^31": RANDOM + 2**31 - 20,
    "gaps": RANDOM * 3,
    "negative": RANDOM * 3 - 50,
    "runs": np.sort(RANDOM * 2),
    "runs, then none": np.concatenate([np.zeros(40, int), np.arange(100) * 2]),
    "scattered": RANDOM * 10**15 - 10**16,
    "all distinct": np.arange(1000)[::-1] * 10**9,
    "past int64": RANDOM.astype(np.uint64) + np.uint64(2**63),
    "all of int8": np.arange(-128, 128).astype(np.int8),
    "big-endian": RANDOM.astype(">i4"),
    "strided": (RANDOM * 10**12)[::3],
    "text": np.array([f"é{number}" for number in RANDOM]),
}


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    for module in (passes, columns, entries, parquet):
        monkeypatch.setattr(module, "PIECE", 64)
    monkeypatch.setattr(encoding, "PROBE", 16)
    monkeypatch.setattr(hashing, "FEWEST_IN_BATCH", 8)
    for module in (passes, hashing):
        monkeypatch.setattr(module, "thread_count", lambda: 16)
    monkeypatch.setattr(threads, "thread_count", lambda: 4)


@pytest.mark.parametrize("name", COLUMNS)
def test_ids_and_codes(name):
    column = COLUMNS[name]
    data = Interactions(column, column[::-1], np.arange(len(column)) / 2, np.arange(len(column), dtype="i4"))
    distinct, codes = np.unique(column, return_inverse=True)
    assert data.user_ids.tolist() == data.item_ids.tolist() == distinct.tolist()
    assert data.user_codes.tolist() == data.item_codes[::-1].tolist() == codes.tolist()
    assert data.users.tolist() == column.tolist()
    assert (2 * data.values).tolist() == data.times.tolist() == list(range(len(column)))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("bad", [np.nan, -np.inf, 1e39])
def test_a_bad_value_in_a_late_piece_is_found(bad):
    with pytest.raises(ValueError, match="position 900: the value"):
        Interactions(RANDOM, RANDOM, np.where(np.arange(1000) == 900, bad, 1.0))


def test_a_blank_id_in_a_late_batch_is_found():
    with pytest.raises(ValueError, match="position 900: the item id is empty"):
        Interactions(RANDOM, [" " if place == 900 else "a" for place in range(1000)])


@pytest.mark.parametrize("form", [sp.csr_array, sp.csc_matrix])
@pytest.mark.parametrize("index_type", [np.int32, np.int64])
def test_compressed_matrices_with_empty_and_long_rows(form, index_type, rows):
    dense = np.random.default_rng(0).integers(0, 3, (150, 140))
    dense[:3] = dense[50:70] = dense[-2:] = dense[:, :2] = dense[:, -5:] = 0
    matrix = form(dense)
    matrix.indices, matrix.indptr = matrix.indices.astype(index_type), matrix.indptr.astype(index_type)
    assert rows(as_interactions(matrix)) == rows(as_interactions(matrix.tocoo()))
    assert len(as_interactions(form((3, 2)))) == 0


@pytest.mark.parametrize(("part", "bad"), [("indices", 3), ("indices", -1), ("indptr", 5), ("indptr", -1)])
def test_a_damaged_matrix_is_refused(part, bad):
    matrix = sp.csr_array(np.eye(3))
    getattr(matrix, part)[1] = bad
    with pytest.raises(ValueError, match="damaged"):
        as_interactions(matrix)


def test_parquet_row_groups_keep_their_order(tmp_path, rows):
    table = pa.table({"user": COLUMNS["text"], "item": RANDOM, "rating": np.arange(1000)})
    pq.write_table(table, tmp_path / "groups.parquet", row_group_size=30)
    assert rows(as_interactions(tmp_path / "groups.parquet")) == rows(as_interactions(table))


@pytest.mark.parametrize("dtype", ["?", "i1", "u8", "f2", "f8", "M8[us]"])
def test_slices_and_chunks_of_arrow_arrays(dtype):
    array = (RANDOM % 3).astype(dtype)
    column = pa.array(array)
    viewed = to_numpy(pa.chunked_array([column[3:11], column[:0], column[11:]]))
    assert viewed.dtype == array.dtype and np.array_equal(viewed, array[3:])


def test_the_first_chunks_error_is_the_one_raised():
    def fail(chunk):
        time.sleep(0.05 * (chunk == 1) + 0.01 * (chunk == 0))
        if chunk:
            raise ValueError(chunk)

    with pytest.raises(ValueError, match="1"):
        threads.run_chunks(fail, 8)
