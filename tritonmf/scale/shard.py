"""One process's share of a fit that is streamed or divided: its rows, and how they reach the device."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from torch import Tensor

from tritonmf.layout.grouping import cut_rows
from tritonmf.layout.rows import CompressedRows
from tritonmf.layout.store import Store
from tritonmf.scale.division import Division
from tritonmf.scale.peers import Peers
from tritonmf.scale.placement import Block
from tritonmf.scale.transfer import Link


@dataclass(frozen=True)
class Sizes:
    """The most that is worked on at a time. All the processes use the same."""

    streamed: bool  # whether blocks wait on the host between uses
    far: tuple[str, ...]  # the sides whose tables wait there too
    block_entries: int
    block_rows: int
    window_rows: int  # of a far side's tables
    gram_rows: int
    piece: int  # entries, in work on the host


@dataclass(frozen=True)
class Shard:
    division: Division
    sizes: Sizes
    peers: Peers
    link: Link
    store: Store  # for the layout and for results

    def held(self, side: str) -> slice:
        return self.division.held(side, self.peers.rank)

    def owned(self, side: str) -> slice:
        """This process's own rows, as places in its tables."""
        owned, first = self.division.owned(side, self.peers.rank), self.held(side).start
        return slice(owned.start - first, owned.stop - first)

    def counts(self, side: str, rows: CompressedRows) -> Tensor:
        return rows.lengths() if side == self.division.divided else self.peers.total(rows.lengths())

    def share(self, side: str, *tables: Tensor | None) -> None:
        if side != self.division.divided:
            self.peers.share(self.division.bounds[side], *tables)

    def prepared(self, rows: CompressedRows, schedule: Callable[[CompressedRows], Any]) -> Any:
        """A block's schedule, made on the device and left where it waits between uses."""
        return self.link.stowed(rows, schedule) if self.sizes.streamed else schedule(self.link.load(rows))

    def row_blocks(
        self, side: str, rows: CompressedRows, schedule: Callable[[CompressedRows], Any]
    ) -> list[Block]:
        return [
            Block(first, last, self.prepared(rows.slice(first, last), schedule))
            for first, last in self.block_borders(side, rows)
        ]

    def block_borders(self, side: str, rows: CompressedRows) -> list[tuple[int, int]]:
        """The first and last row of each block that has this process's entries."""
        own = slice(0, rows.row_count) if self.division.divided else self.owned(side)
        offsets = rows.offsets.numpy()[own.start : own.stop + 1]
        borders = cut_rows(offsets, self.sizes.block_entries, self.sizes.block_rows)
        return list(pairwise(own.start + row for row in borders))

    def runs(self, rows: slice) -> list[slice]:
        """Some rows of a table, a window at a time."""
        step = self.sizes.window_rows
        return [slice(first, min(first + step, rows.stop)) for first in range(rows.start, rows.stop, step)]
