"""`Recommendations`: ranked lists as flat arrays, and their way into CSV and Parquet files."""

from __future__ import annotations

import csv
import io
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

import numpy as np

from tritonmf.files import AnyPath, atomic_write

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

COLUMNS = ("user", "item", "score")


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

        columns = [
            pa.array(array, pa.string() if array.dtype == object else None) for array in self._arrays()
        ]
        return pa.table(columns, names=COLUMNS)

    def write(self, target: AnyPath | TextIO, columns: Sequence[str] = COLUMNS) -> None:
        """Write CSV to a text stream or a path, or Parquet to a path that ends in .parquet."""
        write_batches([self], target, columns)


def write_batches(
    batches: Iterable[Recommendations], target: AnyPath | TextIO, columns: Sequence[str] = COLUMNS
) -> None:
    """Write one batch or more under one header. A path is replaced only once all is written."""
    if not isinstance(target, str | os.PathLike):
        target.writelines(text.decode() for text in _csv(batches, columns))
        return
    with atomic_write(target) as path:
        if Path(target).suffix.lower() in (".parquet", ".pq"):
            _write_parquet(batches, path, columns)
        else:
            with _open(path, Path(target).suffix.lower()) as file:
                for text in _csv(batches, columns):
                    file.write(text)


def _open(path: Path, suffix: str) -> Any:
    module = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma"}.get(suffix, "io")
    return __import__(module).open(path, "wb")


def _write_parquet(batches: Iterable[Recommendations], path: Path, columns: Sequence[str]) -> None:
    import pyarrow.parquet as pq

    tables = (batch.to_arrow().rename_columns(list(columns)) for batch in batches)
    first = next(tables)
    with pq.ParquetWriter(path, first.schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table)


def _csv(batches: Iterable[Recommendations], columns: Sequence[str]) -> Iterator[bytes]:
    yield f"{','.join(columns)}\n".encode()
    for batch in batches:
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows(batch)
        yield text.getvalue().encode()
