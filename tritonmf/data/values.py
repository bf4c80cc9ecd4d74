"""Values of any type as finite float32."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from tritonmf.data.arrow import to_numpy
from tritonmf.data.columns import EntryError, as_column, is_text, read_only
from tritonmf.data.passes import converted, extremes, pieces_of

if TYPE_CHECKING:
    import pyarrow as pa


def as_values(column: Any, decimal: str | None = None) -> np.ndarray:
    """Values as finite float32, with no copy if they are that already."""
    numbers = as_column(column, "value")
    if not isinstance(numbers, np.ndarray):
        numbers = _arrow_numbers(numbers, decimal)
    if numbers.dtype.kind not in "biuf":
        raise TypeError(f"The values must be real numbers, not {numbers.dtype}.")
    values = read_only(converted(numbers, np.float32))
    if len(values) and not all(map(math.isfinite, extremes(pieces_of(values)))):
        position = int(np.isfinite(values).argmin())
        number = numbers[position]
        cause = "is too large for float32" if np.isfinite(number) else "is not a finite number"
        raise EntryError(f"the value {number} {cause}.", position)
    return values


def _arrow_numbers(column: pa.ChunkedArray, decimal: str | None) -> np.ndarray:
    import pyarrow as pa

    from tritonmf.data import numerals

    if pa.types.is_dictionary(column.type):
        return as_values(column.cast(column.type.value_type), decimal)
    if pa.types.is_decimal(column.type):
        return to_numpy(column.cast(pa.float64()))
    if not is_text(column):
        raise TypeError(f"The values must be real numbers, not {column.type}.")
    return numerals.numbers(column.cast(pa.large_string()).combine_chunks(), "value", decimal)
