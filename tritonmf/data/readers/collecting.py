"""Columns that arrive as blocks of strings, gathered in bounded memory beside the result."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from tritonmf.data import encoding, hashing
from tritonmf.data.arrow import to_arrow, to_numpy
from tritonmf.data.columns import EntryError, take
from tritonmf.data.ids import Ids
from tritonmf.data.passes import concatenated
from tritonmf.data.times import as_times

# One block of a column: numbers where it could be converted on its own, and strings otherwise.
Piece: TypeAlias = np.ndarray | pa.Array

# Strings wait until there are this many before they are hashed.
FEWEST_WAITING = 1 << 21
# A batch's distinct ids are kept until the end, so it is given this many entries for each.
ENTRIES_PER_ID = 8


def _bytes_between(text: pa.Array, lowest: str, highest: str) -> tuple[np.ndarray, np.ndarray] | None:
    """The strings' offsets and bytes, if none is empty and all their characters are in this range."""
    _, offset_buffer, data = text.buffers()
    offsets = np.frombuffer(offset_buffer, np.int32)[: len(text) + 1]
    if (offsets[1:] == offsets[:-1]).any():
        return None
    characters = np.frombuffer(data, np.uint8)[: offsets[-1]]
    return (
        (offsets, characters)
        if characters.min() >= ord(lowest) and characters.max() <= ord(highest)
        else None
    )


def plain_words(column: pa.Array) -> pa.Array | None:
    """The bytes as strings, if they are ASCII without blanks and so need no checking or trimming."""
    return None if _bytes_between(column, "!", "~") is None else column.view(pa.string())


def plain_integers(text: pa.Array) -> np.ndarray | None:
    """The integers, if all the strings are bare digits with no leading zero and fit int64."""
    if (digits := _bytes_between(text, "0", "9")) is None:
        return None
    offsets, characters = digits
    lengths = np.diff(offsets)
    if len(characters) == len(text):
        return characters - np.uint8(ord("0"))
    if ((characters.take(offsets[:-1]) == ord("0")) & (lengths > 1)).any():
        return None
    try:
        return to_numpy(text.cast(pa.int32() if lengths.max() < 10 else pa.int64()))
    except pa.ArrowInvalid:
        return None


def joined(pieces: list[np.ndarray]) -> np.ndarray:
    """The pieces end to end. The list is emptied, and their memory goes back to the system."""
    whole = concatenated(pieces, np.result_type(*{piece.dtype for piece in pieces}))
    _release(pieces)
    return whole


def _release(pieces: list[Any]) -> None:
    pieces.clear()
    pa.default_memory_pool().release_unused()


class IdColumn:
    """Ids, which are integers only if every one of them reads back the same."""

    def __init__(self) -> None:
        self.waiting: list[Piece] = []
        self.waiting_strings = 0
        self.batches: list[hashing.Batch] = []

    def add(self, piece: Piece) -> None:
        self.waiting.append(piece)
        self.waiting_strings += 0 if isinstance(piece, np.ndarray) else len(piece)

    def catch_up(self) -> None:
        """Hash the waiting strings, if there are so many that their distinct ids take far less room."""
        if self.waiting_strings > max(FEWEST_WAITING, self._fewest_in_batch()):
            self._hash_waiting()

    def _fewest_in_batch(self) -> int:
        return ENTRIES_PER_ID * len(self.batches[-1].distinct) if self.batches else 0

    def _hash_waiting(self) -> None:
        strings = [
            to_arrow(piece).cast(pa.string()) if isinstance(piece, np.ndarray) else piece
            for piece in self.waiting
        ]
        self.batches += hashing.batches_of(pa.chunked_array(strings), self._fewest_in_batch())
        self.waiting, self.waiting_strings = [], 0

    def finish(self) -> tuple[Ids, np.ndarray]:
        """The ids and the codes of all that was added."""
        if not self.batches and not self.waiting_strings:
            distinct, codes = encoding.encode_pieces(self.waiting)
            _release(self.waiting)
            return Ids.ascending(distinct), codes
        if self.waiting:
            self._hash_waiting()
        text, codes = hashing.merged(self.batches)
        _release(self.batches)
        if (numbers := encoding.integers_as_written(text)) is None:
            return Ids.ascending(text), codes
        ids, rank = Ids.encode(numbers)
        return ids, take(rank, codes)


def finish_times(pieces: list[Piece], dayfirst: bool | None, decimal: str | None) -> np.ndarray:
    """All the times. Irregular spellings are read together, since one date can settle the order of all."""
    spelled = [place for place, piece in enumerate(pieces) if not isinstance(piece, np.ndarray)]
    if spelled:
        lengths = [len(piece) for piece in pieces]
        try:
            times = as_times(pa.chunked_array([pieces[place] for place in spelled]), dayfirst, decimal)
        except EntryError as error:
            positions = np.flatnonzero(np.repeat(np.isin(np.arange(len(pieces)), spelled), lengths))
            raise EntryError(error.problem, positions[error.position]) from None
        for place in spelled:
            pieces[place], times = times[: lengths[place]], times[lengths[place] :]
    return as_times(joined(pieces))
