"""Launching the Triton SGD kernels."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor
from triton import cdiv

from tritonmf.configs.case import Case, Hardware
from tritonmf.configs.triton_sgd import Config
from tritonmf.kernels.launching import launch
from tritonmf.kernels.sgd_concurrency import Crowd
from tritonmf.kernels.sgd_kernels import Form, hogwild_epoch, wavefront_wave
from tritonmf.layout.rows import CompressedRows
from tritonmf.layout.samples import Grid, Samples, arrange, hogwild, wavefront
from tritonmf.protocols.sgd import Epoch, Learner

# Rows are whole 16-byte loads in either precision.
ROW_MULTIPLE = 8

SideTables = tuple[Tensor, Tensor, Tensor]


class Kernels:
    def __init__(self, case: Case, config: Config, hardware: Hardware) -> None:
        self.case, self.config = case, config
        self.stride = cdiv(case.factors, ROW_MULTIPLE) * ROW_MULTIPLE
        atomic = config.atomic and case.method == "hogwild"
        self._form = Form(
            config.lanes(case), self.stride, case.padded_factors, case.biases, case.nonnegative, atomic
        )
        self._most_programs = hardware.processors * max(config.processor_warps // config.warps, 1)
        self._options: dict[str, Any] = {
            "num_warps": config.warps,
            # Left alone, the assembler squeezes 16 warps into 64 registers each, and spills to do so.
            "maxnreg": 128 if config.warps == 16 else 0,
            "num_stages": 1,  # a vector fetched a step early would miss that step's change
        }

    def arrange(self, rows: CompressedRows, seed: int) -> Crowd | Samples:
        if self.case.method == "wavefront":
            # A streamed block may be far smaller than the data, and each cell of the grid takes memory.
            workers = min(self.config.workers, math.isqrt(rows.entry_count) + 1)
            return arrange(rows, Grid(workers), seed)
        return Crowd.of(rows, Grid.fitting(rows, 1, self.config.band_rows), seed)

    def run_epoch(self, samples: Crowd | Samples, users: Learner, items: Learner, epoch: Epoch) -> None:
        sides = self._tables(users), self._tables(items)
        if isinstance(samples, Crowd):
            self._hogwild(samples.samples, samples.most_in_flight(users, items), sides, epoch)
        else:
            self._wavefront(samples, sides, epoch)
        for learner, (factors, _, _) in zip((users, items), sides, strict=True):
            if self.case.nonnegative:
                factors.clamp_(min=0)  # two changes that each stop at zero can pass it together
            learner.factors.copy_(factors)

    def _tables(self, learner: Learner) -> SideTables:
        """16-bit rows last for an epoch. Float32 holds them exactly in between."""
        factors = learner.factors.to(getattr(torch, self.case.precision))
        return factors, learner.rates if learner.biases is None else learner.biases, learner.rates

    def _hogwild(self, samples: Samples, in_flight: int, sides: tuple[SideTables, ...], epoch: Epoch) -> None:
        runs = hogwild(samples, self.config.run_samples, epoch.seed, epoch.number)
        lanes = min(self._form.lanes, in_flight)
        programs = min(in_flight // lanes, self._most_programs, len(runs))
        arguments = samples.records, runs, len(runs), lanes, *sides, epoch.gain_limit
        launch(hogwild_epoch, (programs,), *arguments, self._form, **self._options)

    def _wavefront(self, samples: Samples, sides: tuple[SideTables, ...], epoch: Epoch) -> None:
        workers = samples.grid.workers
        for blocks in wavefront(samples, epoch.seed, epoch.number):
            arguments = samples.records, blocks, workers, *sides, epoch.gain_limit
            launch(
                wavefront_wave, (cdiv(workers, self._form.lanes),), *arguments, self._form, **self._options
            )
