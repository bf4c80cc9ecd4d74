"""A backend whose row solvers write to NaN-filled outputs, and whose CG is made to converge."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import torch

from tritonmf.autotune.records import Rejected
from tritonmf.configs.base import KernelConfig
from tritonmf.configs.case import Case
from tritonmf.protocols.als import HalfStep, Unknowns
from tritonmf.protocols.backend import Backend, Side


class _Watcher:
    def __init__(self, watched: Any, backend: Backend, tolerance: float) -> None:
        self._watched, self._backend, self._tolerance = watched, backend, tolerance

    def __getattr__(self, name: str) -> Any:
        return getattr(self._watched, name)


class _WatchedRows(_Watcher):
    def stage(self, step: HalfStep) -> Any:
        return self._watched.stage(replace(step, tolerance=min(step.tolerance, self._tolerance)))

    def solve_rows(self, schedule: Any, staged: Any, unknowns: Unknowns) -> None:
        factors, biases = unknowns.out.factors, unknowns.out.biases
        blank = self._backend.zeros(*factors.shape).fill_(math.nan)
        out = Side(blank, None if biases is None else torch.full_like(biases, math.nan))
        self._watched.solve_rows(schedule, staged, replace(unknowns, out=out))
        written = out.factors.isfinite().all(dim=1)
        factors.copy_(out.factors)
        if biases is not None and out.biases is not None:
            written &= out.biases.isfinite()
            biases.copy_(out.biases)
        if missing := len(written) - int(written.sum()):
            raise Rejected("wrong", f"{missing:,} rows were left unwritten or are not finite")


class _WatchedBackend(_Watcher):
    def kernels(self, case: Case, config: KernelConfig) -> Any:
        kernels = self._backend.kernels(case, config)
        solves_rows = hasattr(kernels, "solve_rows")
        return _WatchedRows(kernels, self._backend, self._tolerance) if solves_rows else kernels


def watched(backend: Backend, tolerance: float) -> Any:
    """It stands in for the backend. Kernels that update in place have no output to fill, and run as ever."""
    return _WatchedBackend(backend, backend, tolerance)
