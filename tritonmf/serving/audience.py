"""The users that a model answers: their ids, vectors and histories.

An update sets its users aside instead of copying every table, so its cost does not grow with the model. Reads
of some rows look there first, and whatever needs the whole model merges the two, once.
"""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tritonmf.data.events import Events
from tritonmf.data.ids import Ids
from tritonmf.serving import history
from tritonmf.serving.arguments import any_unknown
from tritonmf.serving.state import Fitted

# Each update copies the users set aside, so they are merged once they hold this many numbers.
MOST_ASIDE = 1 << 18


class Changed(NamedTuple):
    """Users whose rows of the fitted tables are out of date, or missing."""

    rows: np.ndarray  # ascending
    vectors: np.ndarray
    biases: np.ndarray
    events: Events  # their whole histories


class Audience:
    """Never changed once made. Row -1, an unknown user, has a zero vector, no bias and no history.

    What it returns may be a view of the model's tables.
    """

    def __init__(self, base: Fitted, ids: Ids | None = None, changed: Changed | None = None) -> None:
        self.base, self.ids, self.changed = base, base.users if ids is None else ids, changed

    def vectors(self, rows: np.ndarray) -> np.ndarray:
        return self._read(self.base.user_factors, self.changed and self.changed.vectors, rows)

    def biases(self, rows: np.ndarray) -> np.ndarray:
        return self._read(self.base.user_biases, self.changed and self.changed.biases, rows)

    def offsets(self, rows: np.ndarray) -> np.ndarray:
        """What each user adds to every rating."""
        return self.biases(rows) + float(self.base.objective.mean)

    def events(self, rows: np.ndarray) -> Events:
        events = history.select(self.base.events, self._base_rows(rows))
        if self.changed is None:
            return events
        which, places = _located(self.changed.rows, rows)
        return history.replaced(events, which, history.select(self.changed.events, places))

    def seen(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The offsets and items of `events`, without gathering the values."""
        if self.changed is not None and len(_located(self.changed.rows, rows)[0]):
            events = self.events(rows)
            return events.offsets, events.items
        offsets, places = history.spans(self.base.events.offsets, self._base_rows(rows))
        return offsets, self.base.events.items[places]

    def _base_rows(self, rows: np.ndarray) -> np.ndarray:
        return rows if self.ids is self.base.users else np.where(rows < len(self.base.users), rows, -1)

    def _read(self, table: np.ndarray, newer: np.ndarray | None, rows: np.ndarray) -> np.ndarray:
        held = self._base_rows(rows)
        if self.changed is None and (run := history.as_run(held)) is not None:
            return table[run]
        found = table.take(held, axis=0)
        if any_unknown(held):
            found[held < 0] = 0
        if self.changed is not None and newer is not None:
            which, places = _located(self.changed.rows, rows)
            found[which] = newer[places]
        return found

    def with_changes(self, changed: Changed, value_range: tuple[float, float] | None) -> Audience:
        """These users, with `changed` in the place of their rows."""
        earlier = self.changed
        if (
            earlier is None
            or "whole" in vars(self)
            or earlier.vectors.size + len(earlier.events) > MOST_ASIDE
        ):
            return Audience(replace(self.whole, value_range=value_range), self.ids, changed)
        rows = np.union1d(earlier.rows, changed.rows)
        old, new = rows.searchsorted(earlier.rows), rows.searchsorted(changed.rows)
        sources = np.full(len(rows), -1)
        sources[old] = np.arange(len(old))
        vectors, biases = earlier.vectors[sources], earlier.biases[sources]
        vectors[new], biases[new] = changed.vectors, changed.biases
        events = history.replaced(history.select(earlier.events, sources), new, changed.events)
        return Audience(
            replace(self.base, value_range=value_range), self.ids, Changed(rows, vectors, biases, events)
        )

    def with_ids(self, ids: Ids) -> Audience:
        """These users, and after them new ones that have nothing yet."""
        return Audience(self.whole, ids) if "whole" in vars(self) else Audience(self.base, ids, self.changed)

    @cached_property
    def whole(self) -> Fitted:
        """The model with every change in its tables."""
        base, changed, count = self.base, self.changed, len(self.ids)
        if changed is None:
            return base
        vectors, biases = grown(base.user_factors, count), grown(base.user_biases, count)
        vectors[changed.rows], biases[changed.rows] = changed.vectors, changed.biases
        offsets = np.pad(base.events.offsets, (0, count - len(base.users)), mode="edge")
        events = history.replaced(replace(base.events, offsets=offsets), changed.rows, changed.events)
        return replace(base, users=self.ids, user_factors=vectors, user_biases=biases, events=events)


def _located(held: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which of the rows are among the ascending `held`, and where."""
    places = held.searchsorted(rows)
    (which,) = (held.take(places, mode="clip") == rows).nonzero()
    return which, places[which]


def grown(array: np.ndarray, rows: int, fill: bool = False) -> np.ndarray:
    """A copy, with new rows at its end."""
    return np.concatenate([array, np.full((rows - len(array), *array.shape[1:]), fill, array.dtype)])
