"""The scoring kernels. Their width is a run-time argument, so one rank stands for all."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from tritonmf.configs.case import Hardware
from tritonmf.kernels.scoring import FEW_SLOTS, MOST_SLOTS, TritonScoring
from tritonmf.protocols.scoring import NO_ITEMS, Exclusions


def cases(hardware: Hardware) -> Iterator[tuple[str, Callable[[], object]]]:
    scoring = TritonScoring("interpreter")  # for its tensors on the CPU
    scoring.backend.hardware = hardware
    vectors, rows = np.ones((100, 64), np.float32), np.arange(100, dtype=np.int32)
    catalog = scoring.catalog(vectors, vectors[:, 0], rows)
    for k in (FEW_SLOTS, MOST_SLOTS):
        yield f"top_k/{k}", partial(catalog.top_k, vectors, k, Exclusions(np.zeros(101, np.int64), NO_ITEMS))
    yield "pairs", partial(scoring.pairs, scoring.place(vectors), scoring.place(vectors), rows, rows)
