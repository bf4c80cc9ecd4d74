"""A model's training entries, grouped by user, and the merging of repeated pairs."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

DUPLICATES = ("last", "sum", "mean", "max", "error")


class RepeatedPairError(ValueError):
    """A pair occurs twice under `duplicates="error"`. `user` and `item` are row numbers."""

    def __init__(self, user: int, item: int) -> None:
        super().__init__(user, item)
        self.user, self.item = user, item


@dataclass(frozen=True)
class Events:
    """Entries sorted by user, then item, then order of arrival.

    Repeated pairs stay, so that later events merge as they would have in one fit.
    """

    offsets: np.ndarray  # int64 [users + 1]
    items: np.ndarray  # int32 [entries]
    values: np.ndarray | None  # float32 [entries]; None counts each entry as 1
    times: np.ndarray | None = None  # [entries]

    def __len__(self) -> int:
        return len(self.items)

    def starts_of_pairs(self) -> np.ndarray:
        """True at the first entry of each distinct (user, item) pair."""
        starts = np.empty(len(self) + 1, dtype=bool)
        np.not_equal(self.items[1:], self.items[:-1], out=starts[1:-1])
        starts[self.offsets] = True
        return starts[:-1]

    def merged(self, duplicates: str) -> Events:
        """One entry for each pair. Without repeats, this is the same object."""
        starts = self.starts_of_pairs()
        if starts.all():
            return self
        if duplicates == "error":
            entry = int(np.argmin(starts))
            user = int(np.searchsorted(self.offsets, entry, side="right")) - 1
            raise RepeatedPairError(user, int(self.items[entry]))
        first = np.flatnonzero(starts)
        offsets = np.searchsorted(first, self.offsets)
        return Events(offsets, self.items[first], self._merged_values(duplicates, first))

    def _merged_values(self, duplicates: str, first: np.ndarray) -> np.ndarray | None:
        sizes = np.diff(first, append=len(self))
        if self.values is None:
            return sizes.astype(np.float32) if duplicates == "sum" else None
        if duplicates == "max":
            return np.maximum.reduceat(self.values, first)
        if duplicates == "last":
            return self.values[self._latest(first, sizes)]
        sums = np.add.reduceat(self.values, first, dtype=np.float64)
        if duplicates == "mean":
            sums /= sizes
        if np.abs(sums).max() > np.finfo(np.float32).max:
            raise ValueError("the values of a repeated pair add up to more than float32 holds")
        return sums.astype(np.float32)

    def _latest(self, first: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """For each pair, the last of its entries that have its latest time."""
        if self.times is None:
            return first + sizes - 1
        latest = np.flatnonzero(self.times == np.repeat(np.maximum.reduceat(self.times, first), sizes))
        return latest[np.searchsorted(latest, first + sizes) - 1]
