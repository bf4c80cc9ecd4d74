"""Passes over long arrays, a piece at a time on all cores."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from tritonmf.cpu.threads import run_chunks, thread_count

# Entries in a piece. It stays in a core's cache from one NumPy call to the next, as do its temporaries.
PIECE = 1 << 18


def _spans(count: int) -> list[range]:
    """Each NumPy call takes a turn at the interpreter's lock, so many threads get longer pieces."""
    if count <= PIECE:
        return [range(count)] if count else []
    threads = thread_count()
    length = max(PIECE, min(PIECE * min(threads // 4, 4), count // (4 * threads)))
    return [range(start, min(start + length, count)) for start in range(0, count, length)]


def pieces_of(array: np.ndarray) -> list[np.ndarray]:
    """Views that cover the array."""
    return [array[span.start : span.stop] for span in _spans(len(array))]


def extremes(pieces: Sequence[np.ndarray]) -> tuple[Any, Any]:
    """The least and the greatest element, as Python numbers. Both are NaN if any element is."""
    found = run_chunks(lambda place: (pieces[place].min().item(), pieces[place].max().item()), len(pieces))
    if undefined := [pair for pair in found if pair[0] != pair[0]]:
        return undefined[0]
    return min(low for low, _ in found), max(high for _, high in found)


def all_below(positions: np.ndarray, count: int) -> bool:
    """Whether every element is a position among so many things."""
    if len(positions) == 0:
        return True
    low, high = extremes(pieces_of(positions))
    return low >= 0 and high < count


def assembled(pieces: Sequence[Any], dtype: Any, fill: Callable[[int, np.ndarray], object]) -> np.ndarray:
    """An array as long as all the pieces, where `fill(place, part)` has written the part for each."""
    starts = [0, *accumulate(map(len, pieces))]
    whole = np.empty(starts[-1], dtype)
    run_chunks(lambda place: fill(place, whole[starts[place] : starts[place + 1]]), len(pieces))
    return whole


def concatenated(pieces: Sequence[np.ndarray], dtype: Any) -> np.ndarray:
    """The pieces end to end, in this type. A number too large for a float type becomes infinite."""

    def copy(place: int, part: np.ndarray) -> None:
        with np.errstate(over="ignore"):
            part[:] = pieces[place]

    return assembled(pieces, dtype, copy)


def converted(array: np.ndarray, dtype: Any) -> np.ndarray:
    """A contiguous array of this type, copied only if the layout or the type differs."""
    if array.dtype == dtype and array.flags.c_contiguous:
        return array
    return concatenated(pieces_of(array), dtype)


def rows_between(offsets: np.ndarray, begin: int, end: int) -> np.ndarray:
    """The int32 row of each entry from `begin` to `end`, from the offsets at which the rows begin."""
    # In another type than the offsets', the search would convert them all.
    ends = np.array([begin, end], offsets.dtype)
    first, last = offsets.searchsorted(ends[0], "right") - 1, offsets.searchsorted(ends[1])
    return np.arange(first, last, dtype=np.int32).repeat(np.diff(offsets[first : last + 1].clip(*ends)))


def rows_of(offsets: np.ndarray) -> np.ndarray:
    """`rows_between` for all the entries."""
    spans = _spans(int(offsets[-1]))

    def repeat(place: int, part: np.ndarray) -> None:
        part[:] = rows_between(offsets, spans[place].start, spans[place].stop)

    return assembled(spans, np.int32, repeat)
