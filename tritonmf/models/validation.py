"""Measuring a fit in progress on held-out data."""

from __future__ import annotations

import re
from typing import Any

from tritonmf.data.ids import Ids
from tritonmf.data.interactions import as_interactions
from tritonmf.devices import scoring_backend
from tritonmf.models.plan import Record
from tritonmf.serving.evaluation import Holdout
from tritonmf.serving.scorer import Scorer
from tritonmf.serving.state import Fitted

ERRORS = ("rmse", "mae")
RANKINGS = ("ndcg", "precision", "recall", "map", "hit_rate", "coverage")
DEFAULT_K = 10


class Validation:
    """One metric on one set of entries. `metric` is its name in history records, such as "ndcg@10"."""

    def __init__(self, data: Any, metric: str | None, implicit: bool, device: str) -> None:
        self.metric = metric if metric is not None else f"ndcg@{DEFAULT_K}" if implicit else "rmse"
        pattern = rf"({'|'.join(RANKINGS)})(?:@([1-9]\d*))?" if implicit else f"({'|'.join(ERRORS)})()"
        parts = re.fullmatch(pattern, str(self.metric))
        if parts is None:
            names = ", ".join(f"{name}@K" for name in RANKINGS) if implicit else ", ".join(ERRORS)
            raise ValueError(f"metric must be one of {names} for this model, not {metric!r}")
        self._name, self._k = parts[1], int(parts[2] or DEFAULT_K)
        self.higher_is_better = implicit
        self.data = as_interactions(data)
        if not implicit and self.data.values is None:
            raise ValueError("the validation data has no values to compare ratings with")
        self._scoring = scoring_backend(device)
        self._holdout: Holdout | None = None

    def require_overlap(self, users: Ids, items: Ids) -> None:
        known_users = users.find(self.data.user_index)[self.data.user_codes] >= 0
        if not (known_users & (items.find(self.data.item_index)[self.data.item_codes] >= 0)).any():
            raise ValueError("no validation entry has both its user and its item in the training data")

    def measure(self, fitted: Fitted) -> float:
        self._holdout = self._holdout or Holdout(fitted, self.data, self._k, "skip")
        if not self._holdout.counts["evaluated"]:
            raise ValueError(
                "no validation entry can be ranked: each is unknown, in the training data, or not above zero"
            )
        return float(self._holdout.metrics(Scorer(fitted, self._scoring))[self._name])

    def improves(self, record: Record, best: Record | None) -> bool:
        if best is None:
            return True
        gain = record[self.metric] - best[self.metric]
        return gain > 0 if self.higher_is_better else gain < 0
