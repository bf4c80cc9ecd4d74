"""SGD's grid of sample blocks, streamed and among processes, after CuMF_SGD (Xie et al., HPDC 2017).

Each process keeps its rows of the larger side. The other side is cut into a range for each process. In each
wave the processes work on different ranges, and then pass them on round a ring.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from tritonmf.layout.grouping import cut_rows
from tritonmf.layout.rows import CompressedRows
from tritonmf.scale.cutting import Strip
from tritonmf.scale.division import OTHER
from tritonmf.scale.placement import Block, Tables
from tritonmf.scale.shard import Shard


@dataclass(frozen=True)
class _Column:
    """The blocks of one window of items. No two of them share a user."""

    items: slice
    blocks: list[Block]


class Wavefront:
    def __init__(
        self, shard: Shard, by_user: CompressedRows, arrange: Callable[[CompressedRows], Any]
    ) -> None:
        self.shard = shard
        self.passed = OTHER[shard.division.divided or "user"]
        self.ranges = [shard.division.owned(self.passed, rank) for rank in range(shard.peers.size)]
        everything = {"user": slice(0, by_user.row_count), "item": slice(0, by_user.column_count)}
        self.waves: list[list[_Column]] = []
        for passed in self.ranges:
            spans = everything | {self.passed: passed}
            windows = shard.runs(spans["item"]) if "item" in shard.sizes.far else [spans["item"]]
            self.waves.append(
                [
                    _Column(items, list(self._blocks(by_user, spans["user"], items, arrange)))
                    for items in windows
                ]
            )

    def visit(self, epoch: int, users: Tables, items: Tables) -> Iterator[tuple[Any, Tables, Tables]]:
        peers, random = self.shard.peers, np.random.default_rng(epoch)
        passed = [table for table in (users if self.passed == "user" else items) if table is not None]
        # Each process ends on its own range, which is what `share` expects.
        for step in range(1, peers.size + 1):
            wave = (peers.rank + step) % peers.size
            for index in random.permutation(len(self.waves[wave])):
                yield from self._visit_column(self.waves[wave][index], random, users, items)
            for table in passed if step < peers.size else ():
                peers.pass_on(table[self.ranges[wave]], table[self.ranges[(wave + 1) % peers.size]])
        self.shard.share(self.passed, *passed)

    def _visit_column(
        self, column: _Column, random: np.random.Generator, users: Tables, items: Tables
    ) -> Iterator[tuple[Any, Tables, Tables]]:
        blocks = (column.blocks[index] for index in random.permutation(len(column.blocks)))
        loads = ((block.schedule, _rows_of(users, slice(block.first, block.last))) for block in blocks)
        with self.shard.link.opened(_rows_of(items, column.items)) as window:
            for samples, some_users in self.shard.link.stream(loads, lambda load: load[1]):
                yield samples, some_users, window

    def _blocks(
        self, by_user: CompressedRows, users: slice, items: slice, arrange: Callable[[CompressedRows], Any]
    ) -> Iterator[Block]:
        strip, sizes = (
            Strip.of(by_user.slice(users.start, users.stop), items.start, items.stop),
            self.shard.sizes,
        )
        for first, last in pairwise(cut_rows(strip.offsets, sizes.block_entries, sizes.block_rows)):
            if strip.offsets[first] < strip.offsets[last]:
                samples = self.shard.prepared(strip.take(first, last), arrange)
                yield Block(users.start + first, users.start + last, samples)


def _rows_of(tables: Tables, rows: slice) -> list[Any]:
    return [None if table is None else table[rows] for table in tables]
