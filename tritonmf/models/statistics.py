"""The facts about a matrix from which "auto" settings and kernel configurations are derived."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from tritonmf.configs.case import DataProfile
from tritonmf.layout.core import dense_core
from tritonmf.layout.rows import CompressedRows, Matrix
from tritonmf.protocols.backend import Backend

# Sums in float64 go by pieces that stay in a CPU's cache.
PIECE = 1 << 18

# From the square roots of the counts, this many rounds bring σ₁ within a few percent, from below.
POWER_ROUNDS = 4


@dataclass(frozen=True)
class Statistics:
    """Each fact is worked out when first asked for. Missing values count as 1."""

    matrix: Matrix
    backend: Backend

    @cached_property
    def profile(self) -> DataProfile:
        longest = (int(rows.lengths().max()) for rows in (self.matrix.by_user, self.matrix.by_item))
        return DataProfile(*self.matrix.shape, self.matrix.entry_count, *longest)

    @cached_property
    def active_shape(self) -> tuple[int, int]:
        """The numbers of users and of items that have entries."""
        users, items = (
            int(rows.lengths().count_nonzero()) for rows in (self.matrix.by_user, self.matrix.by_item)
        )
        return users, items

    @cached_property
    def value_range(self) -> tuple[float, float]:
        least, most = self._values.aminmax()
        return float(least), float(most)

    @cached_property
    def mean(self) -> float:
        return self.mean_of(lambda values: values)

    @cached_property
    def deviation(self) -> float:
        return math.sqrt(self.mean_of(lambda values: (values - self.mean).square_()))

    @cached_property
    def least_size(self) -> float:
        """The least |value|."""
        return min(float(piece.abs().min()) for piece in self._values.split(PIECE))

    def mean_of(self, function: Callable[[Tensor], Tensor]) -> float:
        """The mean of a function of the values, in float64."""
        sums = [function(piece.double()).sum() for piece in self._values.split(PIECE)]
        return float(torch.stack(sums).sum()) / len(self._values)

    @cached_property
    def top_singular_value(self) -> float:
        """σ₁ of the matrix that has 1 at each entry, by power iteration."""
        vector = self.matrix.by_item.lengths().double().sqrt()
        for _ in range(POWER_ROUNDS):
            vector = self.backend.sum_columns(self.matrix.by_user, vector / vector.norm())
            vector = self.backend.sum_columns(self.matrix.by_item, vector / vector.norm())
        return float(vector.norm())

    def dense_core(self, entries: int) -> CompressedRows:
        """About that many entries of the most active users and items, on the host."""
        by_user, by_item = self.matrix.by_user, self.matrix.by_item
        return dense_core(by_user, by_user.lengths(), by_item.lengths(), entries)

    @property
    def _values(self) -> Tensor:
        values = self.matrix.by_user.values
        return torch.ones(1) if values is None else values
