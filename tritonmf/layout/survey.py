"""Counted facts about a matrix's layout: its row lengths, its reuse under each reordering, its density."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from tritonmf.layout.reorder import reorder
from tritonmf.layout.rows import CompressedRows, Matrix
from tritonmf.layout.tiles import PIECE, count_runs, pieces
from tritonmf.protocols.backend import Backend

# (height, width): of a shared-load tile, of a dense block, and of a band too tall for either kernel.
SHAPES = ((4, 1024), (16, 4096), (128, 16384))

PERCENTILES = {"shortest": 0, "p10": 10, "median": 50, "p90": 90, "p99": 99, "longest": 100}

# The most cells along each side of a density picture.
PICTURE_CELLS = 192


@dataclass(frozen=True)
class Reuse:
    """The counts for one tile shape, when one side is solved."""

    side: str  # "users" or "items"
    height: int
    width: int
    entries: int
    loads: int  # vectors loaded; a row kernel loads one for each entry
    runs: int  # rows of tiles that hold an entry

    def to_dict(self) -> dict[str, str | float]:
        derived = {
            "reuse": self.entries / self.loads,
            "loads_saved": 1 - self.loads / self.entries,
            "entries_per_run": self.entries / self.runs,
        }
        return vars(self) | derived


@dataclass(frozen=True)
class Survey:
    """A matrix under one reordering."""

    reuse: tuple[Reuse, ...]
    density: np.ndarray  # [bands of users, slabs of items]: the share of the cells that hold an entry

    @classmethod
    def of(
        cls, matrix: Matrix, strategy: str, backend: Backend, shapes: Sequence[tuple[int, int]] = SHAPES
    ) -> Survey:
        matrix, _ = reorder(matrix, strategy, backend)
        sides = (("users", matrix.by_user, matrix.by_item), ("items", matrix.by_item, matrix.by_user))
        reuse = (
            Reuse(side, height, width, rows.entry_count, count_runs(other, height), count_runs(rows, width))
            for side, rows, other in sides
            for height, width in shapes
        )
        return cls(tuple(reuse), density(matrix.by_user))


def length_summary(rows: CompressedRows) -> dict[str, float]:
    """How the entries fall among rows."""
    lengths = np.sort(rows.lengths().cpu().numpy())
    found = np.percentile(lengths, list(PERCENTILES.values()), method="inverted_cdf")
    return dict(zip(PERCENTILES, found.tolist(), strict=True)) | {
        "mean": rows.entry_count / rows.row_count,
        "empty": int(np.count_nonzero(lengths == 0)),
        "share_of_longest_percent": int(lengths[-len(lengths) // 100 :].sum()) / rows.entry_count,
    }


def density(rows: CompressedRows, cells: int = PICTURE_CELLS) -> np.ndarray:
    """The share of the matrix that is filled, in each block of an even grid."""
    down, across = (
        torch.arange(count, device=rows.offsets.device) * min(count, cells) // count
        for count in (rows.row_count, rows.column_count)
    )
    areas = down.bincount().outer(across.bincount())
    counts, first = torch.zeros_like(areas), 0
    for piece in pieces(rows, PIECE):
        blocks = (down[first : first + piece.row_count] * areas.shape[1]).repeat_interleave(piece.lengths())
        counts += blocks.add_(across[piece.columns]).bincount(minlength=areas.numel()).view_as(areas)
        first += piece.row_count
    return (counts / areas).cpu().numpy()
