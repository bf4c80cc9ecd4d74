"""From a column of ids to its distinct ids, sorted, and an int32 code for each entry."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from tritonmf.cpu.threads import run_chunks
from tritonmf.data.columns import EntryError, as_column, chunks, is_text, take

if TYPE_CHECKING:
    import pyarrow as pa

# The one way in which an integer is written: no plus, no leading zero, no "-0".
INTEGER = r"^(0|-?[1-9][0-9]{0,19})$"
MOST_IDS = 2**31 - 1


def encode(column: Any, name: str) -> tuple[np.ndarray | pa.Array, np.ndarray]:
    """The sorted distinct ids, as NumPy integers or Arrow strings, and each entry's position in them."""
    column = as_column(column, name)
    if isinstance(column, np.ndarray):
        return _encode_integers(_integers(column, name))
    return _encode_arrow(column, name)


def _integers(column: np.ndarray, name: str) -> np.ndarray:
    if column.dtype.kind in "iu":
        return column.astype(column.dtype.newbyteorder("="), copy=False)
    if column.dtype.kind != "f":
        raise TypeError(f"The {name}s must be strings or integers, not {column.dtype}.")
    # From here on, two integers can share one float.
    exact = 2.0 ** (np.finfo(column.dtype).nmant + 1)
    good = (np.abs(column) < exact) & (column == np.floor(column))
    if not good.all():
        position = int(good.argmin())
        number = column[position]
        problem = (
            "is missing" if np.isnan(number) else f"{number} is not an integer that a float holds exactly"
        )
        raise EntryError(f"the {name} {problem}.", position)
    return column.astype(np.int64)


def _encode_integers(column: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if len(column) == 0:
        return np.empty(0, np.int64), np.empty(0, np.int32)
    return encode_pieces([column[part] for part in chunks(len(column))], column)


def encode_pieces(pieces: list[np.ndarray], whole: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """`encode` for integers in pieces. If they are parts of `whole`, that may serve as the codes."""
    low, high = min(int(piece.min()) for piece in pieces), max(int(piece.max()) for piece in pieces)
    starts = np.cumsum([0, *map(len, pieces)]).tolist()
    # A table over the range is several times quicker than hashing. At 5 bytes a slot, a large one stays
    # within 2.5 bytes an entry.
    slots = min(max(starts[-1] // 2, min(16 * starts[-1], 1 << 24), 1 << 12), MOST_IDS)
    if high >= 2**63 or high - low >= slots:
        return _encode_by_hash(np.concatenate(pieces) if whole is None else whole)

    def slots_of(place: int) -> np.ndarray:
        return np.subtract(pieces[place], low, dtype=np.int64, casting="unsafe")

    def mark(place: int) -> None:
        present[slots_of(place)] = True

    def look_up(place: int) -> None:
        table.take(slots_of(place), out=codes[starts[place] : starts[place + 1]], mode="clip")

    present = np.zeros(high - low + 1, bool)
    run_chunks(mark, len(pieces))
    distinct = np.flatnonzero(present) + low
    if whole is not None and low == 0 and len(distinct) == len(present):
        return distinct, np.ascontiguousarray(whole, np.int32)
    table = np.cumsum(present, dtype=np.int32)
    table -= 1
    codes = np.empty(starts[-1], np.int32)
    run_chunks(look_up, len(pieces))
    return distinct, codes


def _encode_by_hash(column: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    import pyarrow as pa

    encoded = pa.array(column).dictionary_encode()
    distinct, rank = np.unique(encoded.dictionary.to_numpy(), return_inverse=True)
    codes = take(rank.astype(np.int32), encoded.indices.to_numpy())
    del encoded
    pa.default_memory_pool().release_unused()
    return distinct.astype(np.uint64 if int(distinct[-1]) >= 2**63 else np.int64), codes


def _encode_arrow(column: pa.ChunkedArray, name: str) -> tuple[np.ndarray | pa.Array, np.ndarray]:
    import pyarrow as pa
    import pyarrow.compute as pc

    if not pa.types.is_dictionary(column.type):
        column = _plain_ids(column, name).dictionary_encode()
    elif pa.types.is_string_view(column.type.value_type):
        column = column.cast(pa.dictionary(pa.int32(), pa.large_string()))
    encoded = column.combine_chunks()
    # A categorical column may list categories that no entry has.
    used, codes = _encode_integers(encoded.indices.to_numpy())
    categories = _plain_ids(encoded.dictionary.take(used), name)
    if not is_text(categories):
        distinct, rank = encode(categories, name)
        return distinct, take(rank, codes)
    blank = pc.fill_null(pc.equal(pc.utf8_trim_whitespace(categories), ""), True)
    if pc.any(blank).as_py():
        raise EntryError(f"the {name} is empty.", take(blank.to_numpy(zero_copy_only=False), codes).argmax())
    rank = pc.rank(categories, tiebreaker="dense").to_numpy().astype(np.int32) - 1
    return categories.take(np.unique(rank, return_index=True)[1]), take(rank, codes)


def _plain_ids(column: Any, name: str) -> Any:
    """An Arrow array of ids as numbers or as large strings, whichever type a database gave them."""
    import pyarrow as pa

    kind = column.type
    if pa.types.is_integer(kind) or pa.types.is_floating(kind):
        return column
    if str(kind) == "extension<arrow.uuid>":
        return _uuid_text(column)
    if pa.types.is_decimal(kind) and kind.scale == 0:
        return column.cast(pa.large_string())
    if is_text(column) or kind in (pa.binary(), pa.large_binary(), pa.binary_view()):
        try:
            return column.cast(pa.large_string())
        except pa.ArrowInvalid:
            raise TypeError(f"The {name}s are bytes that are not text: write them as hexadecimal.") from None
    raise TypeError(f"The {name}s must be strings or integers, not {kind}.")


def _uuid_text(column: Any) -> Any:
    import pyarrow as pa

    text = pa.array([str(each) for each in column.to_pylist()], pa.large_string())
    return pa.chunked_array([text]) if isinstance(column, pa.ChunkedArray) else text


def integers_as_written(text: pa.Array) -> np.ndarray | None:
    """The integers that these strings spell, or None unless every one reads back the same."""
    import pyarrow as pa
    import pyarrow.compute as pc

    if pc.all(pc.match_substring_regex(text, INTEGER)).as_py():
        for kind in (pa.int64(), pa.uint64()):
            try:
                return text.cast(kind).to_numpy()
            except pa.ArrowInvalid:
                continue
    return None
