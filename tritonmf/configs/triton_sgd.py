"""The configuration of the Triton SGD kernels. Defaults rest on the compiler's figures, not on timings."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Self

from tritonmf.configs.base import KernelConfig, Space
from tritonmf.configs.case import Case, Hardware

_WARPS = (1, 2, 4, 8, 16)
_THREAD_ELEMENTS = (4, 8, 16, 32)


@dataclass(frozen=True)
class Config(KernelConfig):
    warps: int = 1
    thread_elements: int = 8  # of a side's vectors, which decides how many samples a program takes

    # Hogwild.
    processor_warps: int = 24  # the most that run on each multiprocessor; the data may allow fewer
    run_samples: int = 128
    band_rows: int = 1 << 15  # a tile's users, and its items
    atomic: bool = True  # add each change in place; plain stores lose one of two that collide

    # Wavefront.
    workers: int = 1024  # the grid's side, and so the launches of an epoch

    def lanes(self, case: Case) -> int:
        """The samples that a program takes at a time."""
        return max(32 * self.warps * self.thread_elements // case.padded_factors, 1)

    @classmethod
    def settle(cls, case: Case, hardware: Hardware, preset: str | None = None) -> Case:
        return replace(
            case,
            method="hogwild" if case.method == "auto" else case.method,
            precision="float32" if case.precision == "auto" else case.precision,
        )

    @classmethod
    def heuristic(cls, case: Case, hardware: Hardware) -> Self:
        width, profile, half = case.padded_factors, case.profile, case.precision == "float16"
        # A tile's vectors take half of the L2 cache.
        band_rows = hardware.cache_bytes // (4 * width * (2 if half else 4))
        # A wave lasts as long as its fullest block, so workers stop paying when blocks are nearly empty, or
        # when the longest row is a block row by itself.
        longest = max(profile.longest_user, profile.longest_item, 1)
        useful = min(math.isqrt(profile.entries // 8), 2 * profile.entries // longest)
        # Two 16-byte loads a side take about 80 registers in float32 and 112 in float16, which sets how many
        # warps a processor holds. A wavefront has few workers, and spreads them over more processors.
        elements = (16 if half else 8) // (1 if case.method == "hogwild" else 2)
        return cls(
            warps=min(max(width // (32 * elements), 1), _WARPS[-1]),
            thread_elements=elements,
            processor_warps=16 if half else 24,
            band_rows=1 << max(band_rows.bit_length() - 1, 8),
            workers=1 << min(max(useful.bit_length() - 1, 0), 10),
        )

    @classmethod
    def space(cls, case: Case, hardware: Hardware) -> Space:
        from tritonmf.layout.reorder import STRATEGIES

        space = {
            "reorder": tuple(STRATEGIES),
            "warps": [warps for warps in _WARPS if 1024 * warps >= case.padded_factors],
            "thread_elements": _THREAD_ELEMENTS,
        }
        if case.method == "wavefront":
            return space | {"workers": [1 << power for power in range(12)]}
        return space | {
            "processor_warps": (8, 16, 24, 32, 48, 64),
            "run_samples": (32, 64, 128, 256, 512),
            "band_rows": [1 << power for power in range(8, 23)],
            "atomic": (False, True),
        }

    def check(self, case: Case, hardware: Hardware) -> None:
        super().check(case, hardware)
        self.require("warps", _WARPS)
        self.require("thread_elements", _THREAD_ELEMENTS)
        self.require("processor_warps", range(1, 65))
        self.require("run_samples", range(1, (1 << 16) + 1))
        self.require("band_rows", range(1, (1 << 30) + 1))
        self.require("workers", range(1, 4097))
