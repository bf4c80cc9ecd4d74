"""`read`: interactions from a file."""

from __future__ import annotations

import os

from tritonmf.data.interactions import Interactions
from tritonmf.data.readers.options import Options
from tritonmf.data.roles import Choice


def read(
    path: str | os.PathLike[str],
    user: Choice = None,
    item: Choice = None,
    value: Choice = None,
    time: Choice = None,
    *,
    separator: str | None = None,
    header: bool | None = None,
    decimal: str | None = None,
    dayfirst: bool | None = None,
    encoding: str | None = None,
) -> Interactions:
    """Read delimited text, Parquet, Matrix Market, SciPy .npz or Netflix Prize files, plain or compressed.

    `user`, `item`, `value` and `time` each take a column's name, or its position from 0. Columns that are
    not named are found by their usual names, and by position where there is no header. `value=False` and
    `time=False` go without. The result's `source` reports the columns used and ignored.

    The rest is found from the file, and an error names the argument where the file cannot settle it:
    `separator` (" " is any run of blanks), `header`, `decimal` ("." or ","), `dayfirst` (for 01/02/2024)
    and `encoding` (needed unless it is UTF-8, UTF-16 or UTF-32).
    """
    from tritonmf.data.readers.formats import read_entries

    options = Options(user, item, value, time, separator, header, decimal, dayfirst, encoding)
    return Interactions.from_entries(read_entries(path, options))
