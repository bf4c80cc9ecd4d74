"""Facts about a task's standardised ratings, on which every process agrees."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor

from tritonmf.solvers.base import Task


def over_values(task: Task, reduce: Callable[[Tensor], Tensor]) -> float:
    """A reduction of each process's values, summed over the processes."""
    values = task.matrix.by_user.values
    assert values is not None
    local = reduce(values) if len(values) else values.new_zeros(())
    return float(task.placement.total(local.to(task.backend.device, torch.float64)))


def carried_mean(task: Task) -> float:
    """The mean that x·y has to carry: none where there are biases."""
    return 0.0 if task.case.biases else over_values(task, Tensor.sum) / task.case.profile.entries
