"""The cases of each stage, and the worker process that runs them."""

from __future__ import annotations

import gc
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from itertools import product
from typing import Any

import torch

from benchmarks.gpu import checks, measures
from benchmarks.gpu.bench import MODELS, Bench, Skipped
from benchmarks.row_problems import VARIANTS

SHAPES = ("ml-20m", "netflix", "lastfm-360k", "yahoo-music")
RANKS = (32, 64, 100, 128, 256)
FIRST_RANKS = (64, 128)
ALTERNATING = ("als", "implicit-als")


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


def _row_checks(stage: str, variants: Sequence[str], ranks: Sequence[int], **settings: str) -> Iterator[Case]:
    for arguments in product(variants, ranks):
        yield Case(stage, 90, partial(checks.row_kernels, **settings), arguments)


def _tile_checks(stage: str, ranks: Mapping[str, Sequence[int]], **settings: str) -> Iterator[Case]:
    for use, variant in product(ranks, ("biases", "weighted")):
        for factors in ranks[use]:
            yield Case(stage, 90, partial(checks.tile_kernels, **settings), (use, variant, factors))


def cases() -> Iterator[Case]:
    """First one pass through checking, measuring and tuning for ALS at the Netflix shape; then the rest."""
    usual = ("biases", "weighted")
    yield from _row_checks("check", usual, FIRST_RANKS)
    yield from _tile_checks("check", {"l2": (128,), "bals": (64,)})
    for name, factors in product(ALTERNATING, FIRST_RANKS):
        yield Case("als", 90, measures.iteration, (name, "netflix", factors))
    for factors in FIRST_RANKS:
        yield Case("ablation", 200, measures.ablation, ("netflix", factors))
        yield Case("implicit", 120, measures.against_implicit, ("netflix", factors))
    for factors in FIRST_RANKS:
        yield Case("tune", 180, measures.tune, ("als", "netflix", factors))
    for tool in ("memcheck", "racecheck"):
        yield Case("sanitize", 240, checks.sanitize, (tool,))
    for name in MODELS:
        real = ("gowalla", "lastfm-2k") if name == "implicit-als" else ("ml-latest-small", "jester")
        yield from (Case("quality", 120, checks.same_as_cpu, (name, data)) for data in (*real, "ml-20m 1M"))

    yield from _row_checks("wide", ("ratings", "binary"), FIRST_RANKS)
    yield from _row_checks("wide", list(VARIANTS), (10, 31, 100, 256))
    yield from _row_checks("wide", usual, (1024,))
    yield from _row_checks("wide", usual, (33, 128, 256), method="exact")
    yield from _row_checks("wide", usual, (100, 256), method="subspace")
    yield from _row_checks("wide", usual, (64,), config="gates")
    yield from _tile_checks(
        "wide", {"shared": (20, 64, 128), "split": (32, 100), "dense": (64, 200), "bals": (128,)}
    )
    yield from _tile_checks("wide", {"shared": (32,), "dense": (100,)}, precision="float32")
    for shape in SHAPES:
        for factors, name in product(RANKS, MODELS):
            if shape != "netflix" or factors not in FIRST_RANKS or name not in ALTERNATING:
                yield Case("wide", 150, measures.iteration, (name, shape, factors))
        yield from (Case("wide", 150, measures.top_k, (shape, factors)) for factors in RANKS)
        yield Case("wide", 150, measures.against_implicit, (shape, 100))
        yield Case("wide", 240, measures.ablation, (shape, 32))
    for name in ("implicit-als", "sgd", "ccd"):
        yield Case("wide", 180, measures.tune, (name, "netflix", 64))

    yield from (Case("large", 180, checks.streamed, (name,)) for name in (*ALTERNATING, "sgd"))
    yield Case("large", 500, checks.past_two_to_the_31)
    for folder in ("tests/kernels", "tests/tiles", "tests/models", "tests/serving"):
        yield Case("tests", 500, checks.test_suite, (folder,))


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
        gc.collect()
        torch.cuda.empty_cache()
        try:
            return {"status": "ok"} | case.work(self.bench, *case.arguments)
        except Skipped as reason:
            return {"status": "skipped", "reason": str(reason)}
