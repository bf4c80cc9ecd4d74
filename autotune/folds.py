"""Training entries laid out once, and the held-out entries that judge any number of fits of them."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tritonmf.autotune.knobs import Resolver
from tritonmf.autotune.records import Params
from tritonmf.data.interactions import Interactions
from tritonmf.devices import resolve_device, training_backend
from tritonmf.models.base import Model
from tritonmf.models.placing import peers_of, place
from tritonmf.models.plan import Record
from tritonmf.models.training import FitOptions, Outcome, train
from tritonmf.models.validation import Validation
from tritonmf.models.workload import Workload

HELD_OUT_SHARE = 0.15

# Lists for many users cost more than a fit. A fit is judged on this many, and glanced at on the fewer.
JUDGING_USERS = 10_000
GLANCING_USERS = 500


class LaidOut:
    """Data on which a model can be fitted at any point of the search.

    Where device memory is short, each fit lays the data out itself, and the layout here stays on the host.
    """

    def __init__(self, model: Model, data: Interactions) -> None:
        self.model, self.data, self.device = model, data, resolve_device(model.device)
        self.backend = training_backend(self.device)
        alone = peers_of(None, self.backend)
        self._shared = (
            model.memory_limit is None and place(model, data, 1, self.backend, alone, False).in_one_piece
        )
        backend = self.backend if self._shared else training_backend("cpu")
        with backend.session():
            self.workload = Workload.build(model, data, backend)
        self._resolver = Resolver(model, self.workload.statistics)

    def model_at(self, point: Params | None, usual_rate: float | None) -> Model:
        """An unfitted model. None stands for the given settings."""
        return replace(self.model, **({} if point is None else self._resolver.settings(point, usual_rate)))

    def train(self, model: Model, options: FitOptions) -> Outcome:
        return train(model, self.data, options, self.workload if self._shared else None)


class Fold:
    def __init__(self, training: LaidOut, held_out: Interactions, metric: str | None) -> None:
        self.training = training
        users, items, implicit = training.workload.users, training.workload.items, training.model.implicit
        Validation(held_out, metric, implicit, training.device).require_overlap(users, items)
        known_user = users.find(held_out.user_index)[held_out.user_codes] >= 0
        held_out = held_out[known_user & (items.find(held_out.item_index)[held_out.item_codes] >= 0)]
        self.judge = Validation(_thinned(held_out, JUDGING_USERS), metric, implicit, training.device)
        self._glance = _thinned(held_out, GLANCING_USERS)

    @classmethod
    def split(cls, model: Model, data: Interactions, metric: str | None, seed: int) -> Fold:
        try:
            kept, held_out = data.split(HELD_OUT_SHARE, seed, by="user")
        except ValueError:
            raise ValueError("the users have too few entries to hold any out: give validation data") from None
        return cls(LaidOut(model, kept), held_out, metric)

    def measure(
        self, model: Model, stop: Callable[[Record], bool], *, glance: bool
    ) -> tuple[float | None, Record]:
        """A fit's metric, which is None if `stop` ended it early; and its plan.

        With `glance`, each record that `stop` sees has a rough figure of the metric.
        """
        options = FitOptions(self._glance, self.judge.metric) if glance else FitOptions()
        fitted, _, plan, history = self.training.train(model, replace(options, callback=stop))
        if len(history) < model.iterations:
            return None, plan
        value = self.judge.measure(fitted)
        if not math.isfinite(value):
            raise ValueError(
                f"{self.judge.metric} cannot be measured: no validation entry is both new and above 0"
            )
        return value, plan


def _thinned(data: Interactions, most_users: int) -> Interactions:
    return data[np.random.default_rng(0).permutation(data.shape[0])[data.user_codes] < most_users]
