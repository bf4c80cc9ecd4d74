"""Where a fit's entries and factors live. This is the resident form, and all that a solver knows of it.

A side is "user" or "item". A *table* has a row for each row of a side that this process holds; it is on the
device unless the side is too large for it. Of the rows that it holds, a process solves those that it *owns*.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import torch
from torch import Tensor

from tritonmf.layout.rows import CompressedRows
from tritonmf.protocols.backend import Backend

Result = TypeVar("Result")

# One side's tables, or the same rows of each. A None stays None.
Tables = Sequence[Any]


@dataclass(frozen=True)
class Block:
    """Rows first to last, and their schedule on the device."""

    first: int
    last: int
    schedule: Any


class SampleGrid(Protocol):
    """The matrix as blocks of samples, each with a range of users and a range of items."""

    def visit(self, epoch: int, users: Tables, items: Tables) -> Iterator[tuple[Any, Tables, Tables]]:
        """Each block of this process once, with its rows of the tables on the device, to change in place.

        No other process has those rows meanwhile. At the end all the tables are up to date.
        """


@dataclass(frozen=True)
class _OneBlock:
    samples: Any

    def visit(self, epoch: int, users: Tables, items: Tables) -> Iterator[tuple[Any, Tables, Tables]]:
        yield self.samples, users, items


class Placement:
    """All the entries on one device, as one block."""

    description = "resident"

    def zeros(self, side: str, backend: Backend, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        """Zeros where a side's tables live."""
        if len(shape) == 2 and dtype == torch.float32:
            return backend.zeros(*shape)
        return torch.zeros(shape, dtype=dtype, device=backend.device)

    def hold(self, side: str, backend: Backend, table: Tensor) -> Tensor:
        """A table, moved to where its side's tables live."""
        return table.to(backend.device)

    def counts(self, side: str, rows: CompressedRows) -> Tensor:
        """The number of entries in each of a side's rows, over all processes."""
        return rows.lengths()

    def blocks(
        self,
        side: str,
        rows: CompressedRows,
        schedule: Callable[[CompressedRows], Any],
        written: Sequence[str] = (),
    ) -> Iterable[Block]:
        """This process's rows, in blocks that can be gone through again and again.

        `schedule` gets a block's rows on the device and returns a dataclass or tuple of tensors and plain
        values, nested to any depth. Changes to its fields named in `written` are kept between passes.
        """
        return [Block(0, rows.row_count, schedule(rows))]

    def sample_grid(self, by_user: CompressedRows, arrange: Callable[[CompressedRows], Any]) -> SampleGrid:
        """`arrange` gets a block on the device, both sides numbered from 0, and returns a schedule."""
        return _OneBlock(arrange(by_user))

    def share(self, side: str, *tables: Tensor | None) -> None:
        """After a pass over `blocks`: give every process the rows that the others solved."""

    def total(self, tensor: Tensor) -> Tensor:
        """The sum of a tensor over all processes."""
        return tensor

    def agree(self, function: Callable[[], Result]) -> Result:
        """What one process computes, or the error that it meets, on all of them."""
        return function()
