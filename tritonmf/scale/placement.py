"""Where a fit's entries live. Solvers see them only as blocks of rows, and sum only through `total`."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from tritonmf.layout.rows import CompressedRows


@dataclass(frozen=True)
class Block:
    """Rows first to last, and their schedule on the device."""

    first: int
    last: int
    schedule: Any


class Placement:
    """All the entries on one device, as one block."""

    description = "resident"

    def blocks(self, rows: CompressedRows, schedule: Callable[[CompressedRows], Any]) -> Iterable[Block]:
        """A source of this process's blocks that can be gone through again and again."""
        return [Block(0, rows.row_count, schedule(rows))]

    def total(self, tensor: Tensor) -> Tensor:
        """The sum of a tensor over all processes."""
        return tensor
