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

# The users set aside are merged once they hold an eighth as many numbers as the tables, and at least these.
MOST_ASIDE = 1 << 18
# A user's Python objects take the room of so many numbers.
USER_OVERHEAD = 256
# An update copies the list of buckets, and one bucket for each of its users.
BUCKETS = 128
FEW_ROWS = 1 << 12


class Changed(NamedTuple):
    """Users whose rows of the fitted tables are out of date, or missing."""

    rows: np.ndarray  # ascending
    vectors: np.ndarray
    biases: np.ndarray
    events: Events  # their whole histories

    def each(self) -> list[Changed]:
        """These users one by one."""
        if len(self.rows) == 1:
            return [self]
        arrays = self.rows[:, None], self.vectors[:, None], self.biases[:, None]
        return list(map(Changed, *arrays, history.each_row(self.events)))

    @property
    def size(self) -> int:
        return self.vectors.size + len(self.events) + USER_OVERHEAD * len(self.rows)


class Aside(NamedTuple):
    """Changed users by row. It is never changed, and shares all but a few buckets with its successor."""

    buckets: list[dict[int, Changed]]
    size: int  # in numbers, counting the versions that were replaced

    def get(self, row: int) -> Changed | None:
        return self.buckets[row % BUCKETS].get(row)

    def plus(self, changed: Changed) -> Aside:
        buckets = self.buckets.copy()
        for user in changed.each():
            row = user.rows.item()
            if (bucket := buckets[row % BUCKETS]) is self.buckets[row % BUCKETS]:
                bucket = buckets[row % BUCKETS] = bucket.copy()
            bucket[row] = user
        return Aside(buckets, self.size + changed.size)

    def everyone(self) -> Changed:
        users = {row: user for bucket in self.buckets for row, user in bucket.items()}
        rows, vectors, biases, events = zip(*(users[row] for row in sorted(users)), strict=True)
        return Changed(
            np.concatenate(rows), np.concatenate(vectors), np.concatenate(biases), history.stacked(events)
        )


NOBODY = Aside([{}] * BUCKETS, 0)


class Audience:
    """Never changed once made. Row -1, an unknown user, has a zero vector, no bias and no history.

    What it returns may be a view of the model's tables.
    """

    def __init__(self, base: Fitted, ids: Ids | None = None, aside: Aside = NOBODY) -> None:
        self.base, self.ids, self.aside = base, base.users if ids is None else ids, aside

    def vectors(self, rows: np.ndarray) -> np.ndarray:
        return self._read(self.base.user_factors, "vectors", rows)

    def biases(self, rows: np.ndarray) -> np.ndarray:
        return self._read(self.base.user_biases, "biases", rows)

    def offsets(self, rows: np.ndarray) -> np.ndarray:
        """What each user adds to every rating."""
        return self.biases(rows) + float(self.base.objective.mean)

    def events(self, rows: np.ndarray) -> Events:
        newer = self._newer(rows)
        if len(newer) == len(rows) == 1:
            return newer[0].events
        events = history.select(self.base.events, self._base_rows(rows))
        if not newer:
            return events
        return history.replaced(
            events, np.array([*newer]), history.stacked([user.events for user in newer.values()])
        )

    def seen(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The offsets and items of `events`, without gathering the values."""
        if self._newer(rows):
            events = self.events(rows)
            return events.offsets, events.items
        offsets, places = history.spans(self.base.events.offsets, self._base_rows(rows))
        return offsets, self.base.events.items[places]

    def for_reading(self, count: int) -> Audience:
        """These users, merged if so many are wanted that looking for each would cost more."""
        many = self.aside is not NOBODY and count > max(FEW_ROWS, len(self.ids) // 2)
        return Audience(self.whole) if many else self

    def _newer(self, rows: np.ndarray) -> dict[int, Changed]:
        """The users set aside, by their place among the rows."""
        if self.aside is NOBODY:
            return {}
        return {place: user for place, user in enumerate(map(self.aside.get, rows.tolist())) if user}

    def _base_rows(self, rows: np.ndarray) -> np.ndarray:
        return rows if self.ids is self.base.users else np.where(rows < len(self.base.users), rows, -1)

    def _read(self, table: np.ndarray, field: str, rows: np.ndarray) -> np.ndarray:
        held, newer = self._base_rows(rows), self._newer(rows)
        if not newer and (run := history.as_run(held)) is not None:
            return table[run]
        found = table.take(held, axis=0)
        if any_unknown(held):
            found[held < 0] = 0
        for place, user in newer.items():
            found[place] = getattr(user, field)[0]
        return found

    def with_changes(self, changed: Changed, value_range: tuple[float, float] | None) -> Audience:
        """These users, with `changed` in the place of their rows."""
        base = self.base
        if self.aside.size + changed.size > self._room:
            return Audience(replace(self.whole_with(changed), value_range=value_range))
        if value_range != base.value_range:
            base = replace(base, value_range=value_range)
        return Audience(base, self.ids, self.aside.plus(changed))

    def with_ids(self, ids: Ids) -> Audience:
        """These users, and after them new ones that have nothing yet."""
        if "whole" in vars(self):
            return Audience(self.whole, ids)
        return self if ids is self.ids else Audience(self.base, ids, self.aside)

    @cached_property
    def whole(self) -> Fitted:
        """The model with every change in its tables."""
        return self.base if self.aside is NOBODY else self._merged(self.aside.everyone())

    def whole_with(self, changed: Changed) -> Fitted:
        """The model with every change and then these, in tables that nothing else holds."""
        if self.aside is NOBODY:
            return self._merged(changed)
        if changed.size < self._room:
            return self._merged(self.aside.plus(changed).everyone())
        return Audience(self.whole)._merged(changed)

    @property
    def _room(self) -> int:
        return max(MOST_ASIDE, (self.base.user_factors.size + len(self.base.events)) // 8)

    def _merged(self, changed: Changed) -> Fitted:
        base, count = self.base, len(self.ids)
        vectors, biases = grown(base.user_factors, count), grown(base.user_biases, count)
        vectors[changed.rows], biases[changed.rows] = changed.vectors, changed.biases
        offsets = np.pad(base.events.offsets, (0, count - len(base.users)), mode="edge")
        events = history.replaced(replace(base.events, offsets=offsets), changed.rows, changed.events)
        return replace(base, users=self.ids, user_factors=vectors, user_biases=biases, events=events)


def grown(array: np.ndarray, rows: int, fill: bool = False) -> np.ndarray:
    """A copy, with new rows at its end."""
    return np.concatenate([array, np.full((rows - len(array), *array.shape[1:]), fill, array.dtype)])
