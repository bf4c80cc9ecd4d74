"""The configuration of the Triton CCD++ kernels."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Self

from tritonmf.configs.base import KernelConfig, Space
from tritonmf.configs.case import Case, Hardware
from tritonmf.configs.cpu_ccd import settle_ccd

_WARPS = (1, 2, 4, 8)
_THREAD_ENTRIES = (1, 2, 4, 8)
_REGISTER_CAPS = (0, 64, 80, 96)


@dataclass(frozen=True)
class Config(KernelConfig):
    """A row goes to the first bin that takes its length; a longer one is cut into slabs."""

    short_entries: int = 16  # a program takes 8 entries at a time from each of many such rows
    medium_entries: int = 128  # 32 at a time from each of a few
    slab_entries: int = 2048  # one row, or one slab, to a program
    warps: int = 1
    thread_entries: int = 4
    register_cap: int = 0  # 0 is none
    packed: bool = True  # gather a column's three values as one record of 16 bytes, not from two tables
    # Programs take rows in turn. With one for each row, even a round that is skipped has to start them all.
    processor_programs: int = 128

    @classmethod
    def settle(cls, case: Case, hardware: Hardware, preset: str | None = None) -> Case:
        return settle_ccd(case)

    @classmethod
    def heuristic(cls, case: Case, hardware: Hardware) -> Self:
        # A pass is short, so a slab must end well within it: each of a processor's 32 programs gets eight.
        share = case.profile.entries // (256 * hardware.processors)
        return cls(slab_entries=1 << min(max(share.bit_length() - 1, 9), 12))

    @classmethod
    def space(cls, case: Case, hardware: Hardware) -> Space:
        from tritonmf.layout.reorder import STRATEGIES

        return {
            "reorder": tuple(STRATEGIES),
            "short_entries": (0, 8, 16, 32),
            "medium_entries": (32, 64, 128, 256, 512),
            "slab_entries": [1 << power for power in range(9, 15)],
            "warps": _WARPS,
            "thread_entries": _THREAD_ENTRIES,
            "register_cap": _REGISTER_CAPS,
            "packed": (False, True),
            "processor_programs": (32, 64, 128, 256, 512),
        }

    def check(self, case: Case, hardware: Hardware) -> None:
        super().check(case, hardware)
        self.require("slab_entries", range(1, (1 << 20) + 1))
        self.require("medium_entries", range(self.slab_entries + 1))
        self.require("short_entries", range(self.medium_entries + 1))
        self.require("warps", _WARPS)
        self.require("thread_entries", _THREAD_ENTRIES)
        self.require("register_cap", _REGISTER_CAPS)
        self.require("processor_programs", range(1, (1 << 16) + 1))
