"""Implicit ALS against `implicit` and irspack: whole fits of one objective, from a CSR matrix."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

import tritonmf as tmf
from benchmarks import sets
from benchmarks.harness import OURS, Entrant
from benchmarks.peers import als as peers
from benchmarks.reaching import Fit, race_equally, race_to_objective

BOTH = ("irspack", "implicit")

# (data, ranks, iterations, rounds, peers, the kind of race). The largest sets are too slow to search, and
# leave out `implicit`, which is the slower peer at 64 factors on all the others.
CASES = (
    ("gowalla", (32, 64, 128), 15, 3, BOTH, race_to_objective),
    ("lastfm-2k", (10, 50, 100, 200), 15, 3, BOTH, race_to_objective),
    ("ml-20m 100k", (64,), 15, 3, BOTH, race_to_objective),
    ("ml-20m 1M", (10, 50, 100, 200, 512), 15, 1, BOTH, race_to_objective),
    ("lastfm-360k 17M", (64,), 5, 1, ("irspack",), race_equally),
    ("netflix 99M", (64,), 3, 1, ("irspack",), race_equally),
)
QUICK_CASES = (("tiny", (8,), 2, 1, BOTH, race_to_objective),)

MOST_TEST_USERS = 30_000


class Problem:
    """A data set with the confidences and the penalty that our defaults give it."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.train, test = sets.load(name, implicit=True)
        self.test = test[test.user_codes % (1 + test.shape[0] // MOST_TEST_USERS) == 0]
        plan = tmf.ImplicitALS(factors=1, iterations=1, device="cpu").fit(self.train).plan
        self.matrix = sets.as_matrix(self.train)
        self.matrix.data = 1 + np.float32(plan.alpha) * np.log1p(self.matrix.data)
        self.settings = {
            "confidence": "scaled",
            "alpha": 1,
            "regularization": plan.regularization,
            "device": "cpu",
        }

    def ours(self, factors: int, iterations: int) -> Entrant:
        def fit() -> tuple[np.ndarray, np.ndarray]:
            model = tmf.ImplicitALS(factors=factors, iterations=iterations, **self.settings).fit(self.matrix)
            return model.user_factors, model.item_factors

        return Entrant(fit, self.quality)

    def fits(self, factors: int, names: tuple[str, ...]) -> dict[str, Fit]:
        """Ours, and those of the named peers that are installed."""
        extra = self.matrix.copy()
        extra.data -= 1
        runs = {"implicit": partial(peers.implicit, self.matrix), "irspack": partial(peers.irspack, extra)}

        def peer(name: str, iterations: int) -> Entrant:
            return Entrant(
                partial(runs[name], factors, self.settings["regularization"], iterations), self.quality
            )

        installed = {name: partial(peer, name) for name in names if peers.installed(name)}
        return {OURS: partial(self.ours, factors)} | installed

    def quality(self, factors: tuple[np.ndarray, np.ndarray]) -> dict[str, float]:
        ids = {"user_ids": self.train.user_ids, "item_ids": self.train.item_ids}
        data = tmf.Interactions.from_codes(
            self.train.user_index, self.train.item_index, *self.matrix.tocoo().coords, self.matrix.data
        )
        model = tmf.ImplicitALS.from_factors(*factors, **ids, data=data, **self.settings)
        return {"objective": model.loss(data), "ndcg@20": model.evaluate(self.test, k=20)["ndcg"]}


def run(quick: bool) -> Iterator[dict]:
    for name, ranks, iterations, rounds, names, race in QUICK_CASES if quick else CASES:
        if not sets.available(name):
            continue
        problem = Problem(name)
        for factors in ranks:
            problem.ours(factors, 1).run()
            yield race(f"{factors} factors", name, problem.fits(factors, names), iterations, rounds)
