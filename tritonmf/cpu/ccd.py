"""The CPU's CCD++ kernels, for the operations of `protocols/ccd.py`: rows in chunks, on the thread pool."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from tritonmf.configs.case import Case, Hardware
from tritonmf.configs.cpu_ccd import Config
from tritonmf.cpu.grouping import row_chunks
from tritonmf.cpu.jit import kernel
from tritonmf.cpu.simd import LANES, at, fma, load, padded, prefetch, put, splat, total
from tritonmf.cpu.threads import run_chunks
from tritonmf.cpu.views import view_of
from tritonmf.layout.rows import CompressedRows
from tritonmf.protocols.backend import Side
from tritonmf.protocols.ccd import ENTERING, GAIN_ROWS, LEAVING, NEGLIGIBLE, Term, Visit

ZERO = np.float32(0)

# A row costs about as much as this many entries, whatever its length.
ROW_COST = 16

# Float32 sums run over this many entries, and are then added in float64.
SLAB = 4096

# `subtract_scores` asks for vectors this many entries ahead.
AHEAD = 8

# The most multiply-adds in a chunk of `subtract_scores`, so that Ctrl-C is seen within a second.
LARGEST_CHUNK = 1 << 29


@kernel
def _subtract_scores(
    offsets: np.ndarray,
    columns: np.ndarray,
    residuals: np.ndarray,
    factors: np.ndarray,
    biases: np.ndarray,
    table: np.ndarray,
    column_biases: np.ndarray,
    first: int,
    last: int,
) -> None:
    stride = factors.shape[1]
    for row in range(first, last):
        for entry in range(at(offsets, row), at(offsets, row + 1)):
            column = at(columns, entry)
            later = at(columns, min(entry + AHEAD, len(columns) - 1))
            products = splat(ZERO)
            for k in range(0, stride, LANES):
                prefetch(table, later * stride + k)
                products = fma(load(factors, row * stride + k), load(table, column * stride + k), products)
            bias = at(biases, row) + at(column_biases, column) if len(biases) else ZERO
            put(residuals, entry, at(residuals, entry) - bias - total(products))


@kernel
def _sum_term(
    offsets: np.ndarray,
    columns: np.ndarray,
    residuals: np.ndarray,
    handover: np.ndarray,
    fixed_handover: np.ndarray,
    fixed: np.ndarray,
    hands_over: bool,
    sums: np.ndarray,
    first: int,
    last: int,
) -> None:
    for row in range(first, last):
        leaving, entering = at(handover, 2 * row + LEAVING), at(handover, 2 * row + ENTERING)
        begin, end = at(offsets, row), at(offsets, row + 1)
        all_products = all_squares = 0.0
        while begin < end:
            stop = min(begin + SLAB, end)
            products = squares = ZERO
            if hands_over:
                for entry in range(begin, stop):
                    column = at(columns, entry)
                    change = entering * at(fixed_handover, 2 * column + ENTERING)
                    change -= leaving * at(fixed_handover, 2 * column + LEAVING)
                    residual, v = at(residuals, entry) + change, at(fixed, column)
                    put(residuals, entry, residual)
                    products += residual * v
                    squares += v * v
            else:
                for entry in range(begin, stop):
                    v = at(fixed, at(columns, entry))
                    products += at(residuals, entry) * v
                    squares += v * v
            all_products += float(products)
            all_squares += float(squares)
            begin = stop
        put(sums, 2 * row, all_products)
        put(sums, 2 * row + 1, all_squares)


@kernel
def _solve_term(
    sums: np.ndarray, penalties: np.ndarray, least: np.float32, current: np.ndarray, gains: np.ndarray
) -> None:
    for group in range(len(gains)):
        gain = ZERO
        for row in range(group * GAIN_ROWS, min((group + 1) * GAIN_ROWS, len(current))):
            curvature = at(sums, 2 * row + 1) + at(penalties, row)
            best = at(sums, 2 * row) / curvature
            best = least if best < least else best
            best = ZERO if abs(best) < np.float32(NEGLIGIBLE) else best
            change = best - at(current, row)
            gain += curvature * change * change
            put(current, row, best)
        put(gains, group, gain)


@dataclass(frozen=True)
class Schedule:
    offsets: Tensor
    columns: Tensor
    residuals: Tensor
    chunks: tuple[tuple[int, int], ...]  # first row, last row

    def arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self.offsets.numpy(), self.columns.numpy(), self.residuals.numpy()


class Kernels:
    def __init__(self, case: Case, config: Config, hardware: Hardware) -> None:
        self.stride = padded(case.factors)
        self._chunk_entries = min(config.chunk_entries, LARGEST_CHUNK // self.stride)

    def schedule(self, rows: CompressedRows) -> Schedule:
        borders = row_chunks(rows.offsets.numpy(), self._chunk_entries, ROW_COST)
        residuals = torch.empty(rows.entry_count, dtype=torch.float32)
        return Schedule(rows.offsets, rows.columns, residuals, tuple(pairwise(borders)))

    def subtract_scores(self, schedule: Schedule, solved: Side, fixed: Side) -> None:
        entries, chunks = schedule.arrays(), schedule.chunks
        sides = [view_of(part) for side in (solved, fixed) for part in (side.factors, side.biases)]
        run_chunks(lambda chunk: _subtract_scores(*entries, *sides, *chunks[chunk]), len(chunks))

    def sum_term(
        self, schedule: Schedule, solved: Term, fixed: Term, visit: Visit, sums: Tensor, active: Tensor
    ) -> None:
        if not active:
            return
        terms, chunks = (
            (solved.handover.numpy(), fixed.handover.numpy(), fixed.current.numpy()),
            schedule.chunks,
        )
        arguments = *schedule.arrays(), *terms, visit is not Visit.AGAIN, sums.numpy()
        run_chunks(lambda chunk: _sum_term(*arguments, *chunks[chunk]), len(chunks))

    def solve_term(
        self, sums: Tensor, penalties: Tensor, least: float, current: Tensor, gains: Tensor, active: Tensor
    ) -> None:
        if active:
            _solve_term(sums.numpy(), penalties.numpy(), np.float32(least), current.numpy(), gains.numpy())
