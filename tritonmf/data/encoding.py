"""From a column of ids to its distinct ids, sorted, and an int32 code for each entry."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from tritonmf.cpu.threads import run_chunks
from tritonmf.data.arrow import to_arrow, to_numpy
from tritonmf.data.columns import EntryError, as_column, at_first_use, first_empty, is_text, take
from tritonmf.data.passes import assembled, converted, extremes, pieces_of

if TYPE_CHECKING:
    import pyarrow as pa

# The one way in which an integer is written: no plus, no leading zero, no "-0".
INTEGER = r"^(0|-?[1-9][0-9]{0,19})$"
MOST_IDS = 2**31 - 1
# So many entries at the start of a piece tell whether its ids come in runs.
PROBE = 1 << 10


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
    return encode_pieces(pieces_of(column), column)


def encode_pieces(pieces: list[np.ndarray], whole: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """`encode` for integers in pieces. If they are parts of `whole`, that may serve as the codes."""
    low, high = extremes(pieces)
    count = sum(map(len, pieces))
    # A table over the range is several times quicker than hashing. At 5 bytes a slot, a large one stays
    # within 2.5 bytes an entry.
    slots = min(max(count // 2, min(16 * count, 1 << 24), 1 << 12), MOST_IDS)
    if high >= 2**63 or high - low >= slots:
        from tritonmf.data import hashing

        return hashing.encode_integers(pieces, np.uint64 if high >= 2**63 else np.int64)
    # A few more slots spare each entry a subtraction.
    origin = 0 if 0 <= low <= high // 8 and high < slots else low
    present = np.zeros(high - origin + 1, bool)
    run_chunks(lambda place: _mark(present, _slots(_run_heads(pieces[place]), origin)), len(pieces))
    distinct = np.flatnonzero(present) + origin
    gapless = len(distinct) == high - low + 1
    if gapless and low == 0 and whole is not None:
        return distinct, converted(whole, np.int32)
    table = np.cumsum(present, dtype=np.int32)
    table -= 1

    def look_up(place: int, codes: np.ndarray) -> None:
        if gapless:
            # Both may wrap around in 32 bits, and their difference is still right.
            codes[:] = pieces[place]
            codes -= np.int64(low).astype(np.int32)
        else:
            table.take(_slots(pieces[place], origin), out=codes, mode="clip")

    return distinct, assembled(pieces, np.int32, look_up)


def _slots(piece: np.ndarray, origin: int) -> np.ndarray:
    if origin == 0:
        return piece.astype(np.int64, copy=False)
    return np.subtract(piece, origin, dtype=np.int64, casting="unsafe")


def _run_heads(piece: np.ndarray) -> np.ndarray:
    """Elements with the same ids as the piece: far fewer, if the entries are grouped by this column."""
    if len(piece) <= PROBE or np.count_nonzero(piece[1 : PROBE + 1] != piece[:PROBE]) > PROBE // 8:
        return piece
    return np.append(piece[:-1][piece[1:] != piece[:-1]], piece[-1:])


def _mark(present: np.ndarray, slots: np.ndarray) -> None:
    # Only new ids are written, since cores that write to one cache line take turns at it.
    present[slots[~present.take(slots, mode="clip")]] = True


def _encode_arrow(column: pa.ChunkedArray, name: str) -> tuple[np.ndarray | pa.Array, np.ndarray]:
    import pyarrow as pa
    import pyarrow.compute as pc

    from tritonmf.data import hashing

    if pa.types.is_dictionary(column.type):
        return _encode_categories(column, name)
    distinct, codes = hashing.merged(hashing.batches_of(_text_ids(column, name)))
    with at_first_use(codes):
        if (blank := first_empty(pc.utf8_trim_whitespace(distinct))) is not None:
            raise EntryError(f"the {name} is empty.", blank)
    return distinct, codes


def _encode_categories(column: pa.ChunkedArray, name: str) -> tuple[np.ndarray | pa.Array, np.ndarray]:
    import pyarrow as pa

    if pa.types.is_string_view(column.type.value_type):
        column = column.cast(pa.dictionary(pa.int32(), pa.large_string()))
    encoded = column.combine_chunks()
    # A categorical column may list categories that no entry has.
    used, codes = _encode_integers(to_numpy(encoded.indices))
    with at_first_use(codes):
        distinct, rank = encode(encoded.dictionary.take(to_arrow(used)), name)
    return distinct, take(rank, codes)


def _text_ids(column: pa.ChunkedArray, name: str) -> pa.ChunkedArray:
    """Ids that are not numbers as strings, whichever type a database gave them."""
    import pyarrow as pa

    kind = column.type
    if is_text(column):
        return column
    if str(kind) == "extension<arrow.uuid>":
        return pa.chunked_array([[str(each) for each in column.to_pylist()]], pa.large_string())
    if pa.types.is_decimal(kind) and kind.scale == 0:
        return column.cast(pa.large_string())
    if kind in (pa.binary(), pa.large_binary(), pa.binary_view()):
        try:
            return column.cast(pa.large_string())
        except pa.ArrowInvalid:
            raise TypeError(f"The {name}s are bytes that are not text: write them as hexadecimal.") from None
    raise TypeError(f"The {name}s must be strings or integers, not {kind}.")


def integers_as_written(text: pa.Array) -> np.ndarray | None:
    """The integers that these strings spell, or None unless every one reads back the same."""
    import pyarrow as pa
    import pyarrow.compute as pc

    if all(pc.all(pc.match_substring_regex(part, INTEGER)).as_py() for part in (text[:1], text)):
        for kind in (pa.int64(), pa.uint64()):
            try:
                return to_numpy(text.cast(kind))
            except pa.ArrowInvalid:
                continue
    return None
