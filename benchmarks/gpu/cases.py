"""The cases of each stage, and the worker process that runs them."""

from __future__ import annotations

import gc
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from itertools import product
from typing import Any

import torch

from benchmarks.gpu import RANKS, SHAPES, SHARED_STAGES, checks, measures
from benchmarks.gpu.bench import MODELS, Bench, Skipped
from benchmarks.row_problems import VARIANTS

FIRST_RANKS = (64, 128)


@dataclass(frozen=True)
class Case:
    """`work(bench, *arguments)` gives figures, and a "status" unless that is "ok"."""

    stage: str
    seconds: float  # after which it counts as hung
    work: Callable[..., dict[str, Any]]
    arguments: tuple[Any, ...] = ()

    @property
    def name(self) -> str:
        function, settings = getattr(self.work, "func", self.work), getattr(self.work, "keywords", {})
        return "/".join(map(str, [self.stage, function.__name__, *self.arguments, *settings.values()]))


def _row_checks(variants: Sequence[str], ranks: Sequence[int], **settings: str) -> Iterator[Case]:
    for arguments in product(variants, ranks):
        yield Case("check", 120, partial(checks.row_kernels, **settings), arguments)


def _untimed() -> Iterator[Case]:
    """The longest come first, since processes take them in turn."""
    yield Case("large", 500, checks.past_two_to_the_31)
    for arguments in product(("memcheck", "racecheck"), checks.SANITIZED):
        yield Case("sanitize", 300, checks.sanitize, arguments)
    yield Case("tests", 500, checks.test_suite)
    for name in MODELS:
        real = ("gowalla", "lastfm-2k") if name == "implicit-als" else ("ml-latest-small", "jester")
        yield from (Case("quality", 180, checks.same_as_cpu, (name, data)) for data in real)

    usual = ("biases", "weighted")
    yield from _row_checks(list(VARIANTS), FIRST_RANKS)
    yield from _row_checks(usual, (10, 32, 100, 256, 1024))
    yield from _row_checks(usual, (64, 256), method="exact")
    yield from _row_checks(usual, (256,), method="subspace")
    for (use, factors), variant in product(
        {"l2": 128, "bals": 64, "shared": 32, "dense": 200}.items(), usual
    ):
        yield Case("check", 120, checks.tile_kernels, (use, variant, factors))
    yield from (Case("compile", 120, measures.compile_ahead, each) for each in product(MODELS, RANKS))
    yield from (Case("compile", 200, measures.compile_forms, (factors,)) for factors in FIRST_RANKS)


def cases() -> Iterator[Case]:
    """The checks; then the Netflix shape at the ranks that have targets; then the rest."""
    yield from _untimed()
    first = [*product(("als", "implicit-als"), FIRST_RANKS), ("sgd", 128), ("ccd", 64)]
    yield from (Case("netflix", 90, measures.by_kernel, (name, "netflix", rank)) for name, rank in first)
    yield Case("netflix", 90, partial(measures.by_kernel, precision="float16"), ("sgd", "netflix", 128))
    for factors in FIRST_RANKS:
        yield Case("ablation", 200, measures.ablation, ("netflix", factors))
        yield Case("implicit", 120, measures.against_implicit, ("netflix", factors))
    yield from (Case("streaming", 180, checks.streamed, (name,)) for name in ("als", "sgd"))
    for shape in SHAPES:
        if shape in ("ml-20m", "lastfm-360k"):
            yield Case("implicit", 120, measures.against_implicit, (shape, 64))
        for factors, name in product(RANKS, MODELS):
            if shape != "netflix" or (name, factors) not in first:
                yield Case("wide", 150, measures.iteration, (name, shape, factors))


class Runner:
    """Lives in the worker process."""

    def __init__(self, device: str) -> None:
        self.bench = Bench(device)
        self.cases = {case.name: case for case in cases()}

    def describe(self) -> dict[str, Any]:
        return asdict(self.bench.backend.hardware) | self.bench.rates

    def allowances(self, stages: Sequence[str]) -> dict[str, float]:
        """Each case's seconds. A rehearsal takes the first case of each kind in a stage."""
        chosen = [case for case in self.cases.values() if case.stage in stages]
        if self.bench.tiny:
            kinds: dict[Any, Case] = {}
            for case in chosen:
                kinds.setdefault((*case.name.split("/")[:2], *set(case.arguments) & set(MODELS)), case)
            chosen = list(kinds.values())
        return {case.name: case.seconds for case in chosen}

    def run(self, name: str, allowance: float) -> dict[str, Any]:
        case, self.bench.allowance = self.cases[name], allowance
        if case.stage in SHARED_STAGES:  # Other processes need the memory.
            gc.collect()
            torch.cuda.empty_cache()
        try:
            return {"status": "ok"} | case.work(self.bench, *case.arguments)
        except Skipped as reason:
            return {"status": "skipped", "reason": str(reason)}
