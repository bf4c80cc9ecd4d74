"""The placement of a fit that is streamed, divided among processes, or both."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tritonmf.configs.case import Case
from tritonmf.cpu.backend import CpuBackend
from tritonmf.cpu.threads import sharing_cores
from tritonmf.data.interactions import Interactions
from tritonmf.layout.grouping import Grouped
from tritonmf.layout.rows import CompressedRows
from tritonmf.layout.store import DiskStore
from tritonmf.protocols.als import AlsKernels
from tritonmf.protocols.backend import Backend
from tritonmf.scale.division import OTHER
from tritonmf.scale.placement import Block, Placement, RowSolver, SampleGrid
from tritonmf.scale.shard import Shard
from tritonmf.scale.sorting import Sorter
from tritonmf.scale.sweeps import SummedRows, WholeRows
from tritonmf.scale.transfer import Link
from tritonmf.scale.wavefront import Wavefront


@dataclass(frozen=True)
class _StreamedBlocks:
    blocks: list[Block]
    link: Link
    written: Sequence[str]

    def __iter__(self) -> Iterator[Block]:
        return self.link.stream(self.blocks, lambda block: [getattr(block.schedule, n) for n in self.written])


class BlockedPlacement(Placement):
    """The layout is built on the host, and holds only this process's entries."""

    in_one_piece = False

    def __init__(self, shard: Shard, figures: Mapping[str, Any], core_sharers: int) -> None:
        super().__init__(lambda repeats: figures, reorders=False)
        self.shard, self.peers, self._core_sharers = shard, shard.peers, core_sharers
        self.streamed, self.far = shard.sizes.streamed, shard.sizes.far
        self.description = _description(shard)
        # The other processes' entries are needed only to recommend, so they take no memory.
        apart = self.peers.size > 1 and not isinstance(shard.store, DiskStore)
        self._events_store = DiskStore() if apart else shard.store

    def session(self) -> AbstractContextManager[Any]:
        return sharing_cores(self._core_sharers)

    def lay_out(
        self, data: Interactions, values: np.ndarray | None, duplicates: str, backend: Backend
    ) -> tuple[Grouped, Backend]:
        shard = self.shard
        if self.peers.size == 1 and not isinstance(shard.store, DiskStore):
            return super().lay_out(data, values, duplicates, CpuBackend())  # Only the GPU is short of room.
        sorter = Sorter(shard.division, self.peers, shard.sizes.piece, shard.store, self._events_store)
        grouped = sorter.lay_out(data, values, duplicates)
        self._events_store.trim()
        return grouped, CpuBackend()

    def pieces(self, count: int, most: int) -> Iterable[slice]:
        self._events_store.trim()
        return self._events_store.spans(count, min(most, self.shard.sizes.piece))

    def empty_like(self, values: Tensor) -> Tensor:
        return torch.from_numpy(self.shard.store.array(len(values), np.float32))

    def sum_columns(self, side: str, rows: CompressedRows, vector: Tensor, backend: Backend) -> Tensor:
        fixed, sums = vector[self.held(OTHER[side])], vector.new_zeros(rows.row_count)
        for first, last in self.shard.block_borders(side, rows):
            sums[first:last] = backend.sum_columns(rows.slice(first, last), fixed)
            self.shard.store.release()
        return self.whole(side, sums)

    def runs(self, count: int) -> Iterable[slice]:
        return self.shard.store.spans(count, self.shard.sizes.window_rows // 4)

    def held(self, side: str) -> slice:
        return self.shard.held(side)

    def whole(self, side: str, vector: Tensor) -> Tensor:
        spread = vector.new_zeros(self.shard.division.count(side))
        spread[self.held(side)] = vector
        return self.peers.total(spread)

    def zeros(self, side: str, backend: Backend, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        self._events_store.trim()
        if side in self.far:
            return self.shard.link.store.zeros(shape, dtype)
        return super().zeros(side, backend, *shape, dtype=dtype)

    def hold(self, side: str, backend: Backend, table: Tensor) -> Tensor:
        return self.shard.link.store.keep(table) if side in self.far else table.to(backend.device)

    def counts(self, side: str, rows: CompressedRows) -> Tensor:
        return self.shard.counts(side, rows)

    def blocks(
        self,
        side: str,
        rows: CompressedRows,
        schedule: Callable[[CompressedRows], Any],
        written: Sequence[str] = (),
    ) -> Iterable[Block]:
        blocks = self.shard.row_blocks(side, rows, schedule)
        return _StreamedBlocks(blocks, self.shard.link, written) if self.streamed else blocks

    def sample_grid(self, by_user: CompressedRows, arrange: Callable[[CompressedRows], Any]) -> SampleGrid:
        return Wavefront(self.shard, by_user, arrange)

    def row_solver(self, side: str, rows: CompressedRows, kernels: AlsKernels, case: Case) -> RowSolver:
        if OTHER[side] in (*self.far, self.shard.division.divided):
            return SummedRows(self.shard, side, rows, kernels, case)
        return WholeRows(self.shard, side, rows, kernels)

    def gram(self, side: str, backend: Backend, table: Tensor, weights: Tensor | None) -> Tensor:
        total = torch.zeros(table.shape[1], table.shape[1], dtype=torch.float64, device=backend.device)
        runs = self.shard.runs(self.shard.owned(side))
        for window in self.shard.link.stream(
            (table[r], None if weights is None else weights[r]) for r in runs
        ):
            total += backend.gram(*window)
        return self.peers.total(total)

    def transform(self, side: str, backend: Backend, table: Tensor, matrix: Tensor) -> None:
        windows = (table[run] for run in self.shard.runs(slice(0, len(table))))
        for window in self.shard.link.stream(windows, lambda window: [window]):
            backend.transform(window, matrix)

    def share(self, side: str, *tables: Tensor | None) -> None:
        self.shard.share(side, *tables)

    def collected(self, side: str, table: Tensor, last_use: bool) -> np.ndarray:
        shard = self.shard
        array = shard.store.array((shard.division.count(side), *table.shape[1:]), np.float32)
        whole = torch.from_numpy(array)
        source, target = table[shard.owned(side)], whole[shard.division.owned(side, self.peers.rank)]
        for run in self.runs(len(source)):
            target[run] = source[run]
        self.peers.share(shard.division.bounds[side], whole)
        return array

    def from_leader(self, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        copies = {}
        shapes = self.peers.agree(lambda: {name: array.shape for name, array in arrays.items()})
        for name, shape in shapes.items():
            copies[name] = self.shard.store.array(shape, np.float32)
            if self.peers.rank == 0:
                copies[name][:] = arrays[name]
            self.peers.broadcast(torch.from_numpy(copies[name]), 0)
        return copies


def _description(shard: Shard) -> str:
    sizes, divided = shard.sizes, shard.division.divided
    words = "resident" if shard.peers.size > 1 else "resident, laid out in blocks by the host"
    if sizes.streamed:
        words = (
            f"streamed from {shard.link.store.description} in blocks of up to {sizes.block_entries:,} entries"
        )
    if sizes.far:
        words += f", with the {' and '.join(sizes.far)} factors in windows of {sizes.window_rows:,} rows"
    if shard.peers.size > 1:
        kept = "rows divided and factors gathered" if divided is None else f"the {divided}s stay divided"
        words += f"; {shard.peers.size} processes, {kept}"
    return words
