"""Each model and solver at its defaults: quality on the public sets, and growth with the entries."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import tritonmf as tmf
from benchmarks import sets
from benchmarks.harness import OURS, Entrant, race

SOLVERS = {
    "ALS": partial(tmf.ALS),
    "ALS exact": partial(tmf.ALS, solver="exact"),
    "ALS subspace, 128 factors": partial(tmf.ALS, solver="subspace", factors=128),
    "SGD": partial(tmf.SGD),
    "CCD": partial(tmf.CCD),
    "ImplicitALS": partial(tmf.ImplicitALS),
    "ImplicitALS exact": partial(tmf.ImplicitALS, solver="exact"),
}
GENERATED = ("ml-20m 1M", "ml-20m 10M")
PUBLIC = {False: ("ml-latest-small", "jester"), True: ("lastfm-2k", "gowalla")}


def _quality(test: Any, model: Any) -> dict[str, float]:
    name, label = ("ndcg", "ndcg@20") if model.implicit else ("rmse", "rmse")
    return {
        label: model.evaluate(test, k=20)[name],
        "baseline": model.evaluate_baseline(test, k=20)[name],
        "setup_seconds": model.plan.setup_seconds,
    }


def run(quick: bool) -> Iterator[dict]:
    for implicit, public in PUBLIC.items():
        for name in filter(sets.available, ["tiny"] if quick else public + GENERATED):
            train, test = sets.load(name, implicit)
            for label, make in SOLVERS.items():
                if make.func.implicit == implicit:
                    make(device="cpu", iterations=1).fit(test)
                    entrant = Entrant(
                        lambda make=make, train=train: make(device="cpu").fit(train), partial(_quality, test)
                    )
                    yield race(
                        label, name, {OURS: entrant}, rounds=1 if quick or make.keywords else 3, warm=False
                    )
