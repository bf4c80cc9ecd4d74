"""The configuration of the CPU's CCD++ kernels."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Self

from tritonmf.configs.base import KernelConfig, Space
from tritonmf.configs.case import Case, Hardware


@dataclass(frozen=True)
class Config(KernelConfig):
    chunk_entries: int = 1 << 17  # the work that a thread takes at a time

    @classmethod
    def settle(cls, case: Case, hardware: Hardware, preset: str | None = None) -> Case:
        return settle_ccd(case)

    @classmethod
    def heuristic(cls, case: Case, hardware: Hardware) -> Self:
        # An entry takes under a nanosecond, so a chunk of under 2^17 does not pay for waking a thread.
        share = case.profile.entries // (4 * hardware.processors)
        return cls(chunk_entries=1 << min(max(share.bit_length() - 1, 17), 20))

    @classmethod
    def space(cls, case: Case, hardware: Hardware) -> Space:
        from tritonmf.layout.reorder import STRATEGIES

        return {"reorder": tuple(STRATEGIES), "chunk_entries": [1 << power for power in range(14, 23)]}

    def check(self, case: Case, hardware: Hardware) -> None:
        super().check(case, hardware)
        self.require("chunk_entries", range(1, (1 << 24) + 1))


def settle_ccd(case: Case) -> Case:
    """CCD++ has one method and one precision on every device."""
    if case.precision == "float16":
        raise ValueError('CCD has no precision="float16": its residuals would drift in 16 bits')
    return replace(case, precision="float32", method="ccd++")
