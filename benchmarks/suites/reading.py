"""From files, frames and arrays to integer codes, beside pandas and SciPy; and `split`."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import scipy.io
import scipy.sparse
from pyarrow import csv, parquet

import tritonmf as tmf
from benchmarks import sets
from benchmarks.harness import OURS, Entrant, race
from tritonmf.data.interactions import as_interactions


def as_table(data: tmf.Interactions, text_ids: bool) -> pa.Table:
    """The entries in a random order."""
    order = np.random.default_rng(0).permutation(len(data))
    users, items = (pa.array(codes[order]) for codes in (data.user_codes, data.item_codes))
    if text_ids:
        users, items = (
            pc.binary_join_element_wise("id_", ids.cast(pa.string()), "") for ids in (users, items)
        )
    return pa.table({"user": users, "item": items, "rating": data.values[order]})


def write_text(table: pa.Table, path: Path, **options: Any) -> Path:
    with pa.output_stream(path) as stream:
        csv.write_csv(table, stream, csv.WriteOptions(quoting_style="none", **options))
    return path


def _encode(frame: pd.DataFrame) -> tuple[Any, ...]:
    users, items, values = (frame[name] for name in frame.columns)
    return users.factorize(sort=True), items.factorize(sort=True), values.to_numpy("f4")


def _by_pandas(path: Path, **options: Any) -> Any:
    return _encode(pd.read_csv(path, **options))


def _both_engines(**options: Any) -> dict[str, Any]:
    """pandas' default parser is the quicker one on small files, and Arrow's on large ones."""
    read = partial(_by_pandas, **options)
    return {"pandas": read, "pandas, pyarrow engine": partial(read, engine="pyarrow")}


def _files(data: tmf.Interactions, folder: Path) -> Iterator[tuple[str, Path, dict[str, Any]]]:
    """(format, path, each peer's reader)"""
    numbers, texts = as_table(data, False), as_table(data, True)
    yield "CSV, integer ids", write_text(numbers, folder / "numbers.csv"), _both_engines()
    yield "CSV, string ids", write_text(texts, folder / "texts.csv"), _both_engines()
    yield "CSV, gzip", write_text(numbers, folder / "numbers.csv.gz"), _both_engines()
    triples = write_text(numbers, folder / "triples.txt", include_header=False, delimiter=" ")
    yield "LIBMF triples", triples, _both_engines(sep=" ", header=None)
    parquet.write_table(texts, path := folder / "texts.parquet")
    yield "Parquet, string ids", path, {"pandas": lambda path: _encode(pd.read_parquet(path))}
    scipy.io.mmwrite(path := folder / "matrix.mtx", sets.as_matrix(data))
    yield "Matrix Market", path, {"scipy": scipy.io.mmread}
    scipy.sparse.save_npz(path := folder / "matrix.npz", sets.as_matrix(data))
    yield ".npz", path, {"scipy": scipy.sparse.load_npz}


def _arrays(data: tmf.Interactions) -> Iterator[tuple[str, Any, str, Any]]:
    """(task, our call, the peer's name, its call)"""
    table = as_table(data, False)
    for kind in ("int32", "int64"):
        users, items = (table[side].to_numpy().astype(kind) for side in ("user", "item"))
        values = table["rating"].to_numpy()
        frame = pd.DataFrame({"user": users, "item": items, "rating": values})
        ours = partial(tmf.Interactions, users, items, values)
        yield f"Interactions, {kind} arrays", ours, "pandas", partial(_encode, frame)
    matrix = sets.as_matrix(data)
    yield (
        "Interactions, CSR matrix",
        partial(as_interactions, matrix),
        "scipy",
        partial(matrix.tocoo, copy=False),
    )


def run(quick: bool) -> Iterator[dict]:
    rounds = 1 if quick else 3
    for name in ["tiny"] if quick else ["ml-20m 1M", "ml-20m 10M"]:
        data = sets.load(name, implicit=False)[0]
        with tempfile.TemporaryDirectory() as folder:
            for form, path, readers in _files(data, Path(folder)):
                entrants = {
                    who: Entrant(partial(read, path)) for who, read in ({OURS: tmf.read} | readers).items()
                }
                yield race(f"read {form}", name, entrants, rounds)
        frame = as_table(data, True).to_pandas()
        ours, theirs = partial(tmf.Interactions.from_frame, frame), partial(_encode, frame)
        yield race("from_frame, string ids", name, {OURS: Entrant(ours), "pandas": Entrant(theirs)}, rounds)
        for task, our_call, peer, their_call in _arrays(data):
            yield race(task, name, {OURS: Entrant(our_call), peer: Entrant(their_call)}, rounds)
        for by in ("entry", "user"):
            yield race(f"split by {by}", name, {OURS: Entrant(partial(data.split, by=by))}, rounds)
