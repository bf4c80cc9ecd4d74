"""The parsing of a file's blocks on all cores, and the choice of the compiled scan for them."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from tritonmf.cpu.threads import run_chunks, thread_count
from tritonmf.data.readers.files import Block

Result = TypeVar("Result")

BLOCKS_PER_THREAD = 32
# From this size on, a file repays the scan's loading, and its compiling within a few dozen reads.
FEWEST_SCANNED_BYTES = 1 << 22
# From this size on, it also repays Numba's import.
FEWEST_BYTES_FOR_IMPORT = 1 << 26


def worth_scanning(size: int, spares_import: bool = False) -> bool:
    """Whether a file of so many bytes, if it is plain, is read sooner by the compiled scan."""
    return size >= (
        FEWEST_SCANNED_BYTES if spares_import or "numba" in sys.modules else FEWEST_BYTES_FOR_IMPORT
    )


def in_order(
    parse: Callable[[Block], Result], blocks: Iterator[Block], chores: Sequence[Callable[[], None]] = ()
) -> Iterator[Result]:
    """Each block's result, or the first block's error. One thread reads or decompresses while others parse.

    The chores run once in each round, beside the parsing.
    """
    numbered = enumerate(blocks)
    lock = threading.Lock()

    def work(task: int) -> tuple[int, Result | ValueError] | None:
        if task < len(chores):
            chores[task]()
            return None
        with lock:
            number, block = next(numbered, (0, None))
        if block is None:
            return None
        try:
            return number, parse(block)
        except ValueError as error:
            # Kept for its turn, so that the first bad line is the one reported.
            return number, error

    while results := dict(filter(None, run_chunks(work, BLOCKS_PER_THREAD * thread_count()))):
        for number in sorted(results):
            if isinstance(result := results.pop(number), ValueError):
                raise result
            yield result
