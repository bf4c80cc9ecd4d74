"""Checks on what callers pass, and the way from their ids to row numbers."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from tritonmf.data.columns import take
from tritonmf.data.ids import FEW, Ids
from tritonmf.data.interactions import Interactions

UNKNOWN = ("error", "baseline", "skip")


def checked_k(k: Any) -> int:
    if isinstance(k, bool) or not isinstance(k, (int, np.integer)):
        raise TypeError(f"k must be a whole number, not {k!r}")
    if k < 1:
        raise ValueError(f"k must be at least 1, not {k}")
    return int(k)


def check_flag(name: str, value: Any) -> None:
    if not isinstance(value, (bool, np.bool_)):
        raise TypeError(f"{name} must be True or False, not {value!r:.60}")


def check_unknown(unknown: Any, choices: tuple[str, ...] = UNKNOWN) -> None:
    if not isinstance(unknown, str) or unknown not in choices:
        raise ValueError(f"unknown must be {' or '.join(map(repr, choices))}, not {unknown!r}")


def check_values(data: Interactions, implicit: bool) -> None:
    if data.values is None and not implicit and len(data):
        raise ValueError("a rating model needs values, and this data has none: name their column with value=")


def is_one_id(ids: Any) -> bool:
    return isinstance(ids, str | bytes | int) or not hasattr(ids, "__iter__") or getattr(ids, "ndim", 1) == 0


def id_list(ids: Any) -> Any:
    """One id or many, as a column."""
    if is_one_id(ids):
        return [ids.item() if isinstance(ids, np.ndarray) else ids]
    if hasattr(ids, "columns") or isinstance(ids, Interactions) or getattr(ids, "ndim", 1) > 1:
        raise TypeError(f"expected one id or a flat list of ids, not a table ({type(ids).__name__})")
    return list(ids) if isinstance(ids, Iterator) or not hasattr(ids, "__getitem__") else ids


def unknown_id(side: str, name: Any, count: int) -> KeyError:
    name = name.item() if isinstance(name, np.generic) else name
    return KeyError(
        f"the model has no {side} {name!r}" + (f" ({count:,} ids are unknown)" if count > 1 else "")
    )


def any_unknown(rows: np.ndarray) -> bool:
    """Whether a row is -1. On a few rows `argmin` takes a fifth of the time of `min`."""
    if len(rows) > FEW:
        return bool(rows.min() < 0)
    return len(rows) > 0 and rows.item(rows.argmin()) < 0


def is_range(index: Ids) -> bool:
    """Whether each id is its own row number, as those of a sparse matrix are."""
    arrays = index.to_arrays()
    if "order" in arrays or (numbers := arrays.get("numbers")) is None:
        return False
    return len(numbers) > 0 and numbers.item(0) == 0 and numbers.item(-1) == len(numbers) - 1


def within_range(theirs: Ids, index: Ids) -> bool:
    """Whether both are row numbers, and `index` has all of theirs."""
    return len(theirs) <= len(index) and is_range(theirs) and is_range(index)


def _are_rows(index: Ids, ids: Any) -> bool:
    if type(ids) is not np.ndarray or ids.dtype not in (np.int32, np.int64) or not is_range(index):
        return False
    return bool(ids.view(f"u{ids.itemsize}").max(initial=0) < len(index))


def rows_of(index: Ids, ids: Any, side: str, unknown: str = "error") -> np.ndarray:
    """The row of each id in a column, which may be that column itself. An unknown id raises, or gets -1."""
    if _are_rows(index, ids):
        return ids
    rows = index.find(ids)
    if unknown == "error" and any_unknown(rows):
        raise unknown_id(side, np.asarray(ids, dtype=object)[rows.argmin()], int(np.count_nonzero(rows < 0)))
    return rows


def recode(index: Ids, theirs: Ids, codes: np.ndarray, side: str, unknown: str = "error") -> np.ndarray:
    """Positions among their ids as int32 rows of `index`. An unknown id raises, or gets -1."""
    if theirs is index or within_range(theirs, index):
        return codes
    if len(codes) < len(theirs) // 8:  # such as one row of a wide matrix
        rows = index.find(theirs.take(codes)).astype(np.int32)
    else:
        rows = take(index.find(theirs).astype(np.int32), codes)
    if unknown == "error" and rows.min(initial=0) < 0:
        missing = np.unique(codes[rows < 0])
        raise unknown_id(side, theirs.take(missing[:1])[0], len(missing))
    return rows
