"""The objective of `objective.py` on given data, summed in float64."""

from __future__ import annotations

import numpy as np

from tritonmf.data.interactions import Interactions
from tritonmf.layout.catalog import norms_of
from tritonmf.objective import Objective
from tritonmf.serving import history
from tritonmf.serving.arguments import check_values
from tritonmf.serving.folding import gram
from tritonmf.serving.scorer import Scorer


def loss(scorer: Scorer, data: Interactions) -> float:
    """Repeated pairs merge as in a fit, and each row's penalty follows its number of entries in `data`."""
    fitted, objective = scorer.fitted, scorer.fitted.objective
    check_values(data, objective.implicit)
    events = history.events_of(data, fitted.users, fitted.items)
    events = history.merged(events, fitted.duplicates, fitted.users, fitted.items)
    values = history.values_of(events)
    # Σ over all cells of (x·y)² is ⟨XᵀX, YᵀY⟩. Each entry then replaces its cell's term.
    total = (gram(fitted.user_factors) * gram(fitted.item_factors)).sum() if objective.implicit else 0.0
    for users, part in history.pieces(events):
        scores = scorer.predict(users, events.items[part], clip=False).astype(np.float64)
        if objective.confidence is None:
            total += np.square(values[part] - scores).sum()
        else:
            confidences = objective.confidence.signed(values[part])
            total += (np.abs(confidences) * np.square((confidences > 0) - scores) - np.square(scores)).sum()
    user_counts, item_counts = np.diff(events.offsets), history.tally(events.items, len(fitted.items))
    total += _penalty(objective, fitted.user_factors, fitted.user_biases, user_counts)
    return float(total + _penalty(objective, fitted.item_factors, fitted.item_biases, item_counts))


def _penalty(objective: Objective, vectors: np.ndarray, biases: np.ndarray, counts: np.ndarray) -> float:
    terms = objective.penalty.of(counts) * np.square(norms_of(vectors))
    if objective.bias_penalty is not None:
        terms += objective.bias_penalty.of(counts) * np.square(biases, dtype=np.float64)
    return terms.sum()
