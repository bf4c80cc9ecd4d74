"""The objective of `objective.py` on given data, summed in float64."""

from __future__ import annotations

import numpy as np

from tritonmf.cpu.threads import run_chunks
from tritonmf.data.interactions import Interactions
from tritonmf.layout.catalog import norms_of
from tritonmf.objective import Objective
from tritonmf.serving import history
from tritonmf.serving.arguments import check_values
from tritonmf.serving.folding import gram
from tritonmf.serving.scorer import Scorer

PIECE = 1 << 17


def loss(scorer: Scorer, data: Interactions) -> float:
    """Repeated pairs merge as in a fit, and each row's penalty follows its number of entries in `data`."""
    fitted, objective = scorer.fitted, scorer.fitted.objective
    check_values(data, objective.implicit)
    events = history.events_of(data, fitted.users, fitted.items)
    events = history.merged(events, fitted.duplicates, fitted.users, fitted.items)
    values = history.values_of(events)

    def of_entries(piece: int) -> float:
        begin, end = piece * PIECE, min((piece + 1) * PIECE, len(events))
        users = history.rows_between(events.offsets, begin, end)
        scores = scorer.predict(users, events.items[begin:end], clip=False).astype(np.float64)
        if objective.confidence is None:
            return np.square(values[begin:end] - scores).sum()
        confidences = objective.confidence.signed(values[begin:end])
        return (np.abs(confidences) * np.square((confidences > 0) - scores) - np.square(scores)).sum()

    def of_penalties(side: int) -> float:
        if side == 0:
            return _penalty(objective, fitted.user_factors, fitted.user_biases, np.diff(events.offsets))
        counts = history.tally(events.items, len(fitted.items))
        return _penalty(objective, fitted.item_factors, fitted.item_biases, counts)

    # Σ over all cells of (x·y)² is ⟨XᵀX, YᵀY⟩. Each entry then replaces its cell's term.
    cells = (gram(fitted.user_factors) * gram(fitted.item_factors)).sum() if objective.implicit else 0.0
    return float(
        cells + sum(run_chunks(of_entries, -(-len(events) // PIECE))) + sum(run_chunks(of_penalties, 2))
    )


def _penalty(objective: Objective, vectors: np.ndarray, biases: np.ndarray, counts: np.ndarray) -> float:
    terms = objective.penalty.of(counts) * np.square(norms_of(vectors))
    if objective.bias_penalty is not None:
        terms += objective.bias_penalty.of(counts) * np.square(biases, dtype=np.float64)
    return terms.sum()
