"""Callers' data as `Events` in a model's row numbers."""

from __future__ import annotations

from typing import Any

import numpy as np

from tritonmf.data.events import Events
from tritonmf.data.ids import Ids
from tritonmf.data.interactions import as_interactions
from tritonmf.serving import history
from tritonmf.serving.arguments import check_values, is_range
from tritonmf.serving.state import Fitted

LARGEST_VALUE = float(np.finfo(np.float32).max)


def by_own_user(data: Any, fitted: Fitted, unknown: str) -> tuple[Ids, Events]:
    """The users of the data, and their events on the model's items."""
    if (events := _viewed(data, fitted.items)) is not None:
        return Ids.range(len(events.offsets) - 1), events
    data = as_interactions(data)
    check_values(data, fitted.objective.implicit)
    return data.user_index, history.events_of(data, data.user_index, fitted.items, unknown)


def by_fitted_user(data: Any, fitted: Fitted) -> Events:
    """The events of each of the model's users. An unknown id raises KeyError."""
    fits = is_range(fitted.users) and getattr(data, "shape", ())[:1] == (len(fitted.users),)
    if fits and (events := _viewed(data, fitted.items)) is not None:
        return events
    data = as_interactions(data)
    check_values(data, fitted.objective.implicit)
    return history.events_of(data, fitted.users, fitted.items)


def _viewed(matrix: Any, items: Ids) -> Events | None:
    """A sound and sorted CSR matrix on the model's own columns is events already.

    For anything else this is None, and `Interactions` converts it or says what is wrong. The matrix's own
    flags are not believed, since kernels check no bounds.
    """
    if not (hasattr(type(matrix), "tocoo") and matrix.format == "csr" and is_range(items)):
        return None
    shape, offsets, columns, values = matrix.shape, matrix.indptr, matrix.indices, matrix.data
    if len(shape) != 2 or len(offsets) != shape[0] + 1 or values.dtype.kind not in "biuf":
        return None
    if offsets.item(0) or not 0 < offsets.item(-1) == len(columns) == len(values):
        return None
    if shape[0] > 1 and (offsets[1:] < offsets[:-1]).any():
        return None
    if columns.item(columns.argmin()) < 0 or columns.item(columns.argmax()) >= min(shape[1], len(items)):
        return None
    if not all(abs(values.item(place)) <= LARGEST_VALUE for place in (values.argmin(), values.argmax())):
        return None
    falls = np.empty(len(columns) + 1, bool)
    np.less(columns[1:], columns[:-1], out=falls[1:-1])
    falls[offsets] = False
    if np.count_nonzero(falls):
        return None
    return Events(
        offsets.astype(np.int64),
        np.ascontiguousarray(columns, np.int32),
        np.ascontiguousarray(values, np.float32),
    )
