"""The ALS row kernels."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

from benchmarks.row_problems import RowProblem, als_kernels, border_lengths
from tritonmf.configs.case import Hardware
from tritonmf.configs.triton_als import is_subspace
from tritonmf.layout.classes import row_spans


def cases(hardware: Hardware) -> Iterator[tuple[str, Callable[[], object]]]:
    usual = ("biases", "weighted")
    groups: list[tuple[tuple[int, ...], tuple[str, ...], dict[str, Any]]] = [
        ((16, 32, 64, 100, 128, 200, 256, 1024), (*usual, "binary"), {}),
        ((512, 2048, 4096), usual, {}),
        ((64, 128), ("ratings",), {}),
        ((64,), usual, {"precision": "float32"}),
        ((128,), ("biases",), {"method": "exact"}),
        ((256,), ("weighted",), {"method": "exact"}),
        ((1024,), usual, {"method": "subspace"}),
        ((64,), ("biases",), {"config": "gates"}),
        ((64,), ("biases",), {"config": "cumf"}),
    ]
    for ranks, variants, settings in groups:
        for rank, variant in product(ranks, variants):
            name = "/".join(["als", str(rank), variant, *settings.values()])
            yield name, partial(_launch, hardware, variant, rank, settings)


def _launch(hardware: Hardware, variant: str, rank: int, settings: dict[str, Any]) -> None:
    kernels = als_kernels(hardware, variant, rank, **settings)
    if not kernels.by_cholesky:
        RowProblem.random(kernels, border_lengths(kernels)).solved()
        return
    # Cholesky is left out: it would run for real, on Grams that no kernel has written.
    problem = RowProblem.random(kernels, [length for length in border_lengths(kernels) if length < 300])
    schedule, staged = kernels.schedule(problem.rows), kernels.stage(problem.step)
    if not is_subspace(kernels.case):
        kernels.write_partials(row_spans(problem.rows)[:1], schedule.entries, staged)
    kernels.solve_rows(replace(schedule, batches=()), staged, problem.unknowns)
