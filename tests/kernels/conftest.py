"""Fixtures for the tests of Triton kernels."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

pytest.importorskip("triton")

from tritonmf.devices import resolve_device
from tritonmf.kernels import tables
from tritonmf.kernels.backend import TritonBackend
from tritonmf.kernels.launching import intercepted


@pytest.fixture
def backend(triton_device):
    """A Triton backend, inside its session."""
    backend = TritonBackend(resolve_device(triton_device))
    with backend.session():
        yield backend


@pytest.fixture
def launches():
    """Every launch of the test so far, but for those that make the 16-bit copy of a table."""
    launches = []

    def record(call, proceed):
        if call.kernel not in (tables.raise_peaks, tables.divide_columns):
            launches.append(call)
        proceed(call)

    with intercepted(record):
        yield launches


def _spans(values):
    """The first and the past-the-last address of each tensor among nested arguments."""
    for value in values:
        if isinstance(value, tuple):
            yield from _spans(value)
        elif isinstance(value, torch.Tensor) and value.numel():
            last = sum((size - 1) * stride for size, stride in zip(value.shape, value.stride(), strict=True))
            yield value.data_ptr(), value.data_ptr() + (last + 1) * value.element_size()


@pytest.fixture(autouse=True)
def checked_bounds(monkeypatch):
    """Fail where the interpreter would touch memory outside the launch's tensors, as it does in silence."""
    from triton.runtime.interpreter import InterpreterBuilder

    spans = []

    def note_tensors(call, proceed):
        spans[:] = [np.array([*_spans(call.named.values())], dtype=np.uint64).reshape(-1, 2)]
        try:
            proceed(call)
        finally:
            spans.clear()

    def guard(name, pointers_at, mask_at):
        original = getattr(InterpreterBuilder, name)

        def checked(builder, *arguments):
            assert spans, "start kernels with tritonmf.kernels.launching.launch"
            pointers = arguments[pointers_at].data
            mask = True if mask_at is None else arguments[mask_at].data.astype(bool)
            addresses = pointers[np.broadcast_to(mask, pointers.shape)]
            if addresses.size:
                inside = (spans[0][:, 0] <= addresses.min()) & (addresses.max() < spans[0][:, 1])
                assert inside.any(), f"{name} is out of bounds"
            return original(builder, *arguments)

        monkeypatch.setattr(InterpreterBuilder, name, checked)

    guard("create_masked_load", 0, 1)
    guard("create_masked_store", 0, 2)
    guard("create_atomic_rmw", 1, 3)
    guard("create_atomic_cas", 0, None)
    with intercepted(note_tensors):
        yield


@pytest.fixture(scope="session")
def without_interpreter():
    """A function that runs `python *arguments` in a process that can compile, and returns its output."""
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}

    def run(*arguments):
        done = subprocess.run(
            [sys.executable, *map(str, arguments)],
            cwd=Path(__file__).parents[2],
            env=environment,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run
