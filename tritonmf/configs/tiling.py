"""The part of the Triton ALS configuration that sends rows to the tile kernels.

The rules turn a kernel on only where counts of bytes and operations leave a
wide margin, and the tuner searches the rest.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Self

from tritonmf.configs.base import KernelConfig
from tritonmf.configs.case import Case, Hardware

# By padded rank, the most Grams that one program's registers hold.
MOST_SHARED = {16: 8, 32: 4, 64: 4, 128: 2}

# The most rows × factors of a dense block whose CG vectors stay in registers.
DENSE_ELEMENTS = {"float16": 4096, "float32": 2048}

# A dense block then loads a quarter of the vectors that Gram-free CG does. At 16 rows it makes four times
# the multiplications, on tensor cores that are over ten times as fast. Implicit feedback takes each product
# twice, and so needs twice the reuse.
PLAIN_DENSE_REUSE = 4.0

WHOLE_BAND = 2**31 - 1


@dataclass(frozen=True)
class TileConfig(KernelConfig):
    """Rows are offered to `tile_kernel`, then to the L2 schedule; the row kernels take the rest."""

    tile_kernel: str = "none"  # or "shared" or "dense"
    shared_height: int = 4
    dense_height: int = 16
    tile_width: int = 4096  # shared: the columns of a tile; dense: the most that a band may list
    tile_reuse: float = 2.0  # the least entries for each vector loaded, for a tile to be taken
    tile_stages: int = 3  # float32 always takes 1

    l2_columns: int = 0  # the columns of a slab; 0 turns the schedule off
    l2_entries: int = 2048  # the least entries that a row must have for each slab

    def with_usual_tiles(self, case: Case, hardware: Hardware) -> Self:
        """The heuristic's choice of tiles."""
        profile, width = case.profile, case.padded_factors
        if width in MOST_SHARED:
            # A partial Gram is written and read: 8·width² bytes. A run of `l2_entries` gathers four times
            # that, and most of it would miss the cache. On an H100, a table of 2.4 caches gained nothing.
            run = max(32 * width**2 // _vector_bytes(case), 256)
            large = max(profile.users, profile.items) * _vector_bytes(case) > 4 * hardware.cache_bytes > 0
            columns = _slab_columns(case, hardware) if large and _sums_grams(case) else 0
            return replace(self, shared_height=min(MOST_SHARED[width], 4), l2_columns=columns, l2_entries=run)
        config = replace(self, tile_stages=1) if case.biases else self  # Triton 3.6 spills with more.
        # Past those ranks the row kernel gathers again at each step. Density alone assures this much reuse.
        assured = self.dense_height * profile.entries / max(profile.users * profile.items, 1)
        needed = PLAIN_DENSE_REUSE * (1 + case.implicit)
        if _dense_heights(case) and assured >= needed:
            return replace(config, tile_kernel="dense", tile_reuse=needed)
        return config

    def tile_space(self, case: Case, hardware: Hardware) -> dict[str, tuple[Any, ...]]:
        """What the tuner may vary, around this configuration."""
        space: dict[str, tuple[Any, ...]] = {}
        if len(tile_kernels(case)) > 1:
            space["tile_kernel"] = tile_kernels(case)
            space["tile_width"] = (1024, 4096, 16384, 65536)
            space["tile_reuse"] = (1.25, 1.5, 2.0, 3.0, PLAIN_DENSE_REUSE, 2 * PLAIN_DENSE_REUSE)
            if case.precision == "float16":
                space["tile_stages"] = (1, 2, 3, 5)
        if _dense_heights(case):
            space["dense_height"] = _dense_heights(case)
        if _sums_grams(case):
            space["shared_height"] = tuple(n for n in (2, 4, 8) if n <= MOST_SHARED[case.padded_factors])
            usual = _slab_columns(case, hardware)
            if self.l2_columns or max(case.profile.users, case.profile.items) > usual >= 4:
                space["l2_columns"] = (0, usual // 4, usual // 2, usual)
                space["l2_entries"] = tuple(self.l2_entries * eighths // 8 for eighths in (1, 2, 4, 8, 16))
        return space

    def check_tiles(self, case: Case) -> None:
        if self.tile_kernel not in tile_kernels(case):
            raise ValueError(
                f"config: tile_kernel={self.tile_kernel!r} is not among {list(tile_kernels(case))}. Shared "
                f"loads, as in BALS, take up to {max(MOST_SHARED)} factors; dense blocks need CG, and take "
                f"up to {DENSE_ELEMENTS[case.precision] // 16} in {case.precision}"
            )
        if self.tile_kernel == "shared":
            self.require("shared_height", range(1, MOST_SHARED[case.padded_factors] + 1))
        if self.tile_kernel == "dense":
            self.require("dense_height", _dense_heights(case))
        self.require("tile_stages", range(1, 9))
        self.require("tile_width", range(1, WHOLE_BAND + 1))
        self.require("l2_columns", range(WHOLE_BAND + 1) if _sums_grams(case) else (0,))
        self.require("l2_entries", range(WHOLE_BAND + 1))
        if not self.tile_reuse >= 0:
            raise ValueError(f"config: tile_reuse must be 0 or more, not {self.tile_reuse!r}")


def tile_kernels(case: Case) -> tuple[str, ...]:
    """The values of `tile_kernel` that can run a case."""
    usable = {"none": True, "shared": _sums_grams(case), "dense": _dense_heights(case)}
    return tuple(name for name in usable if usable[name])


def _sums_grams(case: Case) -> bool:
    return case.method != "subspace" and case.padded_factors in MOST_SHARED


def _dense_heights(case: Case) -> tuple[int, ...]:
    # At small ranks a block's weights take as many registers as its vectors would at 64.
    most = DENSE_ELEMENTS[case.precision] // max(case.padded_factors, 64) if case.method == "cg" else 0
    return tuple(height for height in (16, 32, 64) if height <= most)


def _vector_bytes(case: Case) -> int:
    return case.padded_factors * (2 if case.precision == "float16" else 4)


def _slab_columns(case: Case, hardware: Hardware) -> int:
    """The power of two whose vectors fill up to half of the cache."""
    return 1 << max((hardware.cache_bytes // (2 * _vector_bytes(case))).bit_length() - 1, 0)
