"""The ALS tile kernels."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import torch

from benchmarks.tile_problems import tile_problem
from tritonmf.configs.case import Hardware


def cases(hardware: Hardware) -> Iterator[tuple[str, Callable[[], object]]]:
    usual = ("biases", "weighted")
    for use, rank, variants in [
        ("dense", 256, usual),
        ("shared", 32, usual[:1]),
        ("shared", 64, usual),
        ("split", 100, usual[1:]),
        ("l2", 128, usual[:1]),
        ("bals", 128, usual[:1]),
    ]:
        for variant in variants:
            yield f"tiles/{use}/{rank}/{variant}", partial(_launch, hardware, use, variant, rank)


def _launch(hardware: Hardware, use: str, variant: str, rank: int) -> None:
    problem = tile_problem(hardware, use, variant, rank)
    kernels = problem.kernels
    schedule, staged = kernels.schedule(problem.rows), kernels.stage(problem.step)
    if use == "bals":  # Cholesky would run for real, on Grams that nothing has written.
        sums = torch.empty(problem.rows.row_count, *[rank + kernels.case.biases] * 2)
        kernels.accumulate_grams(schedule, staged, sums, sums[:, 0])
    else:
        rowless = replace(schedule, classes=tuple(spans[:0] for spans in schedule.classes))
        kernels.solve_rows(rowless, staged, problem.unknowns)
