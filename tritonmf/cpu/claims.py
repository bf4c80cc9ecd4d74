"""Sharing out chunks that are too short for a Python call each, which would queue for the GIL.

A kernel is called about once on each thread, and takes its chunks with `simd.claim` until none is left or it
has had its quota.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tritonmf.cpu.threads import run_chunks, thread_count

# A call returns after about this many multiply-adds, so that Python gets to see Ctrl-C.
CALL_WORK = 1 << 30


class Claims(NamedTuple):
    cursor: np.ndarray  # int64 [1]: the next chunk
    chunks: int
    quota: int  # the most chunks that one call takes


def run_claimed(call: Callable[[Claims], None], count: int, work: int) -> None:
    """Call until `count` chunks, of about `work` multiply-adds each, have all been taken."""
    claims = Claims(np.zeros(1, np.int64), count, max(1, CALL_WORK // work))
    run_chunks(lambda _: call(claims), min(count, count // claims.quota + thread_count()))
