"""A fitted model's numbers, on the host and in the units of the user's values."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tritonmf.data.events import Events
from tritonmf.data.ids import Ids
from tritonmf.objective import Objective


@dataclass(frozen=True, eq=False)
class Fitted:
    """Never changed once made, so anything derived from it can be cached beside it."""

    users: Ids
    items: Ids
    user_factors: np.ndarray  # float32 [users, factors], contiguous
    item_factors: np.ndarray  # float32 [items, factors], contiguous
    user_biases: np.ndarray  # float32 [users]; zeros in a model without biases
    item_biases: np.ndarray  # float32 [items]
    events: Events  # the training entries
    objective: Objective
    duplicates: str  # how repeated pairs among the events merge
    value_range: tuple[float, float] | None  # of the training ratings; None for implicit feedback
    nonnegative: bool = False
