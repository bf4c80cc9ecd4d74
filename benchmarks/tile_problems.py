"""Small row problems that reach each tile kernel, for the tests, the compiler and the checks on a GPU."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch

from benchmarks.row_problems import TOLERANCES, RowProblem, als_kernels
from tritonmf.configs.case import Hardware

# For each use of tiles, a configuration that takes it, and the kernels that it must then launch.
USES: Mapping[str, tuple[Any, set[str]]] = {
    "shared": ({"tile_kernel": "shared", "tile_reuse": 0}, {"solve_shared"}),
    "split": ({"tile_kernel": "shared", "tile_reuse": 0.01, "tile_width": 250}, {"write_shared"}),
    "dense": ({"tile_kernel": "dense", "tile_reuse": 0}, {"solve_dense"}),
    "l2": ({"l2_columns": 80, "l2_entries": 20}, {"write_partials", "solve_partials"}),
    "bals": ("bals", {"write_shared"}),
}


def tile_problem(
    hardware: Hardware,
    use: str,
    variant: str,
    factors: int,
    device: torch.device | str = "cpu",
    **settings: str,
) -> RowProblem:
    """One band or two over 300 columns, one of whose rows is empty."""
    kernels = als_kernels(hardware, variant, factors, USES[use][0], **settings)
    lengths = [290, 230, 0, 200] if use != "dense" else [60, 0, *range(6, 20)]
    return RowProblem.random(kernels, lengths, device, tolerance=TOLERANCES[kernels.case.precision] / 20)
