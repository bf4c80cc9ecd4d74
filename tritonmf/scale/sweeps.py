"""An ALS half-step in blocks, after cuMF (Tan, Cao and Fong, HPDC 2016).

Rows go to the kernels whole while the fixed side is on the device. Otherwise a batch of rows is cut by
columns into parts, each with a window on the fixed side, and the parts' Grams are summed: over the processes
too, if the fixed side stays divided.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tritonmf.configs.case import Case
from tritonmf.layout.grouping import cut_rows
from tritonmf.layout.rows import CompressedRows
from tritonmf.protocols.als import AlsKernels, HalfStep, Unknowns
from tritonmf.protocols.backend import Side
from tritonmf.scale.cutting import Strip, count_rows, offsets_of
from tritonmf.scale.division import OTHER
from tritonmf.scale.grams import solve_grams
from tritonmf.scale.shard import Shard

# Where a batch uses this share of the columns, copying whole ranges is quicker than picking them out.
RANGE_DENSITY = 0.1


class WholeRows:
    """Solves this process's rows against a fixed side that is on the device."""

    def __init__(self, shard: Shard, side: str, rows: CompressedRows, kernels: AlsKernels) -> None:
        self.shard, self.side, self.kernels = shard, side, kernels
        self.blocks = shard.row_blocks(side, rows, kernels.schedule)

    def __call__(self, step: HalfStep, unknowns: Unknowns) -> None:
        staged = self.kernels.stage(step)
        items = ((_rows_of(unknowns, block.first, block.last), block.schedule) for block in self.blocks)
        for some, schedule in self.shard.link.stream(items, _solved_tables):
            self.kernels.solve_rows(schedule, staged, some)
        self.shard.share(self.side, unknowns.out.factors, unknowns.out.biases)


@dataclass(frozen=True)
class _Part:
    """A batch's entries in some columns: a range of them, or a list where they are few and far apart."""

    schedule: Any
    columns: slice | Tensor

    def window(self, fixed: Side) -> Side:
        return Side(fixed.factors[self.columns], None if fixed.biases is None else fixed.biases[self.columns])


@dataclass(frozen=True)
class _Batch:
    first: int
    last: int
    parts: list[_Part]


class SummedRows:
    """Solves rows against a fixed side that is on the host, or divided among the processes."""

    def __init__(
        self, shard: Shard, side: str, rows: CompressedRows, kernels: AlsKernels, case: Case
    ) -> None:
        self.shard, self.side, self.kernels, self.case = shard, side, kernels, case
        self.across = shard.division.divided == OTHER[side]
        self.window_rows = shard.sizes.window_rows if OTHER[side] in shard.sizes.far else rows.column_count
        self.counts = shard.counts(side, rows).float()
        self.direct: list[_Batch] = []  # These need no Gram, since one window has all their columns.
        self.summed: list[_Batch] = []
        for first, last in pairwise(self._borders(rows.offsets.numpy())):
            batch = _Batch(first, last, list(self._parts(rows.slice(first, last))))
            (self.summed if self.across or len(batch.parts) > 1 else self.direct).append(batch)

    def __call__(self, step: HalfStep, unknowns: Unknowns) -> None:
        items = (
            (_rows_of(unknowns, batch.first, batch.last), part.schedule, part.window(step.fixed))
            for batch in self.direct
            for part in batch.parts
        )
        for some, schedule, fixed in self.shard.link.stream(items, _solved_tables):
            self.kernels.solve_rows(schedule, self.kernels.stage(replace(step, fixed=fixed)), some)
        batches = (
            (_rows_of(unknowns, batch.first, batch.last), self.counts[batch.first : batch.last])
            for batch in self.summed
        )
        for index, (some, counts) in enumerate(self.shard.link.stream(batches, _solved_tables)):
            self._solve_summed(self.summed[index], step, some, counts)
        if not self.across:
            self.shard.share(self.side, unknowns.out.factors, unknowns.out.biases)

    def _solve_summed(self, batch: _Batch, step: HalfStep, unknowns: Unknowns, counts: Tensor) -> None:
        peers, count, width = self.shard.peers, len(counts), self.case.factors + self.case.biases
        processes = peers.size if self.across else 1
        each = -(-count // processes)
        grams, right = (counts.new_zeros(each * processes, *shape) for shape in ((width, width), (width,)))
        windows = ((part.schedule, part.window(step.fixed)) for part in batch.parts)
        for schedule, fixed in self.shard.link.stream(windows):
            staged = self.kernels.stage(replace(step, fixed=fixed))
            self.kernels.accumulate_grams(schedule, staged, grams[:count], right[:count])
            del staged
        if not self.across:
            solve_grams(grams, right, counts, step, unknowns, self.case)
            return

        # Grams are symmetric, so only a triangle travels.
        above, beside = torch.triu_indices(width, width, device=grams.device)
        packed = torch.cat([grams[:, above, beside], right], dim=1)
        summed = peers.scatter_total(packed.view(processes, each, -1))
        bounds = [min(each * rank, count) for rank in range(processes + 1)]
        first, last = bounds[peers.rank : peers.rank + 2]
        if first < last:
            grams, summed = grams[: last - first], summed[: last - first]
            grams[:, above, beside] = grams[:, beside, above] = summed[:, :-width]
            own = _rows_of(unknowns, first, last)
            solve_grams(grams, summed[:, -width:], counts[first:last], step, own, self.case)
        peers.share(bounds, unknowns.out.factors, unknowns.out.biases)

    def _borders(self, offsets: np.ndarray) -> list[int]:
        sizes = self.shard.sizes
        if self.across:  # Every process must cut alike, whatever its entries.
            return [*range(0, len(offsets) - 1, sizes.gram_rows), len(offsets) - 1]
        # Short rows go further than their Grams could, since a window holds as many columns as entries.
        own, entries = self.shard.owned(self.side), min(self.window_rows, sizes.block_entries)
        borders = [own.start]
        while (first := borders[-1]) < own.stop:
            fitting = int(np.searchsorted(offsets, offsets[first] + entries, side="right")) - 1
            count = max(min(fitting - first, sizes.block_rows), sizes.gram_rows)
            borders.append(min(first + count, own.stop))
        return borders

    def _parts(self, rows: CompressedRows) -> Iterator[_Part]:
        shard = self.shard
        if rows.entry_count == 0:
            if not self.across:  # The kernels still set such rows to zero.
                yield _Part(shard.prepared(replace(rows, column_count=1), self.kernels.schedule), slice(0, 1))
            return
        used, offsets = self._used_columns(rows)
        ranged = len(used) > max(self.window_rows, RANGE_DENSITY * rows.column_count)
        for first, last in pairwise(self._cuts(used, offsets, ranged)):
            low, high = int(used[first]), int(used[last - 1]) + 1
            part = Strip.of(rows, low, high).take(0, rows.row_count)
            columns: slice | Tensor = slice(low, high)
            if high - low > self.window_rows:
                columns = torch.from_numpy(used[first:last]).int()
                places = torch.searchsorted(columns - low, part.columns, out_int32=True)
                part = replace(part, columns=places, column_count=last - first)
                columns = shard.link.store.keep(columns)
            yield _Part(shard.prepared(part, self.kernels.schedule), columns)

    def _cuts(self, used: np.ndarray, offsets: np.ndarray, ranged: bool) -> list[int]:
        """Borders among the used columns. A `ranged` window holds the unused ones between them too."""
        most = self.shard.sizes.block_entries
        if not ranged:
            return cut_rows(offsets, most, self.window_rows)
        places = np.searchsorted(used, np.arange(used[-1] + 2))
        return sorted(set(places[cut_rows(offsets[places], most, self.window_rows)].tolist()))

    def _used_columns(self, rows: CompressedRows) -> tuple[np.ndarray, np.ndarray]:
        """The columns that have entries, and the offsets that those columns would have as rows."""
        columns, piece = rows.columns.numpy(), self.shard.sizes.piece
        if len(columns) <= piece:
            used, counts = np.unique(columns, return_counts=True)
            return used, offsets_of(counts)
        pieces = (columns[span] for span in self.shard.store.spans(len(columns), piece))
        offsets = count_rows(pieces, rows.column_count)
        used = np.flatnonzero(offsets[1:] > offsets[:-1])
        return used, np.append(offsets[used], offsets[-1])


def _rows_of(unknowns: Unknowns, first: int, last: int) -> Unknowns:
    """Some rows, to be solved in place."""
    side, biases = unknowns.out.slice(first, last), unknowns.bias_penalties
    return Unknowns(
        side, side, unknowns.penalties[first:last], None if biases is None else biases[first:last]
    )


def _solved_tables(item: tuple[Any, ...]) -> tuple[Tensor, Tensor | None]:
    return item[0].out.factors, item[0].out.biases
