"""Columns of any origin as NumPy or Arrow arrays, and the checks on values.

pyarrow is imported only when a column needs it, so that NumPy input and loaded models do without it.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, SupportsInt

import numpy as np

from tritonmf.data.arrow import to_numpy
from tritonmf.data.passes import PIECE, assembled, pieces_of

if TYPE_CHECKING:
    import pyarrow as pa

# Entries handled at a time, which keeps NumPy's temporaries within a few megabytes.
CHUNK = 1 << 20


class EntryError(ValueError):
    """One entry is bad. It carries the position, which a reader turns into a line of the file."""

    def __init__(self, problem: str, position: SupportsInt) -> None:
        super().__init__(problem, position)
        self.problem = problem
        self.position = int(position)

    def __str__(self) -> str:
        return f"At position {self.position}: {self.problem}"


@contextmanager
def at_first_use(codes: Any) -> Iterator[None]:
    """Move an error about a distinct element to the first entry that has its code."""
    try:
        yield
    except EntryError as error:
        raise EntryError(error.problem, int((np.asarray(codes) == error.position).argmax())) from None


def quoted(text: str) -> str:
    """A user's text for a message: on one line, and cut short."""
    return repr(text if len(text) <= 60 else text[:57] + "...")


def chunks(length: int) -> Iterator[slice]:
    """Slices that cover `length` entries, `CHUNK` at a time."""
    return (slice(start, min(start + CHUNK, length)) for start in range(0, length, CHUNK))


def read_only(array: np.ndarray, dtype: Any = None) -> np.ndarray:
    """A contiguous view that cannot be written, copied only if the layout or the type differs."""
    view = np.ascontiguousarray(array, dtype=dtype).view(np.ndarray)
    view.flags.writeable = False
    return view


def take(table: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """`table[codes]` without widening all the codes to 64 bits at once."""
    if 0 < len(codes) <= PIECE:
        return table.take(codes)
    pieces = pieces_of(codes)
    return assembled(pieces, table.dtype, lambda place, part: np.copyto(part, table.take(pieces[place])))


def first_empty(text: pa.Array) -> int | None:
    """The position of the first empty string, if there is one."""
    import pyarrow.compute as pc

    lengths = to_numpy(pc.binary_length(text))
    return None if lengths.all() else int(lengths.argmin())


def is_tensor(thing: Any) -> bool:
    """Whether this is a torch tensor, without importing torch."""
    return isinstance(thing, getattr(sys.modules.get("torch"), "Tensor", ()))


def as_column(column: Any, name: str) -> np.ndarray | pa.ChunkedArray:
    """A sequence as a NumPy array of numbers or times without gaps, or else as an Arrow array."""
    if is_tensor(column):
        column = column.detach().cpu()
        column = (column.float() if str(column.dtype) == "torch.bfloat16" else column).numpy()
    if isinstance(column, str | bytes | dict | set | frozenset) or not hasattr(column, "__len__"):
        raise TypeError(f"The {name}s must be a list, an array or a series, not {type(column).__name__}.")
    if getattr(column, "ndim", 1) != 1:
        raise ValueError(f"The {name}s must be one column, not an array of shape {tuple(column.shape)}.")
    if np.ma.is_masked(column):
        raise EntryError(f"the {name} is missing.", np.ma.getmaskarray(column).argmax())
    dtype = getattr(column, "dtype", None)
    if isinstance(dtype, np.dtype) and dtype.kind in "biufcmM":
        return np.asarray(column)
    return _arrow_column(column, name)


def _arrow_column(column: Any, name: str) -> np.ndarray | pa.ChunkedArray:
    import pyarrow as pa
    import pyarrow.compute as pc

    column = _chunked(column)
    if pa.types.is_string_view(column.type):
        column = column.cast(pa.large_string())
    if column.null_count:
        raise EntryError(f"the {name} is missing.", pc.index(column.is_null(), True).as_py())
    if len(column) == 0:
        return np.empty(0, np.int64)
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type) or column.type == pa.bool_():
        return to_numpy(column)
    return column


def _chunked(column: Any) -> pa.ChunkedArray:
    import pyarrow as pa

    if hasattr(column, "to_arrow"):
        column = column.to_arrow()
    if isinstance(getattr(column, "dtype", None), np.dtypes.StringDType):
        column = column.tolist()
    if not isinstance(column, pa.Array | pa.ChunkedArray):
        try:
            column = pa.array(column, from_pandas=True)
        except (pa.ArrowException, OverflowError, TypeError):
            # Python objects of several types, or integers past int64.
            column = _mixed_objects(list(column))
    return column if isinstance(column, pa.ChunkedArray) else pa.chunked_array([column])


def _mixed_objects(objects: list[Any]) -> pa.Array:
    import pyarrow as pa

    if all(isinstance(each, int | np.integer) and 0 <= each < 2**64 for each in objects):
        return pa.array([int(each) for each in objects], pa.uint64())
    return pa.array([spelling(each) for each in objects], pa.large_string())


def spelling(thing: Any) -> str | None:
    """How one Python object is written, or None if it stands for nothing."""
    if isinstance(thing, (str, int, np.integer)):
        return str(thing)
    if is_tensor(thing):
        thing = thing.item()
    if thing is None or type(thing).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(thing, float | np.floating):
        if thing != thing:
            return None
        return str(int(thing)) if float(thing).is_integer() and abs(float(thing)) < 2**53 else str(thing)
    if isinstance(thing, list | tuple | dict | set | np.ndarray):
        raise TypeError(f"Expected a string or a number, not the {type(thing).__name__} {thing!r:.60}.")
    return thing.decode() if isinstance(thing, bytes) else str(thing)


def is_text(column: pa.Array | pa.ChunkedArray | pa.Field) -> bool:
    """Whether an Arrow array or field holds strings."""
    import pyarrow as pa

    return column.type in (pa.string(), pa.large_string(), pa.string_view())


def first_uncastable(column: pa.Array | pa.ChunkedArray, to: pa.DataType) -> int:
    """The position of the first element that Arrow cannot cast, in a column that holds one."""
    import pyarrow as pa

    low, high = 0, len(column)
    while high - low > 1:
        middle = (low + high) // 2
        try:
            column[low:middle].cast(to)
            low = middle
        except pa.ArrowInvalid:
            high = middle
    return low
