"""The objective of `objective.py` on given data, summed in float64."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from tritonmf.cpu.threads import one_thread_each, run_chunks
from tritonmf.data.events import Events
from tritonmf.data.passes import rows_between
from tritonmf.layout.catalog import norms_of
from tritonmf.serving import history
from tritonmf.serving.folding import gram
from tritonmf.serving.matching import by_fitted_user
from tritonmf.serving.pieces import pieces
from tritonmf.serving.scorer import Scorer
from tritonmf.serving.state import Fitted


def loss(scorer: Scorer, data: Any) -> float:
    """Repeated pairs merge as in a fit, and each row's penalty follows its number of entries in `data`."""
    fitted, confidence = scorer.fitted, scorer.fitted.objective.confidence
    events = history.merged(by_fitted_user(data, fitted), fitted.duplicates, fitted.users, fitted.items)
    values = history.values_of(events)

    def of_entries(part: slice) -> float:
        users = rows_between(events.offsets, part.start, part.stop)
        scores = scorer.known_scores(users, events.items[part]).astype(np.float64)
        if confidence is None:
            scores -= values[part]
            return float(scores @ scores)
        # `_of_tables` counts the entry's cell as if it had none.
        counted, confidences = scores @ scores, confidence.signed(values[part])
        scores -= confidences > 0
        return (scores * np.abs(confidences)) @ scores - counted

    sums = [partial(_of_tables, fitted, events), *(partial(of_entries, part) for part in pieces(len(events)))]
    with one_thread_each():
        return float(sum(run_chunks(lambda number: sums[number](), len(sums))))


def _of_tables(fitted: Fitted, events: Events) -> float:
    """The penalties, and for implicit feedback Σ (x·y)² over all cells, which is ⟨XᵀX, YᵀY⟩."""
    objective, total = fitted.objective, 0.0
    tables, biases = (fitted.user_factors, fitted.item_factors), (fitted.user_biases, fitted.item_biases)
    if objective.implicit:
        users, items = map(gram, tables)
        total = (users * items).sum()
        if not objective.penalty.per_entry:
            return total + objective.penalty.constant * (users.trace() + items.trace())
    counts = np.diff(events.offsets), history.tally(events.items, len(fitted.items))
    for vectors, bias, count in zip(tables, biases, counts, strict=True):
        total += objective.penalty.of(count) @ np.square(norms_of(vectors))
        if objective.bias_penalty is not None:
            total += objective.bias_penalty.of(count) @ np.square(bias, dtype=np.float64)
    return total
