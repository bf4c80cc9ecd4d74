"""The processes of a fit. This is one process alone; `group.py` has the same for several."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, TypeVar

from torch import Tensor

Result = TypeVar("Result")


class Peers:
    """Every process must make the same calls in the same order. Process 0 leads."""

    rank = 0
    size = 1

    def gather(self, value: Result) -> list[Result]:
        """Each process's value."""
        return [value]

    def agree(self, function: Callable[[], Result]) -> Result:
        """What the leader computes, or the error that it meets, on all the processes."""
        return function()

    def together(self, function: Callable[[], Result]) -> Result:
        """What this process computes. An error on any process is raised on all of them."""
        return function()

    def total(self, tensor: Tensor) -> Tensor:
        """The sum of a tensor over the processes."""
        return tensor

    def scatter_total(self, tensor: Tensor) -> Tensor:
        """This process's part of that sum. The first dimension has a part for each process."""
        return tensor[0]

    def broadcast(self, table: Tensor, source: int) -> None:
        """Overwrite a table with one process's."""

    def pass_on(self, sent: Tensor, received: Tensor) -> None:
        """Send a table to the previous process in the ring, and overwrite another from the next."""

    def share(self, bounds: Sequence[int], *tables: Any) -> None:
        """Give every process the rows bounds[p] to bounds[p + 1] of process p. A None is skipped."""
        for table in tables:
            if table is not None:
                for source, (first, last) in enumerate(pairwise(bounds)):
                    self.broadcast(table[first:last], source)
