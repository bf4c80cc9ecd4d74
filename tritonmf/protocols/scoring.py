"""The scoring backend: x·y for given pairs, and each query's k best items by x·y + the item's bias.

Arguments and results are NumPy arrays on the host, and nothing checks their bounds. A listed item travels as
one int64 key, its score above its number: a larger key is a better item, and ties go to the lower number.
"""

from __future__ import annotations

from typing import Any, NamedTuple, Protocol

import numpy as np

NO_ITEM = -(2**63)  # the key that fills a list with fewer than k items
NO_ITEMS = np.empty(0, np.int32)


class Exclusions(NamedTuple):
    """Items that must stay out of the lists. Each query's ascend, as do `everywhere`; repeats are allowed."""

    offsets: np.ndarray  # int64 [queries + 1], from 0
    items: np.ndarray  # int32
    everywhere: np.ndarray = NO_ITEMS  # int32


class Catalog(Protocol):
    """Items made ready for many searches. Threads may share it."""

    def top_k(self, queries: np.ndarray, k: int, excluded: Exclusions) -> np.ndarray:
        """Keys [queries, k], best first, for float32 queries [queries, factors] and any k from 1.

        A query's keys do not depend on the other queries.
        """


class Scoring(Protocol):
    def place(self, vectors: np.ndarray) -> Any:
        """A float32 table [rows, factors] as `pairs` reads it."""

    def pairs(self, left: Any, right: Any, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """left[row]·right[column] in float32, for two placed tables."""

    def catalog(self, vectors: np.ndarray, biases: np.ndarray, members: np.ndarray) -> Catalog:
        """The items `members` (int32, ascending, at least one) of float32 vectors [items, factors]."""


def pack(scores: np.ndarray, items: np.ndarray) -> np.ndarray:
    """The keys of float32 scores. A float's bits order as an integer once its sign is two's complement."""
    magnitudes = np.abs(scores).view(np.int32).astype(np.int64)
    return np.where(scores < 0, -magnitudes, magnitudes) << 32 | (0xFFFFFFFF - items.astype(np.int64))


def unpack(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The scores and items of a contiguous row of keys."""
    halves = keys.view(np.int32)
    high = halves[1::2]
    return np.copysign(np.abs(high).view(np.float32), high.view(np.float32)), ~halves[::2]
