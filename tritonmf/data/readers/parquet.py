"""Parquet: one file, or a folder of them as Spark writes it."""

from __future__ import annotations

from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from tritonmf.data import frames
from tritonmf.data.columns import EntryError, is_text
from tritonmf.data.entries import Entries
from tritonmf.data.readers.options import Options


def read_parquet(source: Path | IO[bytes], options: Options) -> Entries:
    """The entries, one column at a time. Columns that are not used are not read."""
    try:
        schema = pq.ParquetDataset(source).schema
        # As dictionaries, strings that repeat are never laid out once for each entry.
        strings = [field.name for field in schema if is_text(field)]
        dataset = pq.ParquetDataset(source, read_dictionary=strings)

        def column(position: int) -> Any:
            pa.default_memory_pool().release_unused()
            return dataset.read([schema.names[position]], use_threads=False).column(0)

        return frames.from_table(schema.names, column, options.choices, options.dayfirst, options.decimal)
    except EntryError as error:
        raise ValueError(f"row {error.position + 1}: {error.problem}") from None
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"this is not valid Parquet ({error})") from None
