"""The CPU's training backend. Its tensors are viewed as NumPy arrays, without a copy."""

from __future__ import annotations

import platform
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from llvmlite.binding import get_host_cpu_name
from numba.core import event
from torch import Tensor

from tritonmf.configs.case import Hardware
from tritonmf.cpu import dense, grouping
from tritonmf.cpu.simd import aligned_zeros
from tritonmf.cpu.threads import one_thread_each, run_chunks, thread_count
from tritonmf.cpu.views import view_of
from tritonmf.layout.rows import CompressedRows
from tritonmf.protocols.backend import Backend


@cache
def _hardware() -> Hardware:
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*:\s*(.+)", info.read_text()) if info.exists() else None
    name, architecture = named[1] if named else platform.machine(), get_host_cpu_name()
    return Hardware("cpu", f"{name} ({architecture})", thread_count(), architecture)


class _CompileClock(event.TimingListener):
    """Adds the time for which any thread holds or awaits Numba's compiler to a backend's count."""

    def __init__(self, backend: Backend) -> None:
        super().__init__()
        self.backend = backend

    def on_end(self, happening: event.Event) -> None:
        before = self.duration if self.done else 0.0
        super().on_end(happening)
        self.backend.compile_seconds += (self.duration if self.done else 0.0) - before


class CpuBackend(Backend):
    package = "tritonmf.cpu"

    def __init__(self) -> None:
        self.device = torch.device("cpu")
        self.hardware = _hardware()

    @contextmanager
    def session(self) -> Iterator[None]:
        with one_thread_each(), event.install_listener("numba:compiler_lock", _CompileClock(self)):
            yield

    def zeros(self, rows: int, stride: int) -> Tensor:
        return torch.from_numpy(aligned_zeros(rows, stride))

    def compress(
        self, rows: Tensor, columns: Tensor, values: Tensor | None, shape: tuple[int, int]
    ) -> CompressedRows:
        parts = grouping.compress(rows.numpy(), shape[0], view_of(values), columns=columns.numpy())
        return _as_rows(parts, values is not None, shape[1])

    def transpose(self, rows: CompressedRows) -> CompressedRows:
        columns, offsets = rows.columns.numpy(), rows.offsets.numpy()
        parts = grouping.compress(columns, rows.column_count, view_of(rows.values), source_offsets=offsets)
        return _as_rows(parts, rows.values is not None, rows.row_count)

    def sum_columns(self, rows: CompressedRows, vector: Tensor) -> Tensor:
        out = np.empty(rows.row_count)
        arrays = rows.offsets.numpy(), rows.columns.numpy(), vector.numpy(), out
        borders = grouping.row_chunks(arrays[0], 1 << 18)
        run_chunks(lambda chunk: grouping.sum_columns(*arrays, *borders[chunk : chunk + 2]), len(borders) - 1)
        return torch.from_numpy(out)

    def gram(self, table: Tensor, weights: Tensor | None = None) -> Tensor:
        return torch.from_numpy(dense.gram(table.numpy(), view_of(weights)))

    def transform(self, table: Tensor, matrix: Tensor) -> None:
        dense.transform(table.numpy(), matrix.numpy())


def _as_rows(parts: tuple[Any, ...], valued: bool, column_count: int) -> CompressedRows:
    offsets, columns, values = map(torch.from_numpy, parts)
    return CompressedRows(offsets, columns, values if valued else None, column_count)
