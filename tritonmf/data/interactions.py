"""`Interactions`: who did what with which item, and the ways to get them."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

import numpy as np

from tritonmf.data import entries, frames, splits
from tritonmf.data.columns import is_tensor, read_only
from tritonmf.data.entries import Entries
from tritonmf.data.ids import Ids
from tritonmf.data.passes import all_below, converted
from tritonmf.data.readers.options import Options
from tritonmf.data.roles import Choice
from tritonmf.data.times import as_times
from tritonmf.data.values import as_values

if TYPE_CHECKING:
    import pandas as pd


class Interactions:
    """Entries of (user, item), each with an optional value and time. Repeated pairs are kept.

    Ids are strings or integers of up to 64 bits, in any order and with gaps. They are stored once,
    sorted, in `user_index` and `item_index`, and each entry holds an int32 code for either side.
    `values` is float32. `times` is int64 or float64, and dates become seconds since 1970 in UTC.
    `source` reports the columns that were used and ignored, if the entries came from a table.

    All arrays are read-only. Where the caller's array has the right form already, it is not copied.
    """

    def __init__(self, users: Any, items: Any, values: Any = None, times: Any = None) -> None:
        self._hold(entries.from_columns(users, items, values, times))

    def _hold(self, parts: Entries) -> None:
        columns = dict(zip(("users", "items", "values", "times"), parts[2:6], strict=True))
        lengths = {name: len(column) for name, column in columns.items() if column is not None}
        if len(set(lengths.values())) > 1:
            listed = ", ".join(f"{length:,} {name}" for name, length in lengths.items())
            raise ValueError(f"The columns must have the same length, but there are {listed}.")
        self.user_index = parts.user_index
        self.item_index = parts.item_index
        self.user_codes = read_only(converted(parts.user_codes, np.int32))
        self.item_codes = read_only(converted(parts.item_codes, np.int32))
        self.values = None if parts.values is None else read_only(parts.values)
        self.times = None if parts.times is None else read_only(parts.times)
        self.source = parts.source

    @classmethod
    def from_entries(cls, parts: Entries) -> Interactions:
        """Interactions from parts that are checked already."""
        data = cls.__new__(cls)
        data._hold(parts)
        return data

    @classmethod
    def from_codes(
        cls,
        user_index: Ids,
        item_index: Ids,
        user_codes: np.ndarray,
        item_codes: np.ndarray,
        values: Any = None,
        times: Any = None,
    ) -> Interactions:
        """Interactions from positions in given ids. Ids without entries are kept."""
        user_codes, item_codes = np.asarray(user_codes), np.asarray(item_codes)
        for side, index, codes in (("user", user_index, user_codes), ("item", item_index, item_codes)):
            if not all_below(codes, len(index)):
                raise ValueError(f"The {side} codes must be positions among the {len(index):,} {side} ids.")
        values = None if values is None else as_values(values)
        times = None if times is None else as_times(times)
        return cls.from_entries(Entries(user_index, item_index, user_codes, item_codes, values, times))

    @classmethod
    def from_frame(
        cls,
        frame: Any,
        user: Choice = None,
        item: Choice = None,
        value: Choice = None,
        time: Choice = None,
        *,
        dayfirst: bool | None = None,
    ) -> Interactions:
        """Interactions from a pandas, Polars or Arrow table, or a dict of columns.

        Columns that are not named are found by their usual names. `value=False` and `time=False` go without.
        `dayfirst` settles dates that are text such as 01/02/2024.
        """
        return cls.from_entries(
            frames.from_frame(frame, {"user": user, "item": item, "value": value, "time": time}, dayfirst)
        )

    @property
    def shape(self) -> tuple[int, int]:
        """The number of users and of items."""
        return len(self.user_index), len(self.item_index)

    @property
    def users(self) -> np.ndarray:
        """The user id of each entry."""
        return self.user_index.take(self.user_codes)

    @property
    def items(self) -> np.ndarray:
        """The item id of each entry."""
        return self.item_index.take(self.item_codes)

    @property
    def user_ids(self) -> np.ndarray:
        """The distinct user ids, in row order."""
        return self.user_index.array

    @property
    def item_ids(self) -> np.ndarray:
        """The distinct item ids, in column order."""
        return self.item_index.array

    def __len__(self) -> int:
        return len(self.user_codes)

    def __getitem__(self, selection: Any) -> Interactions:
        """The entries that a mask, a slice or positions pick. Ids left without entries are dropped."""
        if not isinstance(selection, slice):
            selection = self._checked(selection)
        user_index, user_codes = _compact(self.user_index, self.user_codes[selection])
        item_index, item_codes = _compact(self.item_index, self.item_codes[selection])
        values, times = (
            None if column is None else column[selection] for column in (self.values, self.times)
        )
        return self.from_entries(Entries(user_index, item_index, user_codes, item_codes, values, times))

    def _checked(self, selection: Any) -> np.ndarray:
        array = np.asarray(selection)
        if array.ndim != 1 or (array.dtype.kind not in "biu" and len(array)):
            raise TypeError("Select entries with a boolean mask, a slice or an array of positions.")
        if array.dtype.kind == "b" and len(array) != len(self):
            raise ValueError(f"The mask has {len(array):,} elements for {len(self):,} entries.")
        return array if len(array) else array.astype(np.int64)

    def split(
        self, test_size: float = 0.2, seed: int = 0, by: str = "entry", *, at: Any = None
    ) -> tuple[Interactions, Interactions]:
        """Return `(train, test)`.

        `by="entry"` holds out a share of all entries and `by="user"` a share of each user's, never
        their last; both keep a repeated pair on one side. `by="time"` holds out everything from one
        instant on: `at`, or the one that leaves `test_size` of the entries.
        """
        mask = splits.held_out(self._parts(), test_size, seed, by, at)
        return self[~mask], self[mask]

    def to_pandas(self) -> pd.DataFrame:
        """A frame with the columns user and item, and value and time where there are any."""
        import pandas as pd

        columns = {"user": self.users, "item": self.items, "value": self.values, "time": self.times}
        return pd.DataFrame({name: column for name, column in columns.items() if column is not None})

    def _parts(self) -> Entries:
        return Entries(*(getattr(self, name) for name in Entries._fields))

    def __reduce__(self) -> tuple[Any, ...]:
        return self.from_entries, (self._parts(),)

    def __repr__(self) -> str:
        size = f"{len(self):,} entries, {self.shape[0]:,} users × {self.shape[1]:,} items"
        return f"Interactions({size}; {self.source})" if self.source else f"Interactions({size})"


def _compact(index: Ids, codes: np.ndarray) -> tuple[Ids, np.ndarray]:
    used, codes = Ids.encode(codes)
    return (index if len(used) == len(index) else index.subset(used.array)), codes


def as_interactions(data: Any) -> Interactions:
    """Interactions from a path, a data frame, a SciPy sparse matrix or a torch sparse tensor."""
    if isinstance(data, Interactions):
        return data
    if isinstance(data, str | os.PathLike):
        from tritonmf.data.readers.formats import read_entries

        return Interactions.from_entries(read_entries(data, Options()))
    if hasattr(type(data), "tocoo"):
        return Interactions.from_entries(entries.from_scipy(data))
    if is_tensor(data):
        return Interactions.from_entries(entries.from_torch(data))
    if frames.is_frame(data):
        return Interactions.from_frame(data)
    raise TypeError(
        f"Expected Interactions, a path, a data frame or a sparse matrix, not {type(data).__name__}. "
        "Give columns as Interactions(users, items, values), and a dense matrix as "
        "scipy.sparse.csr_array(matrix)."
    )
