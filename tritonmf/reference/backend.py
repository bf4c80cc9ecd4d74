"""A backend of the reference operations, on which any solver runs unchanged."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext

import numpy as np
import torch
from torch import Tensor

from tritonmf.configs.case import Hardware
from tritonmf.protocols.backend import Backend


def as_float64(tensor: Tensor) -> np.ndarray:
    """A float64 copy on the host."""
    return tensor.cpu().numpy().astype(np.float64)


class ReferenceBackend(Backend):
    """Stands in for the backend of `hardware`, and so takes its configurations."""

    package = "tritonmf.reference"

    def __init__(self, hardware: Hardware) -> None:
        self.device = torch.device("cpu")
        self.hardware = hardware

    def session(self) -> AbstractContextManager[None]:
        return nullcontext()
