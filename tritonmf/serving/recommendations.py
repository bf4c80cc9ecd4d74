"""`Recommendations`: ranked lists as flat arrays, and their way into CSV and Parquet files."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, TextIO

import numpy as np

from tritonmf.data.ids import Ids
from tritonmf.files import AnyPath, atomic_write
from tritonmf.serving.history import offsets_of
from tritonmf.serving.pieces import in_pieces

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

COLUMNS = ("user", "item", "score")
COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
# CSV under one of these names would mislead whoever opens the file.
OTHER_FORMATS = (".tsv", ".json", ".jsonl", ".xls", ".xlsx", ".feather", ".arrow", ".npz", ".zip", ".xz")
# Up to this many rows, encoding each text id takes less time than importing Arrow's `take`.
FEW_ROWS = 1 << 16


@dataclass(eq=False, repr=False, slots=True)
class Recommendations:
    """Flat arrays of equal length, grouped by query in the order asked, best first.

    A list is shorter than k when fewer items qualify. Iterating gives (query, item, score) tuples.
    """

    queries: np.ndarray
    items: np.ndarray
    scores: np.ndarray

    @classmethod
    def joined(cls, parts: Sequence[Recommendations]) -> Recommendations:
        """Several results end to end."""
        return cls(*map(np.concatenate, zip(*(part._arrays() for part in parts), strict=True)))

    def _arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self.queries, self.items, self.scores

    def __len__(self) -> int:
        return len(self.scores)

    def __iter__(self) -> Iterator[tuple[Any, Any, float]]:
        return zip(self.queries.tolist(), self.items.tolist(), self.scores.tolist(), strict=True)

    def __repr__(self) -> str:
        first = Recommendations(*(array[:10] for array in self._arrays()))
        lines = [f"  {query!r}  {item!r}  {score:.4g}" for query, item, score in first]
        return "\n".join([f"Recommendations({len(self):,} rows)", *lines, *["  ..."] * (len(self) > 10)])

    def to_pandas(self) -> pd.DataFrame:
        """A frame with the columns user, item and score. The queries are under "user", whatever they are."""
        import pandas as pd

        return pd.DataFrame(dict(zip(COLUMNS, self._arrays(), strict=True)))

    def to_arrow(self) -> pa.Table:
        """The same columns as an Arrow table."""
        import pyarrow as pa

        return pa.Table.from_arrays([_arrow_array(array) for array in self._arrays()], names=COLUMNS)

    def write(self, target: AnyPath | TextIO, columns: Sequence[str] = COLUMNS) -> None:
        """Write CSV to a text stream or a path (.gz compresses it), or Parquet to a .parquet path."""
        write_tables([self.to_arrow()], target, columns)


def table_of(queries: np.ndarray, counts: Any, index: Ids, items: np.ndarray, scores: np.ndarray) -> pa.Table:
    """The Arrow table of lists whose items are rows of `index`, without a Python string for each."""
    import pyarrow as pa

    def column(distinct: np.ndarray | Ids, rows: np.ndarray) -> pa.Array:
        if len(rows) <= FEW_ROWS or distinct.take(rows[:1]).dtype != object:
            return _arrow_array(distinct.take(rows))
        texts = distinct.to_arrow() if isinstance(distinct, Ids) else _arrow_array(distinct)
        return texts.take(_arrow_array(rows))

    columns = column(queries, np.arange(len(queries)).repeat(counts)), column(index, items)
    return pa.Table.from_arrays([*columns, _arrow_array(scores)], names=COLUMNS)


def _arrow_array(array: np.ndarray) -> pa.Array:
    """`pa.array` would import pandas, which takes longer than the rest of a short command."""
    import pyarrow as pa

    if array.dtype.kind in "iuf":
        kind, buffers = pa.from_numpy_dtype(array.dtype), [np.ascontiguousarray(array).data]
    else:
        texts = list(map(str.encode, array.tolist()))
        offsets = offsets_of(np.fromiter(map(len, texts), np.int64, len(texts)))
        kind, buffers = pa.large_string(), [offsets.data, memoryview(b"".join(texts))]
    return pa.Array.from_buffers(kind, len(array), [None, *map(pa.py_buffer, buffers)])


def write_tables(
    batches: Iterable[pa.Table], target: AnyPath | TextIO, columns: Sequence[str] = COLUMNS
) -> None:
    """Write one batch or more under one header. A path is replaced only once all is written."""
    import pyarrow as pa

    tables = (batch.rename_columns(list(columns)) for batch in batches)
    if not isinstance(target, str | os.PathLike):
        target.writelines(text.decode() for text in _csv(tables, columns))
        return
    suffix = Path(target).suffix.lower()
    if suffix in OTHER_FORMATS:
        raise ValueError(f"cannot write {target}: name a .csv, .csv.gz or .parquet file")
    with atomic_write(target) as path, path.open("wb") as file:
        if suffix in (".parquet", ".pq"):
            _write_parquet(tables, file)
            return
        with pa.output_stream(file, compression=COMPRESSIONS.get(suffix)) as stream:
            for text in _csv(tables, columns):
                stream.write(text)


def _write_parquet(tables: Iterator[pa.Table], file: BinaryIO) -> None:
    import pyarrow.parquet as pq

    first = next(tables)
    with pq.ParquetWriter(file, first.schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table)


def _csv(tables: Iterable[pa.Table], columns: Sequence[str]) -> Iterator[bytes]:
    """Arrow quotes every string or none, so a piece has quotes only if Arrow cannot write it without."""
    import pyarrow as pa
    from pyarrow import csv

    def written(table: pa.Table, quoting: str) -> bytes:
        sink = pa.BufferOutputStream()
        csv.write_csv(table, sink, csv.WriteOptions(include_header=False, quoting_style=quoting))
        return sink.getvalue().to_pybytes()

    def of_piece(table: pa.Table, part: slice) -> bytes:
        try:
            return written(table[part], "none")
        except pa.ArrowInvalid:
            return written(table[part], "needed")

    yield f"{','.join(columns)}\n".encode()
    for table in tables:
        yield from in_pieces(partial(of_piece, table), len(table))
