"""The distinct ids of one side, in row order, and the way from an id back to its row."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from bisect import bisect_left
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from tritonmf.data import encoding
from tritonmf.data.arrow import to_arrow, to_numpy
from tritonmf.data.columns import EntryError, is_tensor, read_only, spelling, take

if TYPE_CHECKING:
    import pyarrow as pa

# Up to this many ids are looked up one by one, which needs no set-up and no pyarrow.
FEW = 256
# Up to this many strings are all decoded on first use, in about 10 ms, which speeds up every later call.
SHORT = 1 << 16
_INTEGER = re.compile(encoding.INTEGER)


class Ids(ABC):
    """Distinct integers or strings, each with a position. Immutable, so threads may share it.

    An id is its spelling: "7" and 7 are the same id, and "007" is another.
    """

    # The positions in ascending order of id, or None if the ids ascend already.
    _order: np.ndarray | None

    @staticmethod
    def encode(column: Any, name: str = "id") -> tuple[Ids, np.ndarray]:
        """A column's distinct ids, sorted, and each entry's position in them as int32."""
        distinct, codes = encoding.encode(column, name)
        return Ids.ascending(distinct), codes

    @staticmethod
    def ascending(distinct: np.ndarray | pa.Array) -> Ids:
        """Ids that are known to be distinct and sorted: 64-bit integers, or Arrow's large strings."""
        return _wrap(distinct, None)

    @staticmethod
    def range(count: int) -> Ids:
        """The ids 0 to `count` - 1."""
        if count > encoding.MOST_IDS:
            raise ValueError(f"{count:,} ids on one side are more than the limit of {encoding.MOST_IDS:,}.")
        return _IntegerIds(np.arange(count, dtype=np.int64), None)

    @staticmethod
    def of(array: Any) -> Ids:
        """These distinct ids, in this order."""
        if isinstance(array, Ids):
            return array
        distinct, codes = Ids.encode(array)
        if len(distinct) < len(codes):
            repeated = distinct.take([np.bincount(codes).argmax()]).tolist()[0]
            raise ValueError(f"The ids must be distinct, but {repeated!r} occurs more than once.")
        return distinct.subset(codes)

    @staticmethod
    def from_arrays(arrays: dict[str, np.ndarray]) -> Ids:
        """The ids that `to_arrays` took apart. The arrays are used in place."""
        if "numbers" in arrays:
            return _IntegerIds(arrays["numbers"], arrays.get("order"))
        return _TextIds(arrays["text"], arrays["offsets"], arrays.get("order"))

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Plain numeric arrays that hold the ids and their search order."""
        return self._arrays() | ({} if self._order is None else {"order": self._order})

    @property
    @abstractmethod
    def array(self) -> np.ndarray:
        """All the ids: int64, uint64 if one needs it, or an object array of strings."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def take(self, positions: Any) -> np.ndarray:
        """`array[positions]`, without decoding every string for the sake of a few."""

    @abstractmethod
    def to_arrow(self) -> pa.Array:
        """All the ids as an Arrow array, without a copy."""

    def one_beginning_with(self, signs: bytes) -> str | None:
        """A string among the ids whose first character is one of these, if there is one."""
        return None

    def categories(self, positions: np.ndarray) -> pa.DictionaryArray:
        """The ids at these positions as a categorical column, which has no Python object for an entry."""
        import pyarrow as pa

        return pa.DictionaryArray.from_arrays(to_arrow(positions), self.to_arrow())

    def find(self, ids: Any) -> np.ndarray:
        """The position of each id as int64, or -1 where it is unknown."""
        if isinstance(ids, Ids):
            return np.arange(len(self), dtype=np.int64) if ids is self else self._find_distinct(ids)
        if isinstance(ids, str | bytes) or not hasattr(ids, "__len__"):
            raise TypeError(f"Expected a list or an array of ids, not {type(ids).__name__}.")
        if isinstance(ids, set | frozenset):
            ids = list(ids)
        if len(ids) <= FEW:
            return self._find_each(ids)
        try:
            distinct, codes = Ids.encode(ids)
        except EntryError:
            # Something in there, such as None, is no id at all: it alone is unknown.
            return self._find_each(ids)
        return take(self._find_distinct(distinct), codes)

    def find_one(self, one: Any) -> int:
        """The position of one id, or -1."""
        written = spelling(one)
        return -1 if written is None else self._find_one(written)

    def extend(self, other: Ids) -> Ids:
        """These ids where they are, then those of `other` that are new. A mix becomes strings."""
        new = np.flatnonzero(self.find(other) < 0)
        if len(new) == 0:
            return self
        import pyarrow as pa
        import pyarrow.compute as pc

        added = other.subset(new)
        if len(self) == 0:
            return added
        mine, theirs = self.to_arrow(), added.to_arrow()
        if mine.type != theirs.type:
            text = pa.concat_arrays([mine.cast(pa.large_string()), theirs.cast(pa.large_string())])
            numbers = encoding.integers_as_written(text) if isinstance(self, _IntegerIds) else None
            return Ids.of(text if numbers is None else numbers)
        both = pa.concat_arrays([mine, theirs])
        order = to_numpy(pc.array_sort_indices(both)).astype(np.int32)
        return _wrap(to_numpy(both) if isinstance(self, _IntegerIds) else both, order)

    def subset(self, positions: np.ndarray) -> Ids:
        """The ids at these distinct positions, in that order."""
        ranks = positions if self._order is None else np.argsort(self._order)[positions]
        order = None if np.all(ranks[1:] > ranks[:-1]) else np.argsort(ranks).astype(np.int32)
        if isinstance(self, _IntegerIds):
            return _wrap(self.array[positions], order)
        return _wrap(self.to_arrow().take(to_arrow(positions)), order)

    def __reduce__(self) -> tuple[Any, ...]:
        return Ids.from_arrays, (self.to_arrays(),)

    def __repr__(self) -> str:
        first = ", ".join(map(repr, self.take(np.arange(min(len(self), 4))).tolist()))
        return f"Ids({len(self):,}: {first}{', ...' if len(self) > 4 else ''})"

    def _find_each(self, ids: Any) -> np.ndarray:
        if hasattr(ids, "to_pylist"):
            ids = ids.to_pylist()
        elif is_tensor(ids) or isinstance(ids, np.ndarray):
            ids = ids.tolist()
        return np.array([self.find_one(each) for each in ids], np.int64)

    @abstractmethod
    def _arrays(self) -> dict[str, np.ndarray]: ...

    @abstractmethod
    def _find_one(self, written: str) -> int: ...

    @abstractmethod
    def _find_distinct(self, other: Ids) -> np.ndarray: ...

    def _find_by_spelling(self, other: Ids) -> np.ndarray:
        # Hashing one of our ids costs about a hundredth of one binary search in Python.
        if len(other) <= max(FEW, len(self) // 100):
            return self._find_each(other.array)
        import pyarrow as pa
        import pyarrow.compute as pc

        theirs, ours = (ids.to_arrow().cast(pa.large_string()) for ids in (other, self))
        (unknown,) = to_arrow(np.array([-1], np.int32))
        return to_numpy(pc.index_in(theirs, ours).fill_null(unknown)).astype(np.int64)


class _IntegerIds(Ids):
    def __init__(self, numbers: np.ndarray, order: np.ndarray | None) -> None:
        self._numbers = read_only(numbers)
        self._order = order

    @property
    def array(self) -> np.ndarray:
        return self._numbers

    def __len__(self) -> int:
        return len(self._numbers)

    def take(self, positions: Any) -> np.ndarray:
        return take(self._numbers, np.asarray(positions))

    def to_arrow(self) -> pa.Array:
        return to_arrow(self._numbers)

    @cached_property
    def _ascending(self) -> np.ndarray:
        return self._numbers if self._order is None else self._numbers[self._order]

    def _arrays(self) -> dict[str, np.ndarray]:
        return {"numbers": self._numbers}

    def _find_one(self, written: str) -> int:
        if not _INTEGER.fullmatch(written):
            return -1
        number, ascending = int(written), self._ascending.data
        rank = bisect_left(ascending, number)
        if rank == len(ascending) or ascending[rank] != number:
            return -1
        return rank if self._order is None else self._order.item(rank)

    def _find_distinct(self, other: Ids) -> np.ndarray:
        if not isinstance(other, _IntegerIds) or len(self) == 0:
            return self._find_by_spelling(other)
        numbers = other.array.astype(self._numbers.dtype)
        ranks = np.minimum(self._ascending.searchsorted(numbers), len(self) - 1)
        found = (self._ascending[ranks] == numbers) & ((numbers < 0) == (other.array < 0))
        return np.where(found, ranks if self._order is None else self._order[ranks], -1).astype(np.int64)


class _TextIds(Ids):
    """Strings as Arrow lays them out: UTF-8 end to end, and where each one starts."""

    def __init__(self, text: np.ndarray, offsets: np.ndarray, order: np.ndarray | None) -> None:
        self._text = read_only(text)
        self._offsets = read_only(offsets)
        self._order = order

    @cached_property
    def array(self) -> np.ndarray:
        text, offsets = self._text.tobytes(), self._offsets.tolist()
        strings = [text[start:end].decode() for start, end in pairwise(offsets)]
        return read_only(np.array(strings, dtype=object))

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def take(self, positions: Any) -> np.ndarray:
        positions = np.asarray(positions)
        if "array" in self.__dict__ or len(self) <= max(SHORT, 8 * len(positions)):
            return take(self.array, positions)
        rows = range(len(self))
        return np.array([self._bytes(rows[each]).decode() for each in positions.tolist()], dtype=object)

    def to_arrow(self) -> pa.Array:
        import pyarrow as pa

        return pa.LargeStringArray.from_buffers(
            len(self), pa.py_buffer(self._offsets), pa.py_buffer(self._text)
        )

    def one_beginning_with(self, signs: bytes) -> str | None:
        found = np.flatnonzero(np.isin(self._text[self._offsets[:-1]], list(signs)))
        return self._bytes(found[0]).decode() if len(found) else None

    def _arrays(self) -> dict[str, np.ndarray]:
        return {"text": self._text, "offsets": self._offsets}

    def _bytes(self, position: int) -> bytes:
        return self._text[self._offsets.item(position) : self._offsets.item(position + 1)].tobytes()

    def _find_one(self, written: str) -> int:
        order: Any = range(len(self)) if self._order is None else self._order.data
        # UTF-8 sorts as the strings do.
        short = len(order) <= SHORT
        key: Any = self.array.item if short else self._bytes
        wanted = written if short else written.encode(errors="surrogatepass")
        rank = bisect_left(order, wanted, key=key)
        return order[rank] if rank < len(order) and key(order[rank]) == wanted else -1

    def _find_distinct(self, other: Ids) -> np.ndarray:
        return self._find_by_spelling(other)


def _wrap(ids: np.ndarray | pa.Array, order: np.ndarray | None) -> Ids:
    if isinstance(ids, np.ndarray):
        return _IntegerIds(ids, order)
    _, offset_buffer, text_buffer = ids.buffers()
    offsets = np.frombuffer(offset_buffer, np.int64)[ids.offset : ids.offset + len(ids) + 1]
    text = np.frombuffer(text_buffer, np.uint8)[offsets[0] : offsets[-1]]
    return _TextIds(text, offsets - offsets[0], order)
