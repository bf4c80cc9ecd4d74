"""The configuration of the CPU's ALS kernels."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Self

from tritonmf.configs.base import KernelConfig, Space
from tritonmf.configs.case import Case, Hardware


@dataclass(frozen=True)
class Config(KernelConfig):
    chunk_entries: int = 1 << 15  # the work that a thread takes at a time
    prefetch_entries: int = 32  # how far ahead the gather asks for vectors; 0 for never

    @classmethod
    def settle(cls, case: Case, hardware: Hardware, preset: str | None = None) -> Case:
        if case.precision == "float16":
            raise ValueError('precision="float16" needs a GPU: the CPU kernels read float32')
        return replace(case, precision="float32", method="cg" if case.method == "auto" else case.method)

    @classmethod
    def heuristic(cls, case: Case, hardware: Hardware) -> Self:
        # Eight chunks a thread even out the load; under 4,096 entries the call costs more than it saves.
        share = case.profile.entries // (8 * hardware.processors)
        return cls(chunk_entries=1 << min(max(share.bit_length() - 1, 12), 16))

    @classmethod
    def space(cls, case: Case, hardware: Hardware) -> Space:
        from tritonmf.layout.reorder import STRATEGIES

        return {
            "reorder": tuple(STRATEGIES),
            "chunk_entries": [1 << power for power in range(10, 19)],
            "prefetch_entries": (0, 8, 16, 32, 64),
        }

    def check(self, case: Case, hardware: Hardware) -> None:
        super().check(case, hardware)
        self.require("chunk_entries", range(1, (1 << 24) + 1))
        self.require("prefetch_entries", range(257))
