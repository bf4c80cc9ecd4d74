"""Codes for strings and for scattered integers: batches are hashed apart, on all cores, and then merged."""

from __future__ import annotations

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tritonmf.cpu.threads import run_chunks, thread_count
from tritonmf.data.arrow import to_arrow, to_numpy
from tritonmf.data.passes import assembled, pieces_of

# In a smaller batch most ids are new, and the merge would hash them all again.
FEWEST_IN_BATCH = 1 << 18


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


def batches_of(column: pa.ChunkedArray) -> list[Batch]:
    """A column that is not empty, hashed in a batch for each thread."""
    count = len(column) // FEWEST_IN_BATCH
    count = min(count, thread_count()) if count > 1 else 1
    spans = list(pairwise(len(column) * place // count for place in range(count + 1)))
    return run_chunks(lambda place: Batch.of(column[slice(*spans[place])]), count)


def merged(batches: list[Batch]) -> tuple[pa.Array, np.ndarray]:
    """The sorted distinct ids of all the batches, and each entry's position in them."""
    union = Batch.of(pa.chunked_array([batch.distinct for batch in batches]))
    order = pc.array_sort_indices(union.distinct)
    rank = np.empty(len(order), np.int32)
    rank[to_numpy(order)] = np.arange(len(order), dtype=np.int32)
    tables, pieces = [], []
    for batch, places in zip(batches, union.codes, strict=True):
        own = [piece for codes in batch.codes for piece in pieces_of(codes)]
        tables += [rank.take(places)] * len(own)
        pieces += own
    codes = assembled(pieces, np.int32, lambda at, part: tables[at].take(pieces[at], out=part, mode="clip"))
    return union.distinct.take(order), codes


def encode_integers(pieces: list[np.ndarray], dtype: type) -> tuple[np.ndarray, np.ndarray]:
    """The sorted distinct integers in this type, and each entry's position in them."""
    common = np.result_type(*{piece.dtype for piece in pieces})
    distinct, codes = merged(
        batches_of(pa.chunked_array([to_arrow(piece.astype(common, copy=False)) for piece in pieces]))
    )
    numbers: np.ndarray = to_numpy(distinct).astype(dtype)
    pa.default_memory_pool().release_unused()
    return numbers, codes
