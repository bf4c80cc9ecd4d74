"""Parquet: one file, or a folder of them as Spark writes it."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from tritonmf.cpu.threads import run_chunks
from tritonmf.data import frames
from tritonmf.data.columns import EntryError, is_text
from tritonmf.data.encoding import integers_as_written
from tritonmf.data.entries import Entries
from tritonmf.data.passes import PIECE
from tritonmf.data.readers.options import Options

# The names of a table's columns, and the function that reads one of them.
Table = tuple[list[str], Callable[[str], pa.ChunkedArray]]


def read_parquet(source: Path | pa.NativeFile, options: Options) -> Entries:
    """The entries of a folder or of one file. Columns that are not used are not read."""
    try:
        names, read = _folder(source) if isinstance(source, Path) else _file(source)

        def column(position: int) -> pa.ChunkedArray:
            pa.default_memory_pool().release_unused()
            return read(names[position])

        return frames.from_table(names, column, options.choices, options.dayfirst, options.decimal)
    except EntryError as error:
        raise ValueError(f"row {error.position + 1}: {error.problem}") from None
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"this is not valid Parquet ({error})") from None


def _strings(schema: pa.Schema) -> list[str]:
    """The columns to read as dictionaries, where strings that repeat are never laid out for each entry."""
    return [field.name for field in schema if is_text(field)]


def _file(source: pa.NativeFile) -> Table:
    found = pq.ParquetFile(source)
    schema, metadata = found.schema_arrow, found.metadata
    groups = metadata.num_row_groups
    # Each task opens a reader of its own, so small row groups go several to a task.
    tasks = max(1, min(groups, metadata.num_rows // PIECE))

    def read(name: str) -> pa.ChunkedArray:
        if schema.names.count(name) > 1:
            raise ValueError(f"several columns are named {name!r}.")

        def read_groups(task: int) -> pa.Table:
            reader = pq.ParquetFile(source, metadata=metadata, read_dictionary=_strings(schema))
            share = range(groups * task // tasks, groups * (task + 1) // tasks)
            return reader.read_row_groups(share, [name], use_threads=False)

        return pa.concat_tables(run_chunks(read_groups, tasks)).column(name)

    return schema.names, read


def _folder(folder: Path) -> Table:
    from pyarrow.dataset import partitioning  # This imports pandas, which one file does without.

    found = pq.ParquetDataset(folder)
    keys = _partition_keys(found)
    # Left to itself, Arrow reads the folders user=007 and user=7 as one number.
    as_written = partitioning(pa.schema([(key, pa.string()) for key in keys]), flavor="hive")
    dataset = pq.ParquetDataset(folder, read_dictionary=_strings(found.schema), partitioning=as_written)

    def read(name: str) -> pa.ChunkedArray:
        cells = dataset.read([name], use_threads=False).column(0)
        return _integers_if_exact(cells) if name in keys else cells

    return found.schema.names, read


def _partition_keys(dataset: pq.ParquetDataset) -> list[str]:
    """The columns that are held in the names of folders, and not in the files."""
    stored = dataset.fragments[0].physical_schema.names if dataset.fragments else []
    return [name for name in dataset.schema.names if name not in stored]


def _integers_if_exact(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Integers where every cell reads back the same, as in a text file."""
    numbers = None if cells.null_count else integers_as_written(cells.unique())
    return cells if numbers is None else cells.cast(pa.from_numpy_dtype(numbers.dtype))
