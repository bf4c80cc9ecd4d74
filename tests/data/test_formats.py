import bz2
import gzip
import io
import lzma
import os
import threading
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.io
import scipy.sparse as sp

from tritonmf.data.interactions import as_interactions
from tritonmf.data.reading import read

FRAME = pd.DataFrame({"user": ["b", "007"], "item": [5, 2], "rating": [4.5, 0.0], "note": ["x", None]})
MATRIX = sp.coo_array(([4.5, 0.0], ([0, 2], [1, 0])), shape=(4, 2))
NETFLIX = "1:\n148,3,2005-09-06\n822,5,2005-05-13\n\n20:\n148,4,1970-01-02\n"


def written(write):
    buffer = io.BytesIO()
    write(buffer)
    return buffer.getvalue()


def zipped(*contents):
    def write(buffer):
        with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
            for number, content in enumerate(contents):
                archive.writestr(f"file{number}", content)

    return written(write)


FORMATS = {
    "csv": (FRAME.to_csv(index=False).encode(), [("b", 5, 4.5), ("007", 2, 0)]),
    "parquet": (FRAME.to_parquet(), [("b", 5, 4.5), ("007", 2, 0)]),
    "mtx": (written(lambda buffer: scipy.io.mmwrite(buffer, MATRIX)), [(0, 1, 4.5), (2, 0, 0)]),
    "npz": (written(lambda buffer: sp.save_npz(buffer, MATRIX.tocsr())), [(0, 1, 4.5), (2, 0, 0)]),
    "netflix": (NETFLIX.encode(), [(148, 1, 3, 1125964800), (822, 1, 5, 1115942400), (148, 20, 4, 86400)]),
}
COMPRESSIONS = {
    "plain": bytes,
    "gzip": gzip.compress,
    "bzip2": bz2.compress,
    "xz": lzma.compress,
    "zip": zipped,
    "zstd": lambda content: pa.compress(content, "zstd", asbytes=True),
    "lz4": lambda content: pa.compress(content, "lz4", asbytes=True),
}


@pytest.mark.parametrize("compression", COMPRESSIONS)
@pytest.mark.parametrize("name", FORMATS)
def test_every_format_under_every_compression(name, compression, saved, rows):
    content, entries = FORMATS[name]
    path = saved(COMPRESSIONS[compression](content), "no-telling-name")
    assert rows(as_interactions(path)) == entries
    assert read(path, value=False).values is None


@pytest.mark.parametrize("compression", list(COMPRESSIONS)[1:])
def test_a_compressed_file_cut_short_is_refused(compression, saved):
    content = COMPRESSIONS[compression]("".join(f"{row},1\n" for row in range(2000)).encode())
    with pytest.raises(ValueError, match="damaged or cut short"):
        read(saved(content[: len(content) * 3 // 4]))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (FORMATS["parquet"][0][:-20], "not valid Parquet"),
        (FORMATS["npz"][0][:-20], "damaged"),
        (FRAME.assign(rating=[1, None]).to_parquet(), "row 2: the value is missing"),
        (written(lambda buffer: np.savez(buffer, a=[1])), "no sparse matrix"),
        (zipped("1,2", "3,4"), "holds 2 files"),
        (b"%%MatrixMarket matrix coordinate real general\n2 2 2\n1 1 1\n", "not valid Matrix Market"),
        (b"%%MatrixMarket matrix coordinate real general\n2 2 1\n3 1 1\n", "Line 3"),
        (b"%%MatrixMarket matrix coordinate complex general\n2 2 1\n1 1 1 1\n", "complex"),
        (NETFLIX.replace(",4,", ",x,").encode(), "line 6: the value 'x'"),
        (b"\x89PNG\r\n" + bytes(range(99)), "not delimited text"),
    ],
    ids=range(10),
)
def test_a_bad_file_is_refused(content, message, saved):
    with pytest.raises(ValueError, match=message):
        read(saved(content))


@pytest.mark.parametrize("name", ["mtx", "npz"])
def test_a_matrix_keeps_its_shape_and_has_no_columns_to_choose(name, saved):
    path = saved(FORMATS[name][0])
    assert read(path).shape == (4, 2)
    with pytest.raises(ValueError, match="user= does not apply"):
        read(path, user="row")


def test_the_arrays_of_an_npz_are_read_through_streams_of_their_own(saved, monkeypatch):
    """In Python 3.12.3, threads that share an archive find it damaged in one read of twenty or so."""
    member, archives = np.lib.npyio.NpzFile.__getitem__, {}

    def noting(archive, name):
        archives[name] = archive.zip.fp
        return member(archive, name)

    monkeypatch.setattr(np.lib.npyio.NpzFile, "__getitem__", noting)
    assert read(saved(FORMATS["npz"][0])).shape == (4, 2)
    assert len({id(archives[name]) for name in ("data", "indices", "indptr")}) == 3


def test_a_parquet_folder(tmp_path, rows):
    FRAME.to_parquet(tmp_path, partition_cols=["item"])
    (tmp_path / "_SUCCESS").touch()
    assert sorted(rows(read(tmp_path))) == sorted(FORMATS["parquet"][1])


@pytest.mark.parametrize("users", [["007", "7"], ["+7", "7"], [7, 9_000_000_000], ["a b", "c/d"]])
def test_ids_in_folder_names_keep_their_spelling(users, tmp_path):
    pd.DataFrame({"user": users, "item": [1, 2]}).to_parquet(tmp_path, partition_cols=["user"])
    assert read(tmp_path).user_ids.tolist() == users


def test_binary_ids_are_not_blamed_on_the_file(tmp_path):
    pd.DataFrame({"user": [b"\xff\xfe"], "item": [1]}).to_parquet(tmp_path / "raw.parquet")
    with pytest.raises(TypeError, match="user ids are bytes that are not text"):
        read(tmp_path / "raw.parquet")


@pytest.mark.filterwarnings("ignore:Sparse BS")
def test_zeros_that_fill_up_blocks_are_not_ratings():
    import torch

    dense = 3 * torch.eye(4)
    for matrix in (
        sp.bsr_array(dense.numpy(), blocksize=(2, 2)),
        dense.to_sparse_bsr((2, 2)),
        dense.to_sparse_bsc((2, 2)),
    ):
        assert as_interactions(matrix).values.tolist() == [3] * 4


def test_netflix_folder_probe_and_qualifying(tmp_path, saved, rows):
    assert rows(read(saved("1:\r\n30\r\n2:\r\n31\r\n"))) == [(30, 1), (31, 2)]
    assert rows(read(saved("1:\n30,1970-01-02\n"))) == [(30, 1, 86400)]
    for number, text in enumerate(NETFLIX.split("\n\n")):
        saved(text, f"mv_{number:07}.txt")
    assert rows(read(tmp_path)) == FORMATS["netflix"][1]
    saved("21:\n5,bad,2005-01-01\n", "mv_0000021.txt")
    with pytest.raises(ValueError, match=r"mv_0000021\.txt, line 2"):
        read(tmp_path)


def test_a_netflix_movie_carries_over_blocks(saved, small_blocks):
    text = "".join(f"{movie}:\n" + "7,3,2005-01-01\n" * movie for movie in range(1, 40))
    assert np.bincount(read(saved(text)).items).tolist() == list(range(40))


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe(tmp_path, rows):
    os.mkfifo(tmp_path / "pipe")
    threading.Thread(target=(tmp_path / "pipe").write_bytes, args=[FORMATS["csv"][0]]).start()
    assert rows(read(tmp_path / "pipe")) == FORMATS["csv"][1]


def test_a_missing_file(tmp_path):
    with pytest.raises(FileNotFoundError):
        read(tmp_path / "absent.csv")


@pytest.mark.parametrize(
    ("name", "entries", "shape", "first"),
    [
        ("formats/libmf/real_matrix.tr.txt", 5000, (1525, 177), (61, 7, 4)),
        ("formats/movietweetings/ratings.dat", 10_000, (3794, 3096), (1, "0120735", 9, 1363245118)),
        ("formats/goodbooks-10k/ratings.csv", 99, (5, 96), (1, 258, 5)),
        ("formats/goodbooks-10k/to_read.csv", 99, (30, 95), (9, 8)),
        ("ml-latest-small/ratings.csv", 100_836, (610, 9724), (1, 1, 4, 964982703)),
        ("lastfm-2k/user_artists.dat", 92_834, (1892, 17_632), (2, 51, 13883)),
        ("gowalla/train.csv.gz", 810_128, (29_858, 40_981), (0, 0, 1)),
    ],
)
def test_published_files(name, entries, shape, first, real_data, rows):
    data = read(real_data / name)
    assert (len(data), data.shape, rows(data[:1])) == (entries, shape, [first])


def test_recbole_times_are_not_values(real_data):
    data = read(real_data / "formats/recbole/build_dataset.inter")
    assert data.values is None and data.times[:3].tolist() == [1, 2, 3]


def test_published_matrices_match_scipy(real_data):
    paths = [
        path for path in (real_data / "formats/matrixmarket").glob("*.mtx") if "complex" not in path.name
    ]
    assert paths
    for path in paths:
        data = read(path)
        found = sp.coo_array((data.values, (data.users, data.items)), data.shape).toarray()
        expected = sp.coo_array(scipy.io.mmread(io.StringIO(path.read_text()))).toarray()
        assert np.array_equal(found, expected.astype(np.float32)), path.name
