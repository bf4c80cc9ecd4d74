"""An order of rows in which neighbours share columns.

Each row becomes a point: its direction among the matrix's leading singular vectors, and the logarithm of its
length, since rows of unlike lengths cannot share most of their columns. The points are then halved again and
again across their principal axis, so every band whose height is a power of two is one cluster. That takes
a fixed number of passes over the entries, and log₂(rows) sorts of the rows.
"""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, normalize

from tritonmf.layout.rows import CompressedRows
from tritonmf.layout.tiles import pieces

# Chosen by the loads counted on four real sets and a generated one.
DIMENSIONS = 32
SUBSPACE_ROUNDS = 4
AXIS_ROUNDS = 3
LENGTH_WEIGHT = 0.5

# `embedding_bag` takes offsets of the columns' type, which is int32.
_MOST_ENTRIES = 1 << 30


def by_similarity(rows: CompressedRows, transposed: CompressedRows) -> Tensor:
    """For each new position, the row that moves there. Rows with no entries come last."""
    lengths = rows.lengths()
    filled = lengths.nonzero()[:, 0]
    if len(filled):
        sizes = LENGTH_WEIGHT * lengths[filled, None].float().log()
        filled = filled[_bisect(torch.cat([sizes, _directions(rows, transposed)[filled]], dim=1))]
    return torch.cat([filled, (lengths == 0).nonzero()[:, 0]])


def _directions(rows: CompressedRows, transposed: CompressedRows) -> Tensor:
    """By subspace iteration on the 0/1 matrix, damped so that long rows and hot columns do not rule."""
    row_weights = rows.lengths().clamp(min=1)[:, None] ** -1.0
    column_weights = transposed.lengths().clamp(min=1)[:, None] ** -0.25
    random = torch.Generator().manual_seed(0)
    basis = torch.randn(rows.column_count, DIMENSIONS, generator=random, dtype=torch.float32)
    basis = basis.to(rows.offsets.device)
    for _ in range(SUBSPACE_ROUNDS):
        points = _multiply(rows, basis.mul_(column_weights)).mul_(row_weights)
        basis = torch.linalg.qr(_multiply(transposed, points).mul_(column_weights)).Q.contiguous()
    return normalize(_multiply(rows, basis.mul_(column_weights)))


def _multiply(rows: CompressedRows, table: Tensor) -> Tensor:
    """For each row, the sum of the table's rows at its columns."""
    return torch.cat(
        [
            embedding_bag(piece.columns, table, piece.offsets.int(), mode="sum", include_last_offset=True)
            for piece in pieces(rows, _MOST_ENTRIES)
        ]
    )


def _bisect(points: Tensor) -> Tensor:
    """The leaves of a tree of halvings. At each, the half with the greater first coordinate goes first."""
    count = len(points)
    order = torch.arange(count, device=points.device)
    for level in range((count - 1).bit_length(), 0, -1):
        size = 1 << level
        whole = count // size * size
        for nodes in (order[:whole].view(-1, size), order[None, whole:]):
            if nodes.numel():
                nodes.copy_(nodes.gather(1, _along_axes(points[nodes]).argsort(descending=True, stable=True)))
    return order


def _along_axes(clusters: Tensor) -> Tensor:
    """For [clusters, points, coordinates], each point's place on its cluster's principal axis."""
    clusters -= clusters.mean(1, keepdim=True)
    farthest = torch.linalg.vector_norm(clusters, dim=2, keepdim=True).argmax(1, keepdim=True)
    axes = clusters.take_along_dim(farthest, 1)
    for _ in range(AXIS_ROUNDS):
        axes = normalize((axes @ clusters.mT) @ clusters, dim=2)
    return (torch.where(axes[..., :1] < 0, -axes, axes) @ clusters.mT)[:, 0]
