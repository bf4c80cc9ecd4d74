"""A compiled scan for lines of plain fields, which is what most large files hold.

It gives up on a block at the first byte that it does not expect. The general parsers then read that block,
and they alone report errors.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from tritonmf.cpu.jit import kernel, uncounted_helper
from tritonmf.cpu.simd import at, put
from tritonmf.data.readers.collecting import Piece
from tritonmf.data.readers.files import count_of

IGNORED, INTEGER, TEXT, VALUE = range(4)
TAB, LINE_FEED, RETURN, SPACE, QUOTE, PLUS, MINUS, POINT, ZERO, EXPONENT = b'\t\n\r "+-.0e'
# Any integer of so many digits fits int64.
MOST_DIGITS = 18
MOST_POWER = 64
POWERS = np.array([float(f"1e{power}") for power in range(-MOST_POWER, MOST_POWER + 1)])
# Several times the relative error of a number that is scaled by one of those powers.
SLACK = 2e-15


@dataclass(frozen=True)
class Scanner:
    """Scans lines whose fields are of these kinds. A separator of one space stands for any run of blanks."""

    separator: bytes
    kinds: tuple[int, ...]
    # Whether a value may have a decimal point and an exponent.
    fractions: bool

    @cached_property
    def _arrays(self) -> tuple[np.ndarray, np.ndarray]:
        return np.frombuffer(self.separator, np.uint8), np.frombuffer(bytes(self.kinds), np.uint8)

    def scan(self, text: bytes) -> dict[int, Piece] | None:
        """Each field that is not ignored, as numbers or bytes, by position. None if a line is not plain."""
        if not text.endswith(b"\n") or len(text) >= 2**31:
            return None
        lines = count_of(text, "\n")
        integers = np.empty((self.kinds.count(INTEGER), lines), np.int64)
        offsets = np.empty((self.kinds.count(TEXT), lines + 1), np.int32)
        letters = np.empty((1 + len(offsets), len(text)), np.uint8)
        values = _pooled(lines * (VALUE in self.kinds), np.float32)
        source = np.frombuffer(text, np.uint8), *self._arrays, self.fractions, POWERS
        if not _scan(*source, integers, offsets, letters, values) or not self._settle(values, text):
            return None
        pieces = {
            INTEGER: map(_narrowed, integers),
            TEXT: map(_cells, offsets, letters[1:]),
            VALUE: iter([values]),
        }
        return {place: next(pieces[kind]) for place, kind in enumerate(self.kinds) if kind != IGNORED}

    def _settle(self, values: np.ndarray, text: bytes) -> bool:
        """Let Python read the rare values that the scan could not round. False if that cannot be done."""
        if (finite := np.isfinite(values)).all():
            return True
        if b'"' in text:
            return False
        lines, separator = text.split(b"\n"), None if self.separator == b" " else self.separator
        with np.errstate(over="ignore"):
            for line in np.flatnonzero(~finite):
                values[line] = float(lines[line].split(separator)[self.kinds.index(VALUE)])
        return bool(np.isfinite(values).all())


def _pooled(count: int, dtype: type) -> np.ndarray:
    """An empty array in Arrow's pool. Freed pieces go back to the system from there, and not from malloc."""
    return np.frombuffer(pa.allocate_buffer(count * np.dtype(dtype).itemsize), dtype)


def _kept(array: np.ndarray, dtype: type) -> np.ndarray:
    copy = _pooled(len(array), dtype)
    copy[:] = array
    return copy


def _narrowed(numbers: np.ndarray) -> np.ndarray:
    return _kept(numbers, np.int32 if numbers.max() < 2**31 else np.int64)


def _cells(offsets: np.ndarray, letters: np.ndarray) -> pa.Array:
    parts = _kept(offsets, np.int32), _kept(letters[: offsets[-1]], np.uint8)
    return pa.Array.from_buffers(pa.binary(), len(offsets) - 1, [None, *map(pa.py_buffer, parts)])


@uncounted_helper
def _digits(text: np.ndarray, position: int, number: int) -> tuple[int, int]:
    """The position past a run of digits, and `number` with those digits after its own."""
    while True:
        digit = np.uint8(at(text, position) - ZERO)
        if digit > 9:
            return position, number
        number = number * 10 + int(digit)
        position += 1


@uncounted_helper
def _integer(text: np.ndarray, start: int) -> tuple[int, int]:
    """The position past bare digits with no leading zero, or -1, and their number."""
    position, number = _digits(text, start, 0)
    length = position - start
    plain = (length > 0) & (length <= MOST_DIGITS) & ((length == 1) | (at(text, start) != ZERO))
    return position if plain else -1, number


@uncounted_helper
def _value(text: np.ndarray, start: int, fractions: bool, powers: np.ndarray) -> tuple[int, float]:
    """The position past a number, or -1, and its float32. That is NaN where its rounding is in doubt."""
    negative = at(text, start) == MINUS
    start += negative
    position, mantissa = _digits(text, start, 0)
    length, power = position - start, 0
    if length == 0:
        return -1, 0.0
    if fractions and at(text, position) == POINT:
        position += 1
        while np.uint8(at(text, position) - ZERO) <= 9:
            if mantissa < 10 ** (MOST_DIGITS - 1):  # Later digits are within the slack.
                mantissa = mantissa * 10 + (at(text, position) - ZERO)
                power -= 1
            position += 1
    if fractions and at(text, position) | SPACE == EXPONENT:
        sign = at(text, position + 1)
        start = position + 1 + (sign == MINUS or sign == PLUS)  # noqa: SIM109  A tuple takes longer to compile.
        position, exponent = _digits(text, start, 0)
        if not 0 < position - start <= 3:
            return -1, 0.0
        power += -exponent if sign == MINUS else exponent
    if length > MOST_DIGITS or abs(power) > MOST_POWER:
        return position, np.nan
    value = mantissa * at(powers, power + MOST_POWER)
    # Scaling is not exact, but every number within the slack has the same float32 unless it is near a tie.
    if (power != 0 or mantissa >> 53) and np.float32(value * (1 - SLACK)) != np.float32(value * (1 + SLACK)):
        return position, np.nan
    return position, -value if negative else value


@uncounted_helper
def _cell(
    text: np.ndarray, start: int, separator: np.ndarray, letters: np.ndarray, target: int
) -> tuple[int, int]:
    """Copy a field without its quotes to `target`. The position past it, or -1, and its length.

    It may hold no further quote and no control character.
    """
    quoted = at(text, start) == QUOTE
    start += quoted
    stop = np.uint8(QUOTE) if quoted and len(separator) == 1 else at(separator, 0)
    length, letter = 0, at(text, start)
    while (letter >= SPACE) & (letter != QUOTE) & (letter != stop):
        put(letters, target + length, letter)
        length += 1
        letter = at(text, start + length)
    whole = letter == QUOTE if quoted else length > 0 or stop != SPACE
    return start + length + quoted if whole else -1, length


@uncounted_helper
def _separator(text: np.ndarray, start: int, separator: np.ndarray) -> int:
    """The position past the separator, or -1."""
    position = start
    if len(separator) == 1 and at(separator, 0) == SPACE:
        while at(text, position) == SPACE or at(text, position) == TAB:
            position += 1
        return position if position > start else -1
    for place in range(len(separator)):
        if at(text, start + place) != at(separator, place):
            return -1
    return start + len(separator)


@kernel
def _scan(
    text: np.ndarray,
    separator: np.ndarray,
    kinds: np.ndarray,
    fractions: bool,
    powers: np.ndarray,
    integers: np.ndarray,
    offsets: np.ndarray,
    letters: np.ndarray,
    values: np.ndarray,
) -> bool:
    """False if a line is not plain. Each field has a row of its kind's arrays; ignored ones share letters[0].

    No step passes a line feed, and the text ends in one, so nothing is read past its end.
    """
    position, lines = 0, integers.shape[1]
    for cell in range(len(offsets)):
        put(offsets, cell * (lines + 1), 0)
    for line in range(lines):
        target, cell = line, 0
        for field in range(len(kinds)):
            if field:
                position = _separator(text, position, separator)
                if position < 0:
                    return False
            if at(kinds, field) == INTEGER:
                position, number = _integer(text, position)
                put(integers, target, number)
                target += lines
            elif at(kinds, field) == TEXT:
                used = at(offsets, cell * (lines + 1) + line)
                position, length = _cell(text, position, separator, letters, (cell + 1) * len(text) + used)
                put(offsets, cell * (lines + 1) + line + 1, np.int32(used + length))
                cell += 1
            elif at(kinds, field) == VALUE:
                position, value = _value(text, position, fractions, powers)
                put(values, line, np.float32(value))
            else:
                position, _ = _cell(text, position, separator, letters, 0)
            if position < 0:
                return False
        position += at(text, position) == RETURN
        if at(text, position) != LINE_FEED:
            return False
        position += 1
    return True
