"""Compressed rows: the form in which every solver reads a sparse matrix."""

from __future__ import annotations

from dataclasses import dataclass, replace

import torch
from torch import Tensor


@dataclass(frozen=True)
class CompressedRows:
    """Row r holds the entries offsets[r] to offsets[r + 1]."""

    offsets: Tensor  # int64 [rows + 1], from 0
    columns: Tensor  # int32 [entries]
    values: Tensor | None  # float32 [entries]; None when every entry has the same value
    column_count: int

    @property
    def row_count(self) -> int:
        return len(self.offsets) - 1

    @property
    def entry_count(self) -> int:
        return len(self.columns)

    def lengths(self) -> Tensor:
        return self.offsets.diff()

    def row_of_entries(self) -> Tensor:
        """The row of each entry, as int32."""
        rows = torch.arange(self.row_count, dtype=torch.int32, device=self.offsets.device)
        return rows.repeat_interleave(self.lengths(), output_size=self.entry_count)

    def slice(self, first: int, last: int) -> CompressedRows:
        """Rows first to last, sharing this matrix's entries."""
        offsets = self.offsets[first : last + 1]
        begin, end = int(offsets[0]), int(offsets[-1])
        values = None if self.values is None else self.values[begin:end]
        return replace(self, offsets=offsets - begin, columns=self.columns[begin:end], values=values)

    def to(self, device: torch.device) -> CompressedRows:
        values = None if self.values is None else self.values.to(device)
        return replace(self, offsets=self.offsets.to(device), columns=self.columns.to(device), values=values)


@dataclass(frozen=True)
class Matrix:
    """One matrix in both orientations. No pair repeats, and columns ascend within each row."""

    by_user: CompressedRows
    by_item: CompressedRows

    @property
    def shape(self) -> tuple[int, int]:
        return self.by_user.row_count, self.by_item.row_count

    @property
    def entry_count(self) -> int:
        return self.by_user.entry_count
