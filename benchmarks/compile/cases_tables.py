"""The change of basis. ALS's own cases make the 16-bit copies."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

import torch

from tritonmf.configs.case import Hardware
from tritonmf.kernels import tables


def cases(hardware: Hardware) -> Iterator[tuple[str, Callable[[], object]]]:
    for stride in (8, 64, 104, 128):
        if tables.transforms(stride, hardware):
            yield f"transform/{stride}", partial(tables.transform, *torch.zeros(2, stride, stride))
