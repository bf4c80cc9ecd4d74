"""Scoring on the CPU, with no torch, and with no Numba until there is enough work to pay for loading it.

A score is x·y summed in float64 and rounded, plus the bias. Fast float32 products only screen the items, with
room for their rounding. So NumPy and the kernel give the same lists, as do a query alone and in a batch.
"""

from __future__ import annotations

import sys
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from tritonmf.layout.catalog import rounding_slack
from tritonmf.protocols.scoring import NO_ITEM, Exclusions, pack

if TYPE_CHECKING:
    from tritonmf.cpu.scoring_kernels import Panels

# Up to this many multiplications, NumPy scores pairs in less time than it takes to load the kernel.
FEW_PRODUCTS = 1 << 21
# Calls with this many pairs may be pieces of one job, so their multiplications add up.
MANY_PAIRS = 1 << 14
# Up to this many queries, NumPy answers in less time than it takes to arrange the items for the kernel.
FEW_QUERIES = 8
# Up to this many scores, NumPy answers in less time than it takes to import Numba and load the kernel.
FEW_SCORES = 1 << 26
# NumPy's calls for one query take as long as this many scores.
QUERY_OVERHEAD = 1 << 14
SCORES_AT_ONCE = 1 << 22


class CpuScoring:
    def __init__(self) -> None:
        self.products = 0  # in the long calls so far

    def place(self, vectors: np.ndarray) -> np.ndarray:
        return vectors

    def pairs(self, left: np.ndarray, right: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        products = len(rows) * left.shape[1]
        if len(rows) >= MANY_PAIRS:
            products = self.products = self.products + products
        if products <= FEW_PRODUCTS and "tritonmf.cpu.scoring_kernels" not in sys.modules:
            return _products(left.take(rows, axis=0), right.take(columns, axis=0))
        from tritonmf.cpu.scoring_kernels import pairs

        return pairs(left, right, rows, columns)

    def catalog(self, vectors: np.ndarray, biases: np.ndarray, members: np.ndarray) -> CpuCatalog:
        return CpuCatalog(vectors, biases, members)


def _products(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return np.einsum("...j,...j->...", left, right, dtype=np.float64).astype(np.float32)


class CpuCatalog:
    """NumPy answers the first request if it is small, since there may never be another."""

    def __init__(self, vectors: np.ndarray, biases: np.ndarray, members: np.ndarray) -> None:
        self.vectors, self.biases, self.members = vectors, biases, members
        self.used = False

    def top_k(self, queries: np.ndarray, k: int, excluded: Exclusions) -> np.ndarray:
        direct = not self.used and self._is_small(len(queries), k)
        self.used = True
        return (
            self.top_k_directly(queries, k, excluded) if direct else self.panels.top_k(queries, k, excluded)
        )

    def _is_small(self, queries: int, k: int) -> bool:
        scores = queries * (len(self.members) + k * self.vectors.shape[1] + QUERY_OVERHEAD)
        return queries <= FEW_QUERIES or (scores <= FEW_SCORES and "numba" not in sys.modules)

    @cached_property
    def panels(self) -> Panels:
        from tritonmf.cpu.scoring_kernels import Panels

        return Panels(self.vectors, self.biases, self.members)

    def top_k_directly(self, queries: np.ndarray, k: int, excluded: Exclusions) -> np.ndarray:
        """Screen every member by a matrix product, and score those near or above the k-th best."""
        members = self.members
        # Where most items are members, multiplying the others costs less than gathering.
        vectors = self.vectors if 2 * len(members) > len(self.vectors) else self.vectors[members]
        biases = self.biases.take(members)
        # This bound on Σ|x·y| is looser than the norms', and several times faster to find.
        largest = max(vectors.max(), -vectors.min())
        reach = np.abs(queries).sum(axis=1, dtype=np.float64) * largest + np.abs(biases).max()
        slacks = reach * rounding_slack(vectors.shape[1]) + np.finfo(np.float32).tiny
        screening_biases = biases.copy()
        screening_biases[self._places(excluded.everywhere)] = -np.inf
        keys = np.full((len(queries), k), NO_ITEM)
        step, kth = max(1, SCORES_AT_ONCE // len(members)), max(0, len(members) - k)
        for first in range(0, len(queries), step):
            for row, products in enumerate(queries[first : first + step] @ vectors.T, first):
                rough = (
                    products if len(products) == len(members) else products.take(members)
                ) + screening_biases
                rough[
                    self._places(excluded.items[excluded.offsets[row] : excluded.offsets[row + 1]])
                ] = -np.inf
                near = np.flatnonzero(rough > np.float32(np.partition(rough, kth)[kth] - 2 * slacks[row]))
                items = members[near]
                found = pack(_products(self.vectors[items], queries[row]) + biases[near], items)
                keys[row, : len(found)] = np.sort(found)[: -k - 1 : -1]
        return keys

    def _places(self, items: np.ndarray) -> np.ndarray:
        """Where those of the items that are members stand among the members."""
        places = self.members.searchsorted(items)
        return places[self.members.take(places, mode="clip") == items]
