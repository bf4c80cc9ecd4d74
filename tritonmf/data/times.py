"""Times of any type as numbers that compare between files: dates become seconds since 1970, in UTC."""

from __future__ import annotations

from typing import Any

import numpy as np

from tritonmf.data.columns import EntryError, as_column, is_text, read_only

TICKS_PER_SECOND = {"ms": 10**3, "us": 10**6, "ns": 10**9}


def as_times(column: Any) -> np.ndarray:
    """Times as int64 if all are whole and as float64 otherwise. Numbers stay as they are."""
    times = as_column(column, "time")
    if not isinstance(times, np.ndarray):
        times = _arrow_times(times)
    if times.dtype.kind in "mM":
        times = _seconds(times)
    if times.dtype.kind not in "iuf":
        raise TypeError(f"The times must be numbers or dates, not {times.dtype}.")
    if times.dtype.kind == "f" and not (finite := np.isfinite(times)).all():
        raise EntryError("the time is missing or not finite.", finite.argmin())
    whole = times.dtype.kind == "i" or (times.dtype.kind == "u" and times.max(initial=0) < 2**63)
    return read_only(times, np.int64 if whole else np.float64)


def _seconds(moments: np.ndarray) -> np.ndarray:
    if (missing := np.isnat(moments)).any():
        raise EntryError("the time is missing.", missing.argmax())
    unit, _ = np.datetime_data(moments.dtype)
    if unit not in TICKS_PER_SECOND:
        return moments.astype(f"{moments.dtype.kind}8[s]").view(np.int64)
    seconds, ticks = np.divmod(moments.view(np.int64), TICKS_PER_SECOND[unit])
    return seconds + ticks / TICKS_PER_SECOND[unit] if ticks.any() else seconds


def _arrow_times(column: Any) -> np.ndarray:
    import pyarrow as pa

    if pa.types.is_dictionary(column.type):
        return as_times(column.cast(column.type.value_type))
    if is_text(column):
        column = column.cast(pa.timestamp("us"))
    if pa.types.is_decimal(column.type):
        return column.cast(pa.float64()).to_numpy()
    return column.to_numpy()


def look_like_times(column: Any) -> bool:
    """Whether a column without a name holds dates, or numbers that are all Unix times from 1973 on."""
    try:
        return bool(len(column) and as_times(column[:1000]).min() >= 10**8)
    except (TypeError, ValueError):
        return False
