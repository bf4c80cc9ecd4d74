"""Tensors as the CPU's kernels take them."""

from __future__ import annotations

import numpy as np
from torch import Tensor


def view_of(tensor: Tensor | None) -> np.ndarray:
    """A view without a copy. None becomes an empty array, so that one compiled kernel serves both cases."""
    return np.empty(0, np.float32) if tensor is None else tensor.numpy()
