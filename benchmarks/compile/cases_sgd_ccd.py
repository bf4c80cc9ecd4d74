"""The SGD and CCD++ kernels, as one iteration of a fit launches them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

import tritonmf as tmf
from benchmarks.solving import Solving
from tritonmf.configs.case import Hardware
from tritonmf.kernels.backend import TritonBackend
from tritonmf.models.base import Model

# One user has this many entries, which is more than a slab.
ITEMS = 600


def cases(hardware: Hardware) -> Iterator[tuple[str, Callable[[], object]]]:
    sgd = partial(tmf.SGD, iterations=1, regularization=0.1)
    ccd = partial(tmf.CCD, iterations=1, regularization=0.1)
    models = {
        **{f"sgd/{rank}/hogwild": sgd(factors=rank) for rank in (8, 64, 100, 512, 4096)},
        **{f"sgd/{rank}/float16": sgd(factors=rank, precision="float16") for rank in (64, 128)},
        "sgd/32/nonnegative": sgd(factors=32, nonnegative=True, biases=False),
        **{f"sgd/{rank}/wavefront": sgd(factors=rank, schedule="wavefront") for rank in (64, 4096)},
        "sgd/128/wavefront/float16": sgd(factors=128, schedule="wavefront", precision="float16"),
        **{f"ccd/{rank}": ccd(factors=rank) for rank in (10, 64, 200)},
        "ccd/32/nonnegative": ccd(factors=32, nonnegative=True, biases=False),
    }
    for name, model in models.items():
        yield name, partial(_launch, model, hardware)


def _launch(model: Model, hardware: Hardware) -> None:
    backend = TritonBackend("interpreter")  # for its tensors on the CPU
    backend.hardware = hardware
    users = np.concatenate([np.zeros(ITEMS, np.int64), np.arange(1, ITEMS + 1)])
    items = np.tile(np.arange(ITEMS), 2)
    Solving.start(model, tmf.Interactions(users, items, items % 5), backend).finish()
