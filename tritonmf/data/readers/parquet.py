"""Parquet: one file, or a folder of them as Spark writes it."""

from __future__ import annotations

from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow.dataset import partitioning

from tritonmf.data import frames
from tritonmf.data.columns import EntryError, is_text
from tritonmf.data.encoding import integers_as_written
from tritonmf.data.entries import Entries
from tritonmf.data.readers.options import Options


def read_parquet(source: Path | IO[bytes], options: Options) -> Entries:
    """The entries, one column at a time. Columns that are not used are not read."""
    try:
        found = pq.ParquetDataset(source)
        schema, keys = found.schema, _partition_keys(found)
        # As dictionaries, strings that repeat are never laid out once for each entry.
        strings = [field.name for field in schema if is_text(field)]
        # Left to itself, Arrow reads the folders user=007 and user=7 as one number.
        as_written = partitioning(pa.schema([(key, pa.string()) for key in keys]), flavor="hive")
        dataset = pq.ParquetDataset(source, read_dictionary=strings, partitioning=as_written)

        def column(position: int) -> Any:
            pa.default_memory_pool().release_unused()
            name = schema.names[position]
            cells = dataset.read([name], use_threads=False).column(0)
            return _integers_if_exact(cells) if name in keys else cells

        return frames.from_table(schema.names, column, options.choices, options.dayfirst, options.decimal)
    except EntryError as error:
        raise ValueError(f"row {error.position + 1}: {error.problem}") from None
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"this is not valid Parquet ({error})") from None


def _partition_keys(dataset: pq.ParquetDataset) -> list[str]:
    """The columns that are held in the names of folders, and not in the files."""
    stored = dataset.fragments[0].physical_schema.names if dataset.fragments else []
    return [name for name in dataset.schema.names if name not in stored]


def _integers_if_exact(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Integers where every cell reads back the same, as in a text file."""
    numbers = None if cells.null_count else integers_as_written(cells.unique())
    return cells if numbers is None else cells.cast(pa.from_numpy_dtype(numbers.dtype))
