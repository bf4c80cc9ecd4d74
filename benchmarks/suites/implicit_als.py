"""Implicit ALS against `implicit` and irspack: whole fits of one objective, from a CSR matrix."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

import tritonmf as tmf
from benchmarks import sets
from benchmarks.harness import OURS, Entrant, race
from benchmarks.peers import als as peers

BOTH = ("irspack", "implicit")

# (data, ranks, the peers' iterations, ours, rounds, peers). Converged fits differ by a thousandth of a
# percent either way, so on Gowalla we take one more iteration to end no worse. The largest sets leave out
# `implicit`, which is the slower peer at 64 factors on all the others.
CASES = (
    ("gowalla", (32, 64, 128), 15, 16, 3, BOTH),
    ("lastfm-2k", (10, 50, 100, 200), 15, 15, 3, BOTH),
    ("ml-20m 100k", (64,), 15, 15, 3, BOTH),
    ("ml-20m 1M", (10, 50, 100, 200, 512), 15, 15, 1, BOTH),
    ("lastfm-360k 17M", (64,), 5, 5, 1, ("irspack",)),
    ("netflix 99M", (64,), 3, 3, 1, ("irspack",)),
)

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

    def peers(self, factors: int, iterations: int, names: tuple[str, ...]) -> dict[str, Entrant]:
        extra = self.matrix.copy()
        extra.data -= 1
        shared = factors, self.settings["regularization"], iterations
        fits = {"implicit": partial(peers.implicit, self.matrix), "irspack": partial(peers.irspack, extra)}
        return {
            name: Entrant(partial(fits[name], *shared), self.quality)
            for name in names
            if peers.installed(name)
        }

    def quality(self, factors: tuple[np.ndarray, np.ndarray]) -> dict[str, float]:
        ids = {"user_ids": self.train.user_ids, "item_ids": self.train.item_ids}
        data = tmf.Interactions.from_codes(
            self.train.user_index, self.train.item_index, *self.matrix.tocoo().coords, self.matrix.data
        )
        model = tmf.ImplicitALS.from_factors(*factors, **ids, data=data, **self.settings)
        return {"objective": model.loss(data), "ndcg@20": model.evaluate(self.test, k=20)["ndcg"]}


def run(quick: bool) -> Iterator[dict]:
    for name, ranks, iterations, ours, rounds, names in [("tiny", (8,), 2, 2, 1, BOTH)] if quick else CASES:
        if not sets.available(name):
            continue
        problem = Problem(name)
        for factors in ranks:
            problem.ours(factors, 1).run()
            entrants = {OURS: problem.ours(factors, ours)} | problem.peers(factors, iterations, names)
            task = f"{factors} factors, {iterations} iterations" + f" (ours {ours})" * (ours != iterations)
            yield race(task, name, entrants, rounds, warm=False)
