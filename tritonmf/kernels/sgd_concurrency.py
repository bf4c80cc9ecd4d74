"""How many samples Hogwild may have in flight.

Samples in flight all see a row as it was, so each corrects the same error. A row that has a share s of its
tile's samples, and removes a fraction g of its error with each, overshoots once s·g·(samples in flight)
passes 1 and diverges past 2. A large GPU holds tens of thousands, which small or skewed data cannot take.
"""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from tritonmf.layout.rows import CompressedRows
from tritonmf.layout.samples import Grid, Samples, arrange, bands
from tritonmf.protocols.sgd import BIAS_KEEP, BIAS_RATE, KEEP, RATE, Learner


@dataclass(frozen=True)
class Crowd:
    """Samples, and each row's share of those in its tiles."""

    samples: Samples
    user_shares: Tensor
    item_shares: Tensor

    @classmethod
    def of(cls, rows: CompressedRows, grid: Grid, seed: int) -> Crowd:
        counts = rows.lengths(), rows.columns.bincount(minlength=rows.column_count)
        return cls(arrange(rows, grid, seed), *map(_shares, counts, grid.shape))

    def most_in_flight(self, users: Learner, items: Learner) -> int:
        """At an epoch's rates. It waits for the device."""
        pressure = _pressure(users, self.user_shares, items, self.item_shares)
        pressure += _pressure(items, self.item_shares, users, self.user_shares)
        return int(pressure.reciprocal().nan_to_num(nan=1).clamp(1, 1 << 30))


def _shares(counts: Tensor, number: int) -> Tensor:
    band = bands(counts, number).long()
    return counts / counts.new_zeros(number).index_add_(0, band, counts).clamp_(min=1)[band]


def _pressure(own: Learner, shares: Tensor, other: Learner, other_shares: Tensor) -> Tensor:
    """The largest s·g among a side's rows."""
    # The mean ‖y‖² bounds a row's curvature. Vectors grow from the start to about 1 within one epoch.
    sizes = torch.linalg.vector_norm(other.factors, dim=1).square_()
    curvature = (sizes @ other_shares / other_shares.sum()).clamp(min=1)
    rates = own.rates
    fractions = (
        rates[:, RATE] * curvature + rates[:, BIAS_RATE] + 1 - rates[:, KEEP].minimum(rates[:, BIAS_KEEP])
    )
    return (shares * fractions).max()
