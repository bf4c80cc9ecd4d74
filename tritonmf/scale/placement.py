"""Where a fit's entries and factors live. This is the resident form, and all that a solver knows of it.

A side is "user" or "item". A *table* has a row for each row of a side that this process holds; it is on the
device unless the side is too large for it. Of the rows that it holds, a process solves those that it *owns*.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from tritonmf.configs.case import Case
from tritonmf.configs.resolve import Choice
from tritonmf.data.interactions import Interactions
from tritonmf.layout.crossing import as_array
from tritonmf.layout.grouping import Grouped, group
from tritonmf.layout.rows import CompressedRows
from tritonmf.layout.store import Store
from tritonmf.protocols.als import AlsKernels, HalfStep, Unknowns
from tritonmf.protocols.backend import Backend
from tritonmf.scale.peers import Peers

RUN_ROWS = 1 << 16

# The planner's numbers for the plan, given whether pairs turned out to repeat.
Figures = Callable[[bool], Mapping[str, Any]]

# Solves all of a side's rows in place, and leaves every process with the result.
RowSolver = Callable[[HalfStep, Unknowns], None]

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
    peers = Peers()
    in_one_piece = True
    streamed = False
    far: tuple[str, ...] = ()  # the sides whose tables are not on the device

    def __init__(self, figures: Figures = lambda repeats: {}, reorders: bool = True) -> None:
        self.figures, self._reorders = figures, reorders

    def session(self) -> AbstractContextManager[Any]:
        """The context of the whole fit."""
        return nullcontext()

    def admit(self, choice: Choice) -> Choice:
        """A configuration that can run here. A reordering needs the whole matrix on the device, twice."""
        if self._reorders or choice.config.reorder == "none":
            return choice
        if choice.source == "given":
            raise ValueError(
                f'config has reorder="{choice.config.reorder}", which needs all the entries on one device, '
                f'but this fit is {self.description}: use reorder="none"'
            )
        config = replace(choice.config, reorder="none")
        return replace(choice, config=config, reason=f"{choice.reason}, without its reordering")

    # The layout.

    def lay_out(
        self, data: Interactions, values: np.ndarray | None, duplicates: str, backend: Backend
    ) -> tuple[Grouped, Backend]:
        """All the events and this process's matrix, and the backend on whose device that matrix is."""
        return group(data, values, duplicates, backend), backend

    def pieces(self, count: int, most: int) -> Iterable[slice]:
        """Runs of the matrix's entries, for work that makes temporaries."""
        return Store().spans(count, most)

    def empty_like(self, values: Tensor) -> Tensor:
        """Room for other values of the matrix."""
        return torch.empty_like(values)

    def sum_columns(self, side: str, rows: CompressedRows, vector: Tensor, backend: Backend) -> Tensor:
        """For each row of a side, Σ vector[column] over all processes' entries."""
        return backend.sum_columns(rows, vector)

    def counts(self, side: str, rows: CompressedRows) -> Tensor:
        """The number of entries in each held row of a side, over all processes."""
        return rows.lengths()

    def whole(self, side: str, vector: Tensor) -> Tensor:
        """For every row of a side, the sum over the processes of a vector on their held rows."""
        return vector

    # Tables.

    def runs(self, count: int) -> Iterable[slice]:
        """Runs of a table's rows, for work that makes temporaries."""
        return Store().spans(count, RUN_ROWS)

    def held(self, side: str) -> slice:
        """The rows of a side that this process's tables have."""
        return slice(None)

    def zeros(self, side: str, backend: Backend, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        """Zeros where a side's tables live."""
        if len(shape) == 2 and dtype == torch.float32:
            return backend.zeros(*shape)
        return torch.zeros(shape, dtype=dtype, device=backend.device)

    def hold(self, side: str, backend: Backend, table: Tensor) -> Tensor:
        """A table, moved to where its side's tables live."""
        return table.to(backend.device)

    def gram(self, side: str, backend: Backend, table: Tensor, weights: Tensor | None) -> Tensor:
        """`Backend.gram` over all of a side's rows."""
        return backend.gram(table, weights)

    def transform(self, side: str, backend: Backend, table: Tensor, matrix: Tensor) -> None:
        """`Backend.transform`, wherever the table lives."""
        backend.transform(table, matrix)

    def collected(self, side: str, table: Tensor, last_use: bool) -> np.ndarray:
        """A float32 copy on the host with every row of the side, the same on all processes."""
        # On the CPU, the page faults of a copy would be 5% of a fit.
        if not table.is_cpu or (last_use and table.is_contiguous()):
            return as_array(table)
        array = np.empty(table.shape, dtype=np.float32)
        for run in self.runs(len(table)):
            torch.from_numpy(array[run]).copy_(table[run])
        return array

    def from_leader(self, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The leading process's float32 arrays, copied to all processes."""
        return {name: array.copy() for name, array in arrays.items()}

    # Passes over the entries.

    def row_solver(self, side: str, rows: CompressedRows, kernels: AlsKernels, case: Case) -> RowSolver:
        schedule = kernels.schedule(rows)
        return lambda step, unknowns: kernels.solve_rows(schedule, kernels.stage(step), unknowns)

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
        return self.peers.total(tensor)
