"""`read`: interactions from a file."""

from __future__ import annotations

import os

from tritonmf.data.interactions import Interactions
from tritonmf.data.roles import Choice


def read(
    path: str | os.PathLike[str],
    user: Choice = None,
    item: Choice = None,
    value: Choice = None,
    time: Choice = None,
) -> Interactions:
    """Read interactions from a file."""
    from pyarrow import csv

    return Interactions.from_frame(csv.read_csv(path), user, item, value, time)
