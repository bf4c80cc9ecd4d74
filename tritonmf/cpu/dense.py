"""Products with a tall table of factors: single-threaded BLAS calls, spread over the pool."""

from __future__ import annotations

import numpy as np

from tritonmf.cpu.threads import run_chunks, thread_count


def _blocks(table: np.ndarray) -> list[slice]:
    """Blocks that stay in the L2 cache, unless so few rows would starve a product at a high rank."""
    step = max(512, (1 << 16) // table.shape[1])
    return [slice(first, first + step) for first in range(0, len(table), step)]


def gram(table: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """Σ weight·y·yᵀ in float64."""
    blocks = _blocks(table)
    total = np.zeros((table.shape[1],) * 2)

    def product(rows: slice) -> np.ndarray:
        block = table[rows] if weights is None else table[rows] * np.sqrt(weights[rows, None])
        return block.T @ block

    # Products are added in a fixed order, so that the sum does not depend on the threads.
    batch = max(thread_count(), (1 << 24) // total.size)
    for first in range(0, len(blocks), batch):
        some = blocks[first : first + batch]
        for part in run_chunks(lambda index, some=some: product(some[index]), len(some)):  # type: ignore[misc]
            total += part
    return total


def transform(table: np.ndarray, matrix: np.ndarray) -> None:
    """table ← table·matrix."""
    blocks = _blocks(table)
    run_chunks(lambda index: np.copyto(table[blocks[index]], table[blocks[index]] @ matrix), len(blocks))
