"""Importing the large libraries in less time."""

from __future__ import annotations

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused(module: str) -> Iterator[None]:
    """Hold the garbage collector off while `module` is imported for the first time.

    torch and Numba make some 300,000 objects that all stay alive, and each pass of the collector would
    search them again. Afterwards the collector runs as before, and every object can still be collected.
    """
    if module in sys.modules or not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        # Thawing puts everything in the oldest generation with no search, but would undo a host's own freeze.
        if not gc.get_freeze_count():
            gc.freeze()
            gc.unfreeze()
        gc.enable()
