"""Between NumPy and Arrow without pandas, whose import takes longer than reading a million entries.

`pa.array` and `to_numpy` import it, and so does any function of Arrow's that is given a Python value.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from typing import TYPE_CHECKING

import numpy as np

from tritonmf.data.passes import concatenated

if TYPE_CHECKING:
    import pyarrow as pa


def to_arrow(numbers: np.ndarray) -> pa.Array:
    """An Arrow view of numbers."""
    import pyarrow as pa

    data = pa.py_buffer(np.ascontiguousarray(numbers).data)
    return pa.Array.from_buffers(pa.from_numpy_dtype(numbers.dtype), len(numbers), [None, data])


def binary_array(cells: Sequence[bytes]) -> pa.Array:
    """An Arrow array of these bytes, which come to under 2 GB."""
    import pyarrow as pa

    return pa.Array.from_buffers(pa.binary(), len(cells), _buffers(cells, np.int32))


def string_array(strings: Sequence[str]) -> pa.Array:
    """An Arrow array of these strings."""
    import pyarrow as pa

    cells = list(map(str.encode, strings))
    return pa.Array.from_buffers(pa.large_string(), len(cells), _buffers(cells, np.int64))


def _buffers(cells: Sequence[bytes], offset_type: type) -> list[pa.Buffer | None]:
    import pyarrow as pa

    offsets: np.ndarray = np.fromiter(accumulate(map(len, cells), initial=0), offset_type, len(cells) + 1)
    return [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(cells))]


def to_numpy(column: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """Numbers, truths or timestamps without gaps, as a view where they lie in one piece."""
    import pyarrow as pa

    kind = column.type
    if kind == pa.bool_():
        return to_numpy(column.cast(pa.uint8())).view(bool)
    if pa.types.is_timestamp(kind):
        dtype = f"M8[{kind.unit}]"
    else:
        letter = "f" if pa.types.is_floating(kind) else "i" if pa.types.is_signed_integer(kind) else "u"
        dtype = f"{letter}{kind.byte_width}"
    pieces = [
        np.frombuffer(chunk.buffers()[1], dtype, len(chunk), chunk.offset * kind.byte_width)
        for chunk in getattr(column, "chunks", [column])
        if len(chunk)
    ]
    return pieces[0] if len(pieces) == 1 else concatenated(pieces, dtype)
