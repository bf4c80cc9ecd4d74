"""Times of any type as numbers that compare between files: dates become seconds since 1970, in UTC."""

from __future__ import annotations

import math
import re
from typing import TYPE_CHECKING, Any

import numpy as np

from tritonmf.data.arrow import to_numpy
from tritonmf.data.columns import EntryError, as_column, at_first_use, is_text, read_only, take
from tritonmf.data.passes import converted, extremes, pieces_of

if TYPE_CHECKING:
    import pyarrow as pa

TICKS_PER_SECOND = {"ms": 10**3, "us": 10**6, "ns": 10**9}
# A Unix time from 1973 on, in seconds or finer, or a date such as 20240301.
NUMERIC_TIME = re.compile(
    r"\d{9,19}([.,]\d*)?|\d([.,]\d+)?[eE]\+?(0?[89]|1\d)|(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d"
)


def as_times(column: Any, dayfirst: bool | None = None, decimal: str | None = None) -> np.ndarray:
    """Times as int64 if all are whole and as float64 otherwise. Numbers keep their unit."""
    times = as_column(column, "time")
    if not isinstance(times, np.ndarray):
        times = _arrow_times(times, dayfirst, decimal)
    if times.dtype.kind in "mM":
        times = _seconds(times)
    if times.dtype.kind not in "iuf":
        raise TypeError(f"The times must be numbers or dates, not {times.dtype}.")
    earliest, latest = extremes(pieces_of(times)) if len(times) else (0, 0)
    if not (math.isfinite(earliest) and math.isfinite(latest)):
        raise EntryError("the time is missing or not finite.", np.isfinite(times).argmin())
    small = -(2**63) <= earliest <= latest < 2**63
    whole = times.dtype.kind != "f" or all((piece == np.floor(piece)).all() for piece in pieces_of(times))
    return read_only(converted(times, np.int64 if small and whole else np.float64))


def _seconds(moments: np.ndarray) -> np.ndarray:
    if (missing := np.isnat(moments)).any():
        raise EntryError("the time is missing.", missing.argmax())
    unit, _ = np.datetime_data(moments.dtype)
    if unit not in TICKS_PER_SECOND:
        return moments.astype(f"{moments.dtype.kind}8[s]").view(np.int64)
    seconds, ticks = np.divmod(moments.view(np.int64), TICKS_PER_SECOND[unit])
    return seconds + ticks / TICKS_PER_SECOND[unit] if ticks.any() else seconds


def _arrow_times(column: pa.ChunkedArray, dayfirst: bool | None, decimal: str | None) -> np.ndarray:
    import pyarrow as pa

    if pa.types.is_dictionary(column.type):
        return as_times(column.cast(column.type.value_type), dayfirst, decimal)
    if pa.types.is_decimal(column.type):
        return to_numpy(column.cast(pa.float64()))
    if not is_text(column):
        return to_numpy(column) if pa.types.is_timestamp(column.type) else column.to_numpy()
    if (times := regular_times(column)) is not None:
        return times
    encoded = column.cast(pa.large_string()).dictionary_encode().combine_chunks()
    with at_first_use(encoded.indices):
        return take(_spelled_times(encoded.dictionary, dayfirst, decimal), to_numpy(encoded.indices))


def regular_times(text: pa.Array | pa.ChunkedArray) -> np.ndarray | None:
    """The times if they are all integers or all ISO 8601: spellings that no other row bears on."""
    import pyarrow as pa

    from tritonmf.data.dates import iso_moments

    try:
        text[:1].cast(pa.int64())
        return to_numpy(text.cast(pa.int64()))
    except pa.ArrowInvalid:
        moments = iso_moments(text)
        return None if moments is None else _seconds(moments)


def _spelled_times(text: pa.Array, dayfirst: bool | None, decimal: str | None) -> np.ndarray:
    import pyarrow.compute as pc

    from tritonmf.data import dates, numerals

    text = pc.utf8_trim_whitespace(text)
    if (times := regular_times(text)) is not None:
        return times
    if numerals.is_number(text[0].as_py()):
        return numerals.numbers(text, "time", decimal)
    return _seconds(dates.moments(text, dayfirst))


def look_like_times(cells: list[str]) -> bool:
    """Whether most cells from a column without a name are dates or Unix times."""
    from tritonmf.data.dates import is_date

    return 2 * sum(bool(NUMERIC_TIME.fullmatch(cell.strip())) or is_date(cell) for cell in cells) > len(cells)
