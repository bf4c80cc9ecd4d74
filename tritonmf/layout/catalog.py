"""Items in the order in which a top-k scan meets them, with the bounds that let it skip most of them.

By Cauchy and Schwarz, no item of a block scores above ‖x‖·(its largest norm) + (its largest bias). The
longest vectors come first, so a query's k-th best score soon passes that bound for the remaining blocks.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np


class Blocks(NamedTuple):
    items: np.ndarray  # int32 [members], in scanning order
    norms: np.ndarray  # float32 [blocks]: the largest in each block
    biases: np.ndarray  # float32 [blocks]: the largest in each block


def norms_of(vectors: np.ndarray) -> np.ndarray:
    """The length of each row in float64, whose squares neither overflow nor vanish."""
    return np.sqrt(np.einsum("ij,ij->i", vectors, vectors, dtype=np.float64))


def rounding_slack(factors: int) -> float:
    """Times ‖x‖‖y‖ + |bias|, this is twice what rounding can add to a float32 score, in any order of sums."""
    return (factors + 8) * 2.0**-23


def blocks_by_norm(vectors: np.ndarray, biases: np.ndarray, members: np.ndarray, size: int) -> Blocks:
    """Blocks of `size` members. Without any vectors, as in a ranking by popularity, the biases lead."""
    norms = norms_of(vectors if len(members) == len(vectors) else vectors[members]).astype(np.float32)
    order = np.argsort(-(norms if norms.any() else biases[members]))
    items, starts = members[order], np.arange(0, len(members), size)
    return Blocks(
        items, np.maximum.reduceat(norms[order], starts), np.maximum.reduceat(biases[items], starts)
    )
