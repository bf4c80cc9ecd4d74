"""Entries from files."""

from typing import Any

from tritonmf.data.entries import Entries
from tritonmf.data.frames import from_frame


def read_entries(path: Any) -> Entries:
    from pyarrow import csv

    return from_frame(csv.read_csv(path), {})
