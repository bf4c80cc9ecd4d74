"""Reordering strategies: renumberings of the matrix's rows (users) and columns (items).

Sorting both by their number of entries packs the entries into few dense tiles (BALS: Chen, Fang, Liu and
Yang, IEEE TPDS 2021); "similar" also brings together rows that share columns. A reordering changes speed
only; factors are put back in the users' order.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from tritonmf.layout.rows import CompressedRows, Matrix
from tritonmf.layout.similarity import by_similarity

if TYPE_CHECKING:
    from tritonmf.protocols.backend import Backend


@dataclass(frozen=True)
class Ordering:
    """For each new position, the row that moves there (int64). None leaves a side as it is."""

    users: Tensor | None = None
    items: Tensor | None = None


def by_count(rows: CompressedRows) -> Tensor:
    """The longest row first."""
    return rows.lengths().argsort(descending=True, stable=True)


STRATEGIES: Mapping[str, Callable[[Matrix], Ordering]] = MappingProxyType(
    {
        "none": lambda matrix: Ordering(),
        "rows": lambda matrix: Ordering(users=by_count(matrix.by_user)),
        "columns": lambda matrix: Ordering(items=by_count(matrix.by_item)),
        "both": lambda matrix: Ordering(by_count(matrix.by_user), by_count(matrix.by_item)),
        "similar": lambda matrix: Ordering(
            by_similarity(matrix.by_user, matrix.by_item), by_similarity(matrix.by_item, matrix.by_user)
        ),
    }
)


def positions(order: Tensor) -> Tensor:
    """The inverse of an ordering: where each row went."""
    return torch.empty_like(order).index_copy_(0, order, torch.arange(len(order), device=order.device))


def reorder(matrix: Matrix, strategy: str, backend: Backend) -> tuple[Matrix, Ordering]:
    """The matrix renumbered by a strategy, and the ordering that was applied."""
    ordering = STRATEGIES[strategy](matrix)
    if ordering.users is None and ordering.items is None:
        return matrix, ordering
    # A transposition moves the renumbered columns to their new rows, and sorts the columns of its result.
    by_item = backend.transpose(_renumbered(matrix.by_user, ordering.items))
    by_user = backend.transpose(_renumbered(by_item, ordering.users))
    if ordering.users is not None:
        by_item = backend.transpose(by_user)
    return Matrix(by_user, by_item), ordering


def _renumbered(rows: CompressedRows, order: Tensor | None) -> CompressedRows:
    if order is None:
        return rows
    columns = positions(order).int().index_select(0, rows.columns)
    return CompressedRows(rows.offsets, columns, rows.values, rows.column_count)
