"""The scoring of `protocols/scoring.py`, by scoring every item and sorting."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tritonmf.protocols.scoring import NO_ITEM, Exclusions, pack


class ReferenceScoring:
    def place(self, vectors: np.ndarray) -> np.ndarray:
        return vectors.astype(np.float64)

    def pairs(self, left: np.ndarray, right: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return (left[rows] * right[columns]).sum(axis=1).astype(np.float32)

    def catalog(self, vectors: np.ndarray, biases: np.ndarray, members: np.ndarray) -> _Catalog:
        return _Catalog(self.place(vectors), biases, members)


@dataclass(frozen=True)
class _Catalog:
    vectors: np.ndarray
    biases: np.ndarray
    members: np.ndarray

    def top_k(self, queries: np.ndarray, k: int, excluded: Exclusions) -> np.ndarray:
        keys = np.full((len(queries), k), NO_ITEM)
        for row, query in enumerate(queries):
            own = excluded.items[excluded.offsets[row] : excluded.offsets[row + 1]]
            items = np.setdiff1d(self.members, np.concatenate([own, excluded.everywhere]))
            scores = (self.vectors[items] * query).sum(axis=1).astype(np.float32) + self.biases[items]
            best = np.argsort(-scores, kind="stable")[:k]
            keys[row, : len(best)] = pack(scores[best], items[best])
        return keys
