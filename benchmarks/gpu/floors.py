"""The least time that an operation's bytes and matrix products could take, at the measured rates.

Gathers from a table that fits the L2 cache count as free, and those from one that does not as all missing it.
Where a few rows take most gathers, a kernel can therefore beat its floor.
"""

from __future__ import annotations

from typing import Any

from benchmarks.gpu.bench import Bench
from tritonmf.configs.triton_als import WIDEST_GRAM


def iteration_floor(bench: Bench, model: Any) -> float:
    plan, factors = model.plan, model.factors
    entries, sides = plan.entry_count, (plan.user_count, plan.item_count)
    row_bytes = factors * (2 if plan.precision == "float16" else 4)
    gathered = sum(
        row_bytes * (entries if count * row_bytes > bench.backend.hardware.cache_bytes else count)
        for count in sides
    )
    if model.operation == "sgd":  # a 12-byte sample; two rows read and written
        return _seconds(bench, 12 * entries + 2 * gathered, 0)
    if model.operation == "ccd":  # for each factor and orientation, an index read and a residual rewritten
        return _seconds(bench, 2 * factors * 12 * entries, 0)
    products = 2 * entries * 2 * factors**2 if factors <= WIDEST_GRAM else 0
    return _seconds(bench, 2 * 8 * entries + gathered + 8 * factors * sum(sides), products)


def top_k_floor(bench: Bench, model: Any) -> float:
    """Scoring every pair. Skipping items by their norms can beat it."""
    users, items = model.plan.user_count, model.plan.item_count
    return _seconds(bench, 4 * model.factors * (users + items), 2 * model.factors * users * items)


def _seconds(bench: Bench, moved: float, operations: float) -> float:
    return max(moved / bench.rates["bytes_per_second"], operations / bench.rates["operations_per_second"])
