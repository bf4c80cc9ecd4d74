"""Launching, the bounds check and the interpreter's repairs."""

import pytest
import torch
import triton
import triton.language as tl
from triton.runtime.errors import InterpreterError

from tritonmf.kernels.backend import TritonBackend
from tritonmf.kernels.launching import launch


@triton.jit
def sum_first(values, count, total):
    partial = tl.zeros([4], tl.float32)
    for first in range(0, tl.load(count), 4):
        partial += tl.load(values + first + tl.arange(0, 4))
    tl.store(total, tl.sum(partial))


def summed(backend, count):
    values, total = torch.arange(8.0, device=backend.device), backend.zeros(1, 1)
    launch(sum_first, (1,), values, torch.tensor([count], device=backend.device), total, maxnreg=0)
    return total.item()


def test_a_loop_takes_a_bound_from_memory_and_the_launch_is_recorded(backend, launches):
    assert summed(backend, 8) == 28
    assert [(call.name, call.grid) for call in launches] == [("sum_first", (1,))]


def test_an_empty_grid_starts_nothing_and_one_too_large_is_refused(launches):
    launch(sum_first, (3, 0))
    with pytest.raises(ValueError, match="sum_first needs the grid"):
        launch(sum_first, (1, 65536))
    assert not launches


@pytest.mark.skipif(not triton.knobs.runtime.interpret, reason="needs TRITON_INTERPRET=1")
def test_a_load_out_of_bounds_fails_the_test():
    with pytest.raises(InterpreterError, match="out of bounds"):
        summed(TritonBackend("interpreter"), 9)
