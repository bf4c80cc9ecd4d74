"""The rating model to beat: the mean, and a bias for each user and item, fitted without any factors."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tritonmf.objective import Objective, Penalty
from tritonmf.serving import history
from tritonmf.serving.state import Fitted

# A bias shrinks as if its row had this many more entries at the mean, whatever the scale of the ratings.
SHRINKAGE = 5.0
SWEEPS = 5


def biases_alone(fitted: Fitted) -> Fitted:
    """The baseline of a rating model's training entries, as a model with zero vectors."""
    events = fitted.events.merged(fitted.duplicates)
    if events.values is None or len(events) == 0:
        raise ValueError(
            "a baseline needs training entries, and this model has none: give from_factors data="
        )
    mean = float(events.values.mean(dtype=np.float64))
    user_counts, item_counts = np.diff(events.offsets), history.tally(events.items, len(fitted.items))
    users, centred = history.row_of_entries(events.offsets), events.values - np.float32(mean)
    user_biases = np.zeros(len(fitted.users), np.float32)
    for _ in range(SWEEPS):
        item_biases = _shrunken_means(events.items, centred - user_biases[users], item_counts)
        user_biases = _shrunken_means(users, centred - item_biases[events.items], user_counts)
    return replace(
        fitted,
        user_factors=np.zeros((len(user_biases), 1), np.float32),
        item_factors=np.zeros((len(item_biases), 1), np.float32),
        user_biases=user_biases,
        item_biases=item_biases,
        objective=Objective(Penalty(), Penalty(SHRINKAGE), mean=mean),
    )


def _shrunken_means(rows: np.ndarray, values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    return (history.tally(rows, len(counts), values) / (counts + SHRINKAGE)).astype(np.float32)
