"""The configuration of the CPU's SGD kernels."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Self

from tritonmf.configs.base import KernelConfig, Space
from tritonmf.configs.case import Case, Hardware

# A block with fewer multiply-adds than this does not pay for waking a thread.
SMALLEST_BLOCK = 1 << 21

LAPS = (1, 2, 4, 8)


@dataclass(frozen=True)
class Config(KernelConfig):
    workers: int = 1  # the wavefront's block rows; threads take a wave's blocks in turn
    laps: int = 1  # more of them mix a row's samples better, and make the threads meet more often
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
        blocks = work // SMALLEST_BLOCK
        workers = max(count for count in _worker_counts(hardware)[:-2] if count**2 <= max(blocks, 1))
        laps = max(
            count for count in LAPS[:-1] if count == 1 or (workers > 1 and count * workers**2 <= blocks)
        )
        # A tile's vectors fill 512 KiB, the smallest L2 cache of today's processors.
        return cls(workers=workers, laps=laps, band_rows=max((1 << 16) // case.padded_factors, 64))

    @classmethod
    def space(cls, case: Case, hardware: Hardware) -> Space:
        from tritonmf.layout.reorder import STRATEGIES

        space = {
            "reorder": tuple(STRATEGIES),
            "band_rows": [1 << power for power in range(6, 15)],
            "prefetch_samples": (0, 4, 8, 16, 32),
        }
        if case.method == "wavefront":
            return space | {"workers": _worker_counts(hardware), "laps": LAPS}
        return space

    def check(self, case: Case, hardware: Hardware) -> None:
        super().check(case, hardware)
        self.require("workers", range(1, 4097))
        self.require("laps", range(1, 65))
        self.require("band_rows", range(1, (1 << 30) + 1))
        self.require("prefetch_samples", range(257))


def _worker_counts(hardware: Hardware) -> list[int]:
    """Powers of two below the number of threads, then 1, 2 and 4 times that number."""
    threads = min(hardware.processors, 512)
    return [1 << power for power in range((threads - 1).bit_length())] + [
        threads << power for power in range(3)
    ]
