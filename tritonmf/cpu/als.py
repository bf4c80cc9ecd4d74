"""The CPU's ALS kernels: rows in chunks of equal work, on the thread pool."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from torch import Tensor

from tritonmf.configs.case import Case, Hardware
from tritonmf.configs.cpu_als import Config
from tritonmf.cpu import conjugate, exact
from tritonmf.cpu.claims import run_claimed
from tritonmf.cpu.grouping import row_chunks
from tritonmf.cpu.simd import padded
from tritonmf.cpu.threads import load_scipy_blas, run_chunks
from tritonmf.cpu.views import view_of
from tritonmf.layout.rows import CompressedRows
from tritonmf.protocols.als import SUBSPACE_WIDTH, HalfStep, Unknowns

# A row costs about as much as this many entries, whatever its length.
ROW_COST = 8

# CG takes about this many multiply-adds for each float of each entry's vector.
CG_WORK = 8

# The most multiply-adds in a chunk of exact solves, so that Ctrl-C is seen within a second.
EXACT_CHUNK = 1 << 31


@dataclass(frozen=True)
class Schedule:
    rows: CompressedRows
    chunks: tuple[tuple[int, int, int], ...]  # first row, last row, the longest row's length


class Kernels:
    def __init__(self, case: Case, config: Config, hardware: Hardware) -> None:
        self.case, self.config = case, config
        self.stride = padded(case.factors)
        self._block = SUBSPACE_WIDTH if case.method == "subspace" else case.factors
        if case.method != "cg":
            load_scipy_blas()

    def schedule(self, rows: CompressedRows) -> Schedule:
        if rows.row_count == 0:
            return Schedule(rows, ())
        entries = self.config.chunk_entries
        if self.case.method != "cg":
            entries = min(entries, EXACT_CHUNK // (self._block * self.case.factors))
        offsets = rows.offsets.numpy()
        borders = row_chunks(offsets, entries, ROW_COST)
        longest = np.maximum.reduceat(np.diff(offsets), borders[:-1]).tolist()
        chunks = zip(borders, borders[1:], longest, strict=False)
        # A very long row cannot be shared, so it starts first.
        return Schedule(rows, tuple(sorted(chunks, key=lambda chunk: -(chunk[2] // entries))))

    def stage(self, step: HalfStep) -> HalfStep:
        return step

    def solve_rows(self, schedule: Schedule, staged: HalfStep, unknowns: Unknowns) -> None:
        start, out = unknowns.start, unknowns.out
        for source, target in ((start.factors, out.factors), (start.biases, out.biases)):
            if source is not None and target is not None and source.data_ptr() != target.data_ptr():
                target.copy_(source)
        rows, base = self._arrays(schedule, staged), staged.base.numpy()
        solved = [
            view_of(part) for part in (unknowns.penalties, unknowns.bias_penalties, out.factors, out.biases)
        ]
        if self.case.method != "cg":
            _run(schedule, partial(exact.solve_rows, rows, base, *solved, self.case.factors, self._block))
            return
        chunks = np.array(schedule.chunks, np.int64).reshape(-1, 3)
        longest = int(chunks[:, 2].max(initial=0))
        settings = (
            np.float32(staged.tolerance),
            np.float32(staged.relaxation),
            self.config.prefetch_entries,
            chunks,
        )
        kernel = partial(
            conjugate.solve_rows(self.stride), rows, base, staged.spread.numpy(), *solved, *settings
        )
        run_claimed(
            lambda claims: kernel(conjugate.scratch(self.stride, longest), claims),
            len(chunks),
            CG_WORK * self.config.chunk_entries * self.stride,
        )

    def accumulate_grams(self, schedule: Schedule, staged: HalfStep, grams: Tensor, right: Tensor) -> None:
        load_scipy_blas()
        arguments = self._arrays(schedule, staged), grams.numpy(), right.numpy(), self.case.factors
        _run(schedule, partial(exact.accumulate_grams, *arguments))

    def _arrays(self, schedule: Schedule, step: HalfStep) -> exact.RowArrays:
        rows = schedule.rows
        entries = rows.offsets.numpy(), rows.columns.numpy(), view_of(rows.values)
        fixed = step.fixed.factors.numpy(), view_of(step.fixed.biases)
        return exact.RowArrays(*entries, *fixed, self.case.implicit, float(step.confidence))


def _run(schedule: Schedule, work: Callable[[int, int], None]) -> None:
    run_chunks(lambda chunk: work(*schedule.chunks[chunk][:2]), len(schedule.chunks))
