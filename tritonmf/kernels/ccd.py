"""Launching the Triton CCD++ kernels."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor
from triton import cdiv

from tritonmf.configs.case import Case, Hardware
from tritonmf.configs.triton_ccd import Config
from tritonmf.kernels import ccd_kernels
from tritonmf.kernels.launching import launch
from tritonmf.layout.bins import Bins, bin_rows
from tritonmf.layout.rows import CompressedRows
from tritonmf.protocols.backend import Side
from tritonmf.protocols.ccd import Term, Visit

# Rows of factors are whole 16-byte loads.
ROW_MULTIPLE = 4

# `subtract_scores` gathers this many numbers at a time in its one warp, and at most this many from a vector.
SCORE_TILE, SCORE_CHUNK = 1024, 128


@dataclass(frozen=True)
class Schedule:
    bins: Bins
    columns: Tensor
    residuals: Tensor
    partials: Tensor  # scratch, float32 [slabs, 2]


class Kernels:
    def __init__(self, case: Case, config: Config, hardware: Hardware) -> None:
        self.case, self.config = case, config
        self.stride = cdiv(case.factors, ROW_MULTIPLE) * ROW_MULTIPLE
        self._tile = 32 * config.warps * config.thread_entries

    def schedule(self, rows: CompressedRows) -> Schedule:
        bins = bin_rows(
            rows,
            self.config.short_entries,
            self.config.medium_entries,
            self.config.slab_entries,
            self.config.by_column,
        )
        residuals = torch.empty_like(rows.columns, dtype=torch.float32)
        return Schedule(bins, rows.columns, residuals, residuals.new_empty(bins.ends[0], 2))

    def subtract_scores(self, schedule: Schedule, solved: Side, fixed: Side) -> None:
        chunk = min(self.case.padded_factors, SCORE_CHUNK)
        launch(
            ccd_kernels.subtract_scores,
            (len(schedule.bins.spans),),
            schedule.bins.spans,
            (schedule.columns, schedule.residuals),
            *(
                (side.factors, side.factors if side.biases is None else side.biases)
                for side in (solved, fixed)
            ),
            STRIDE=self.stride,
            BIASES=self.case.biases,
            LANES=SCORE_TILE // chunk,
            CHUNK=chunk,
            num_warps=1,
            num_stages=1,
        )

    def sum_term(
        self, schedule: Schedule, solved: Term, fixed: Term, visit: Visit, sums: Tensor, active: Tensor
    ) -> None:
        bins = schedule.bins
        _, long_end, medium_end, short_end = bins.ends
        medium = cdiv(medium_end - long_end, self._tile // ccd_kernels.MEDIUM_LANES.value)
        short = cdiv(short_end - medium_end, self._tile // ccd_kernels.SHORT_LANES.value)
        outputs = schedule.partials, sums, active
        launch(
            ccd_kernels.sum_term,
            (long_end + medium + short,),
            bins.spans,
            *bins.ends,
            (schedule.columns, schedule.residuals),
            (solved.handover.view(torch.int64), fixed.handover.view(torch.int64), fixed.current),
            *outputs,
            TILE=self._tile,
            VISIT=visit.value,
            AHEAD=self.config.ahead,
            num_warps=self.config.warps,
            maxnreg=self.config.register_cap,
            num_stages=1,
        )
        launch(ccd_kernels.add_slabs, (len(bins.groups),), bins.groups, *outputs, LANES=32, num_warps=1)

    def solve_term(
        self, sums: Tensor, penalties: Tensor, least: float, current: Tensor, gains: Tensor, active: Tensor
    ) -> None:
        arguments = sums, penalties, least, current, gains, active, len(current)
        launch(ccd_kernels.solve_term, (len(gains),), *arguments, num_warps=4)
