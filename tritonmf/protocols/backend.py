"""The training backend: the operations that every solver shares, and the way to each solver's kernels.

The shared operations are written here on torch tensors; a backend replaces those that it does faster.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from importlib import import_module
from typing import Any, ClassVar

import torch
from torch import Tensor

from tritonmf.configs.base import KernelConfig
from tritonmf.configs.case import Case, Hardware
from tritonmf.layout.rows import CompressedRows

# Dense products go by blocks of this many elements, which bounds their temporaries.
DENSE_BLOCK = 1 << 25


@dataclass(frozen=True)
class Side:
    """The unknowns of the users or of the items."""

    factors: Tensor  # float32 [rows, stride], zero past the rank
    biases: Tensor | None = None  # float32 [rows]

    def slice(self, first: int, last: int) -> Side:
        return Side(self.factors[first:last], None if self.biases is None else self.biases[first:last])


class Backend(ABC):
    """One device's inner loops. An instance serves one fit at a time."""

    # Holds a module for each operation ("als", "sgd", "ccd") with a class `Kernels(case, config, hardware)`.
    package: ClassVar[str]

    device: torch.device
    hardware: Hardware
    compile_seconds: float = 0.0  # grows while a session compiles or loads kernels

    def kernels(self, case: Case, config: KernelConfig) -> Any:
        """The kernels of a settled case. They meet the protocol in `protocols/<operation>.py`."""
        return import_module(f"{self.package}.{case.operation}").Kernels(case, config, self.hardware)

    @abstractmethod
    def session(self) -> AbstractContextManager[Any]:
        """The context in which all of this backend's work runs: its thread limits or current device."""

    def synchronize(self) -> None:  # noqa: B027
        """Wait for queued work."""

    def repeatable(self, work: Callable[[], None]) -> Callable[[], None]:
        """A quicker way to call work that always makes the same calls on the same tensors, and never waits."""
        return work

    def zeros(self, rows: int, stride: int) -> Tensor:
        """A float32 table, aligned as this backend's kernels like it."""
        return torch.zeros(rows, stride, dtype=torch.float32, device=self.device)

    def compress(
        self, rows: Tensor, columns: Tensor, values: Tensor | None, shape: tuple[int, int]
    ) -> CompressedRows:
        """Group entries by row, keeping their order within a row. Values may be of any type."""
        rows, order = rows.sort(stable=True)
        offsets = torch.searchsorted(rows, torch.arange(shape[0] + 1, dtype=rows.dtype, device=rows.device))
        return CompressedRows(offsets, columns[order], None if values is None else values[order], shape[1])

    def transpose(self, rows: CompressedRows) -> CompressedRows:
        """The other orientation, with columns ascending within each row."""
        shape = rows.column_count, rows.row_count
        return self.compress(rows.columns, rows.row_of_entries(), rows.values, shape)

    def sum_columns(self, rows: CompressedRows, vector: Tensor) -> Tensor:
        """For each row, Σ vector[column] over its entries, in float64."""
        return torch.segment_reduce(vector.index_select(0, rows.columns), "sum", offsets=rows.offsets)

    def gram(self, table: Tensor, weights: Tensor | None = None) -> Tensor:
        """Σ weight·y·yᵀ over the rows y of a table, in float64."""
        total = table.new_zeros(table.shape[1], table.shape[1], dtype=torch.float64)
        step = DENSE_BLOCK // table.shape[1]
        for first in range(0, len(table), step):
            block = table[first : first + step]
            total += block.T @ (block if weights is None else block * weights[first : first + step, None])
        return total

    def transform(self, table: Tensor, matrix: Tensor) -> None:
        """table ← table·matrix, in place, for a square float32 matrix."""
        for block in table.split(DENSE_BLOCK // table.shape[1]):
            block.copy_(block @ matrix)
