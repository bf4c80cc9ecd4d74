"""The configuration of the CPU's SGD kernels."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Self

from tritonmf.configs.base import KernelConfig, Space
from tritonmf.configs.case import Case, Hardware

# A block with fewer multiply-adds than this does not pay for waking a thread.
SMALLEST_BLOCK = 1 << 20


@dataclass(frozen=True)
class Config(KernelConfig):
    workers: int = 1  # the wavefront's block rows; threads take a wave's blocks in turn
    laps: int = 1
    band_rows: int = 1024  # a tile's users, and its items
    prefetch_samples: int = 16  # how far ahead a step asks for vectors; 0 for never

    @classmethod
    def settle(cls, case: Case, hardware: Hardware, preset: str | None = None) -> Case:
        if case.precision == "float16":
            raise ValueError('precision="float16" needs a GPU: the CPU kernels read float32')
        return replace(
            case, precision="float32", method="wavefront" if case.method == "auto" else case.method
        )

    @classmethod
    def heuristic(cls, case: Case, hardware: Hardware) -> Self:
        work = case.profile.entries * max(case.factors, 32)
        paying = [count for count in _worker_counts(hardware)[:-2] if count**2 * SMALLEST_BLOCK <= work]
        # A tile's vectors fill 512 KiB, the smallest L2 cache of today's processors.
        return cls(workers=max(paying, default=1), band_rows=max((1 << 16) // case.padded_factors, 64))

    @classmethod
    def space(cls, case: Case, hardware: Hardware) -> Space:
        from tritonmf.layout.reorder import STRATEGIES

        space = {
            "reorder": tuple(STRATEGIES),
            "band_rows": [1 << power for power in range(6, 15)],
            "prefetch_samples": (0, 4, 8, 16, 32),
        }
        return space | {"workers": _worker_counts(hardware)} if case.method == "wavefront" else space

    def check(self, case: Case, hardware: Hardware) -> None:
        super().check(case, hardware)
        self.require("workers", range(1, 4097))
        self.require("band_rows", range(1, (1 << 30) + 1))
        self.require("prefetch_samples", range(257))


def _worker_counts(hardware: Hardware) -> list[int]:
    """Powers of two below the number of threads, then 1, 2, 4 and 8 times that number."""
    threads = min(hardware.processors, 512)
    return [1 << power for power in range((threads - 1).bit_length())] + [
        threads << power for power in range(4)
    ]
