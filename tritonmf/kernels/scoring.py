"""Scoring on the Triton kernels. Tables stay on the device; queries and keys cross for each call."""

from __future__ import annotations

import threading
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import torch
from torch import Tensor
from triton import cdiv

from tritonmf.data.columns import chunks
from tritonmf.kernels import scoring_kernels
from tritonmf.kernels.backend import TritonBackend
from tritonmf.kernels.launching import launch
from tritonmf.layout.catalog import blocks_by_norm, rounding_slack
from tritonmf.layout.crossing import as_array, as_tensor
from tritonmf.protocols.scoring import Exclusions

# Tiles of 32 queries spill on gfx942, and leave room for only one program on an sm_90 processor.
QUERIES, ITEMS, DEPTH, PAIRS = 16, 64, 32, 64
# tf32 cuts each operand to 10 bits, so a product is off by up to 2⁻⁹. This is twice that.
TF32_SLACK = 2.0**-8
# The keys that a query keeps in registers. A larger k takes several launches.
FEW_SLOTS, MOST_SLOTS = 16, 64
# Few queries divide the items among programs until each processor has this many.
PROGRAMS_PER_PROCESSOR = 2
# Each program fills its lists afresh, which only pays over several tiles.
LEAST_TILES = 4

# The interpreter keeps a launch's state in Triton's modules.
_INTERPRETING = threading.Lock()


class TritonScoring:
    """`device` is "cuda:N" or "interpreter"."""

    def __init__(self, device: str) -> None:
        self.backend = TritonBackend(device)

    def current(self) -> AbstractContextManager[Any]:
        """The context for launches. Unlike a training session it changes nothing that threads share."""
        return _INTERPRETING if self.backend.interpreted else torch.cuda.device(self.backend.device)

    def upload(self, array: np.ndarray, dtype: type | None = None) -> Tensor:
        return as_tensor(np.ascontiguousarray(array, dtype), self.backend.device)

    def place(self, vectors: np.ndarray) -> Tensor:
        return torch.nn.functional.pad(self.upload(vectors), (0, -vectors.shape[1] % DEPTH))

    def pairs(self, left: Tensor, right: Tensor, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        scores = np.empty(len(rows), np.float32)
        with self.current():
            for part in chunks(len(rows)):
                count = part.stop - part.start
                places = (self.upload(side[part], np.int32) for side in (rows, columns))
                arguments = left, right, *places, (out := left.new_empty(count)), count, left.shape[1]
                launch(scoring_kernels.pairs, (cdiv(count, PAIRS),), *arguments, PAIRS=PAIRS, DEPTH=DEPTH)
                scores[part] = as_array(out)
        return scores

    def catalog(self, vectors: np.ndarray, biases: np.ndarray, members: np.ndarray) -> TritonCatalog:
        return TritonCatalog(self, vectors, biases, members)


class TritonCatalog:
    def __init__(
        self, scoring: TritonScoring, vectors: np.ndarray, biases: np.ndarray, members: np.ndarray
    ) -> None:
        self.scoring, upload = scoring, scoring.upload
        blocks, padding = blocks_by_norm(vectors, biases, members, ITEMS), (0, -len(members) % ITEMS)
        rows = np.pad(blocks.items, padding, mode="edge")
        self.table, self.biases = scoring.place(vectors[rows]), upload(biases[rows])
        self.items = upload(np.pad(blocks.items, padding, constant_values=-1))
        self.bounds = upload(blocks.norms), upload(np.maximum.accumulate(blocks.biases[::-1])[::-1].copy())
        self.slack = TF32_SLACK + rounding_slack(vectors.shape[1])

    def top_k(self, queries: np.ndarray, k: int, excluded: Exclusions) -> np.ndarray:
        scoring, upload = self.scoring, self.scoring.upload
        with scoring.current():
            items = self.items
            if len(excluded.everywhere):
                items = items.masked_fill(torch.isin(items, upload(excluded.everywhere)), -1)
            vectors = scoring.place(queries)
            norms = torch.linalg.vector_norm(vectors, dim=1, dtype=torch.float64).float()
            # An empty tensor has no address.
            lists = (
                upload(excluded.offsets),
                upload(excluded.items if len(excluded.items) else np.zeros(1, np.int32)),
            )
            ceilings = torch.full_like(norms, 2**63 - 1, dtype=torch.int64)
            found = []
            for first in range(0, k, MOST_SLOTS):
                found.append(
                    self._next_best(vectors, norms, ceilings, lists, items, min(MOST_SLOTS, k - first))
                )
                ceilings = found[-1][:, -1].contiguous()
            return as_array(torch.cat(found, dim=1))

    def _next_best(
        self,
        vectors: Tensor,
        norms: Tensor,
        ceilings: Tensor,
        lists: tuple[Tensor, Tensor],
        items: Tensor,
        k: int,
    ) -> Tensor:
        """Each query's k best keys below its ceiling, best first."""
        hardware = self.scoring.backend.hardware
        (count, width), tiles = vectors.shape, len(self.items) // ITEMS
        groups, programs = cdiv(count, QUERIES), PROGRAMS_PER_PROCESSOR * hardware.processors
        splits = max(1, min(programs // groups, tiles // LEAST_TILES))
        keys = ceilings.new_empty(count, splits * k)
        launch(
            scoring_kernels.top_k,
            (groups, splits),
            *(vectors, norms, ceilings, *lists, self.table, self.biases, items, *self.bounds, keys),
            *(self.slack, count, width, tiles, k),
            QUERIES=QUERIES,
            ITEMS=ITEMS,
            DEPTH=DEPTH,
            SLOTS=FEW_SLOTS if k <= FEW_SLOTS else MOST_SLOTS,
            PRECISION="ieee" if hardware.architecture.startswith("gfx") else "tf32",
            num_warps=4,
            num_stages=2,
            maxnreg=168 if k <= FEW_SLOTS else 255,  # Left to itself, the assembler spills a few.
        )
        return keys.topk(k).values
