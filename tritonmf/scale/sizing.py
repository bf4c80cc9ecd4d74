"""The sizes of blocks, windows and batches of Grams that keep a process within some bytes."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from tritonmf.protocols.backend import DENSE_BLOCK
from tritonmf.scale.division import OTHER, SIDES
from tritonmf.scale.footprint import HOST_ROW_BYTES, MOST_SORTED, PIECE_ENTRY_BYTES, Footprint
from tritonmf.scale.shard import Sizes

# Larger blocks, pieces and batches are no faster.
MOST_STREAMED_ENTRIES = 1 << 26
MOST_PIECE = 1 << 22
MOST_GRAM_BYTES = 1 << 28

LEAST_PIECE = 1024  # Its temporaries, 50 kB, are among the fixed costs that no limit counts.
LEAST_WINDOW_ROWS = 4

# A block has room for this many times the rows that its entries fill on average.
SPARE_ROWS = 1.5

# A form is passed over for a more frugal one if it leaves its blocks less than this share of the budget.
LEAST_ROOM = 1 / 16


@dataclass(frozen=True)
class Load:
    """What the busiest process has to hold."""

    footprint: Footprint
    rows: Mapping[str, int]  # in each side's tables
    entries: int  # in one orientation
    longest: int  # row
    divided: str | None
    processes: int
    results: int  # copies of the factors that are alive on the host at once

    def fitted_to(self, budget: int) -> Sizes:
        """The least frugal sizes that need at most `budget`, or failing that, the most frugal of all."""
        forms = list(self._forms())
        for streamed, far in forms:
            room = budget
            least = 0 if (streamed, far) == forms[-1] else budget * LEAST_ROOM
            while room > least:
                sizes = self._sizes(streamed, far, room)
                if self.needed(sizes) <= budget:
                    return sizes
                room = room * 15 // 16
        return min((self._sizes(*form, 0) for form in forms), key=self.needed)

    def needed(self, sizes: Sizes) -> int:
        """The peak on the device, without `host_bytes`."""
        footprint, case = self.footprint, self.footprint.case
        near = [count for side, count in self.rows.items() if side not in sizes.far]
        kept = sum(near) * footprint.table + footprint.squares
        kept += 0 if footprint.on_host else sum(self.rows.values()) * footprint.vectors
        block = sizes.block_entries * footprint.block + sizes.block_rows * (8 + footprint.schedule_row)
        making = sizes.block_entries * self._arranging(sizes.far)
        working = footprint.workspace(sizes.block_entries, sizes.block_rows)
        working += max(near, default=0) * footprint.staged + self._window_bytes(sizes)
        if sizes.streamed:
            making += block + sizes.block_entries * footprint.source
            working += footprint.buffers * block
        else:
            entry = footprint.block * footprint.orientations
            if footprint.on_host:
                entry = footprint.matrix + footprint.derived * footprint.orientations - footprint.block
                results = (case.profile.users + case.profile.items) * max(self.results, 1)
                working = max(working, results * 4 * (case.factors + case.biases))
            kept += self.entries * entry + sum(self.rows.values()) * footprint.schedule_row
        sorting = (sizes.piece - LEAST_PIECE) * PIECE_ENTRY_BYTES if footprint.on_host else 0
        if not sizes.streamed and footprint.on_host:
            sorting += self.entries * (footprint.block + 4)
        return max(sorting, kept + max(making, working))

    def host_bytes(self) -> int:
        """On the CPU, the numbers that stay in memory for each row, whatever is streamed."""
        footprint, profile = self.footprint, self.footprint.case.profile
        return (profile.users + profile.items) * (HOST_ROW_BYTES + footprint.vectors) * footprint.on_host

    def _forms(self) -> Iterator[tuple[bool, tuple[str, ...]]]:
        if self.processes > 1 or not self.footprint.on_host:
            yield False, ()
        yield True, ()
        yield True, (max(SIDES, key=self.rows.__getitem__),)
        yield True, SIDES

    def _sums_grams(self, far: tuple[str, ...]) -> bool:
        return self.footprint.case.operation == "als" and bool(far or self.divided)

    def _arranging(self, far: tuple[str, ...]) -> int:
        """Each entry's temporaries while a block is made. Cutting by columns takes some on the host."""
        operation = self.footprint.case.operation
        cuts = self._sums_grams(far) or (operation == "sgd" and ("item" in far or self.divided == "user"))
        return max(self.footprint.arranging, 16 if cuts and self.footprint.on_host else 0)

    def _window_bytes(self, sizes: Sizes) -> int:
        """Windows on both sides, or on one and a batch of Grams. Else a dense product's temporary."""
        footprint = self.footprint
        window = sizes.window_rows * footprint.table
        if not sizes.far:
            window = 0 if footprint.on_host else window
        else:
            window = footprint.buffers * window + sizes.window_rows * footprint.staged
        grams = sizes.gram_rows * self._gram_row() if self._sums_grams(sizes.far) else 0
        return window + max(grams, window if len(sizes.far) == 2 else 0)

    def _gram_row(self) -> int:
        return self.footprint.gram_bytes(exchanged=self.divided is not None) + 2 * self.footprint.table

    def _longest_uncut(self, far: tuple[str, ...], window_rows: int) -> int:
        """The most entries of one row that a block must hold. Windows on the other side cut rows."""
        operation = self.footprint.case.operation
        if operation == "als" and far == SIDES:
            return 1
        return min(self.longest, window_rows) if operation == "sgd" and "item" in far else self.longest

    def _sizes(self, streamed: bool, far: tuple[str, ...], room: int) -> Sizes:
        """The parts' shares add up to more than the room, which `fitted_to` shrinks until they fit."""
        footprint, largest = self.footprint, max(self.rows.values())
        window = min(room // (footprint.buffers if far else 8) // footprint.table, largest)
        window = max(min(window, 4 * DENSE_BLOCK // footprint.table), LEAST_WINDOW_ROWS)

        spread_over = self.entries if self.divided else footprint.case.profile.entries
        rows_per_entry = SPARE_ROWS * largest / spread_over
        entries = min(room // 8, MOST_SORTED)
        if streamed:
            entry = footprint.buffers * (footprint.block + (8 + footprint.schedule_row) * rows_per_entry)
            entries = min(int((room // 4 if far else room) / entry), MOST_STREAMED_ENTRIES)
        entries = max(min(entries, self.entries), self._longest_uncut(far, window), self.processes)
        rows = min(math.ceil(entries * rows_per_entry), window if far else largest)
        if footprint.case.operation == "sgd" and "item" in far:  # A window of items leaves rows nearly empty.
            rows = window if "user" in far else self.rows["user"]

        summed = [self.rows[OTHER[side]] for side in (*far, self.divided) if side is not None]
        grams = min(min(room // 2, MOST_GRAM_BYTES) // self._gram_row(), entries, max(summed, default=0))
        piece = min(room // PIECE_ENTRY_BYTES, self.entries, MOST_PIECE) if footprint.on_host else MOST_PIECE
        return Sizes(
            streamed, far, entries, rows, window, max(grams, self.processes), max(piece, LEAST_PIECE)
        )
