"""Long arrays, worked through in pieces that stay in the cache and are spread over the threads."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from tritonmf.cpu.threads import run_chunks
from tritonmf.data.ids import Ids

Result = TypeVar("Result")

PIECE = 1 << 17
# In a short job, smaller pieces share out better and touch fewer fresh pages.
LEAST_PIECE = 1 << 15
# Below this length, the threads would save less than it takes to start them.
LONG = 8 * PIECE


def pieces(length: int) -> list[slice]:
    step = min(PIECE, max(LEAST_PIECE, length // 16))
    return [slice(first, min(first + step, length)) for first in range(0, length, step)]


def in_pieces(work: Callable[[slice], Result], length: int) -> list[Result]:
    """The results of `work` on slices that cover a length."""
    parts = pieces(length)
    return run_chunks(lambda piece: work(parts[piece]), len(parts))


def ids_at(index: Ids, rows: np.ndarray) -> np.ndarray:
    """`index.take` for rows that are known to be in range."""
    if len(rows) < LONG or len(index) > 8 * len(rows):
        return index.take(rows)
    table = index.array
    if table.dtype == object:  # Counting references holds the GIL.
        return table[rows]
    ids = np.empty(len(rows), table.dtype)
    in_pieces(lambda part: table.take(rows[part], out=ids[part], mode="clip"), len(rows))
    return ids
