"""Codes for strings and for scattered integers: batches are hashed apart, on all cores, and then merged."""

from __future__ import annotations

from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tritonmf.cpu.threads import run_chunks, thread_count
from tritonmf.data.arrow import to_arrow, to_numpy
from tritonmf.data.passes import assembled, pieces_of

# In a smaller batch most ids are new, and the merge would hash them all again.
FEWEST_IN_BATCH = 1 << 19


class Batch(NamedTuple):
    """Distinct ids in order of first appearance, and for each piece of a column its positions in them."""

    distinct: pa.Array
    codes: list[np.ndarray]

    @classmethod
    def of(cls, column: pa.ChunkedArray) -> Batch:
        chunks = column.dictionary_encode().chunks
        distinct = chunks[-1].dictionary
        if distinct.type == pa.string():
            # The merged ids may pass the 2 GB that short offsets reach.
            distinct = distinct.cast(pa.large_string())
        return cls(distinct, [to_numpy(chunk.indices) for chunk in chunks])


def batches_of(column: pa.ChunkedArray, fewest: int = 0) -> list[Batch]:
    """A column that is not empty, hashed in a batch for each thread, of `fewest` entries or more."""
    count = len(column) // max(fewest, FEWEST_IN_BATCH)
    count = min(count, thread_count()) if count > 1 else 1
    spans = list(pairwise(len(column) * place // count for place in range(count + 1)))
    return run_chunks(lambda place: Batch.of(column[slice(*spans[place])]), count)


def merged(batches: list[Batch]) -> tuple[pa.Array, np.ndarray]:
    """The sorted distinct ids of all the batches, and each entry's position in them."""
    counts = [len(batch.distinct) for batch in batches]
    if len(batches) == 1:
        order = pc.array_sort_indices(batches[0].distinct)
        distinct, ranks = batches[0].distinct.take(order), np.empty(len(order), np.int32)
        ranks[to_numpy(order)] = np.arange(len(order), dtype=np.int32)
    else:
        # The batches' ids are a column in their turn, which makes at most a quarter as many batches.
        column = pa.chunked_array([batch.distinct for batch in batches])
        distinct, ranks = merged(batches_of(column, 4 * max(counts)))
    tables, pieces = [], []
    for batch, end in zip(batches, accumulate(counts), strict=True):
        own = [piece for codes in batch.codes for piece in pieces_of(codes)]
        tables += [ranks[end - len(batch.distinct) : end]] * len(own)
        pieces += own

    def look_up(place: int, codes: np.ndarray) -> None:
        tables[place].take(pieces[place], out=codes, mode="clip")

    return distinct, assembled(pieces, np.int32, look_up)


def encode_integers(pieces: list[np.ndarray], dtype: type) -> tuple[np.ndarray, np.ndarray]:
    """The sorted distinct integers in this type, and each entry's position in them."""
    common = np.result_type(*{piece.dtype for piece in pieces})
    column = pa.chunked_array([to_arrow(piece.astype(common, copy=False)) for piece in pieces])
    distinct, codes = merged(batches_of(column))
    numbers: np.ndarray = to_numpy(distinct).astype(dtype)
    pa.default_memory_pool().release_unused()
    return numbers, codes
