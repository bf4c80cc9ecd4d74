"""The ALS tile kernels."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import product

import torch

from benchmarks.row_problems import VARIANTS
from benchmarks.tile_problems import tile_problem
from tritonmf.configs.case import Hardware


def cases(hardware: Hardware) -> Iterator[tuple[str, Callable[[], object]]]:
    usual = ("biases", "weighted")
    groups: list[tuple[str, tuple[int, ...], tuple[str, ...], dict[str, str]]] = [
        ("dense", (256,), tuple(VARIANTS), {}),
        ("dense", (64,), usual, {"precision": "float32"}),
        ("shared", (32, 64), usual, {}),
        ("split", (100,), usual, {}),
        ("l2", (128,), usual, {}),
        ("bals", (64, 128), usual, {}),
    ]
    for use, ranks, variants, settings in groups:
        for rank, variant in product(ranks, variants):
            name = "/".join(["tiles", use, str(rank), variant, *settings.values()])
            yield name, partial(_launch, hardware, use, variant, rank, settings)


def _launch(hardware: Hardware, use: str, variant: str, rank: int, settings: dict[str, str]) -> None:
    problem = tile_problem(hardware, use, variant, rank, **settings)
    kernels = problem.kernels
    schedule, staged = kernels.schedule(problem.rows), kernels.stage(problem.step)
    if use == "bals":  # Cholesky would run for real, on Grams that nothing has written.
        sums = torch.empty(problem.rows.row_count, *[rank + kernels.case.biases] * 2)
        kernels.accumulate_grams(schedule, staged, sums, sums[:, 0])
    else:
        rowless = replace(schedule, classes=tuple(spans[:0] for spans in schedule.classes))
        kernels.solve_rows(rowless, staged, problem.unknowns)
