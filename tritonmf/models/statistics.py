"""The facts about a matrix from which "auto" settings and kernel configurations are derived."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import torch
from torch import Tensor

from tritonmf.configs.case import DataProfile
from tritonmf.layout.core import dense_core
from tritonmf.layout.rows import CompressedRows, Matrix
from tritonmf.protocols.backend import Backend
from tritonmf.scale.placement import Placement

# Sums in float64 go by pieces that stay in a CPU's cache.
PIECE = 1 << 18

# On a GPU, small pieces only cost launches.
GPU_PIECE = 1 << 22

# Scattered rows of a mapped file are read so many at a time, since each can bring in megabytes of pages.
MAPPED_ROWS = 4

# From the square roots of the counts, this many rounds bring σ₁ within a few percent, from below.
POWER_ROUNDS = 4


@dataclass(frozen=True)
class Statistics:
    """Each fact is worked out when first asked for, by all processes together. Missing values count as 1."""

    matrix: Matrix  # this process's entries
    whole: CompressedRows  # everyone's, by user
    backend: Backend  # of the device that those are on
    placement: Placement

    @cached_property
    def profile(self) -> DataProfile:
        users, items = self._counts()
        return DataProfile(len(users), len(items), self.whole.entry_count, int(users.max()), int(items.max()))

    @cached_property
    def active_shape(self) -> tuple[int, int]:
        """The numbers of users and of items that have entries."""
        users, items = (int(counts.count_nonzero()) for counts in self._counts())
        return users, items

    @cached_property
    def value_range(self) -> tuple[float, float]:
        least, most = math.inf, -math.inf
        for low, high in (piece.aminmax() for piece in self._pieces(len(self._values))):
            least, most = min(least, float(low)), max(most, float(high))
        return least, most

    @cached_property
    def mean(self) -> float:
        return self.mean_of(lambda values: values)

    @cached_property
    def deviation(self) -> float:
        return math.sqrt(self.mean_of(lambda values: (values - self.mean).square_()))

    @cached_property
    def least_size(self) -> float:
        """The least |value|."""
        return min(float(piece.abs().min()) for piece in self._pieces(PIECE))

    def mean_of(self, function: Callable[[Tensor], Tensor]) -> float:
        """The mean of a function of the values, in float64."""
        # A list of the pieces' sums would lie between their temporaries, and keep the heap from reusing them.
        return float(sum(function(piece.double()).sum() for piece in self._pieces(PIECE))) / len(self._values)

    @cached_property
    def top_singular_value(self) -> float:
        """σ₁ of the matrix that has 1 at each entry, by power iteration."""
        vector = self._counts()[1].double().sqrt()
        for _ in range(POWER_ROUNDS):
            for side, rows in (("user", self.matrix.by_user), ("item", self.matrix.by_item)):
                vector = self.placement.sum_columns(side, rows, vector / vector.norm(), self.backend)
        return float(vector.norm())

    def dense_core(self, entries: int) -> CompressedRows:
        """About that many entries of the most active users and items, on the host."""
        most = self.whole.row_count if self.placement.in_one_piece else MAPPED_ROWS
        return dense_core(self.whole, *self._counts(), entries, partial(self.placement.pieces, most=most))

    def _counts(self) -> tuple[Tensor, Tensor]:
        """The entries of each user and of each item."""
        return self.whole.lengths(), self.placement.whole("item", self.matrix.by_item.lengths())

    def _pieces(self, most: int) -> Iterator[Tensor]:
        most = most if self._values.is_cpu else max(most, GPU_PIECE)
        return (self._values[span] for span in self.placement.pieces(len(self._values), most))

    @property
    def _values(self) -> Tensor:
        return torch.ones(1) if self.whole.values is None else self.whole.values
