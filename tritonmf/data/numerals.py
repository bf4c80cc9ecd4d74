"""Numbers written as text, with either decimal mark and with thousands grouped or not."""

from __future__ import annotations

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tritonmf.data.arrow import to_numpy
from tritonmf.data.columns import EntryError, at_first_use, quoted, take

SPACERS = " '’\u00a0\u202f"
OTHER_MARK = {".": ",", ",": "."}


def _pattern(mark: str) -> str:
    grouped = f"[1-9][0-9]{{0,2}}([{OTHER_MARK[mark]}{SPACERS}][0-9]{{3}})+"
    return f"^[-+−]?(({grouped}|[0-9]+)([{mark}][0-9]*)?|[{mark}][0-9]+)([eE][-+]?[0-9]+)?$"


PATTERNS = {mark: _pattern(mark) for mark in OTHER_MARK}
NUMBER = re.compile("|".join(PATTERNS.values()))


def is_number(text: str) -> bool:
    """Whether this is a number under either decimal mark."""
    return NUMBER.match(text.strip()) is not None


def _fits(text: pa.Array, pattern: str) -> np.ndarray:
    return to_numpy(pc.match_substring_regex(text, pattern))


def evident_mark(text: pa.Array) -> str | None:
    """The decimal mark, if some numbers can be read with one only: 3,5 tells, and 1,234 does not."""
    point, comma = (_fits(text, PATTERNS[mark]) for mark in ".,")
    if not (point != comma).any():
        return None
    return "." if point.sum() >= comma.sum() else ","


def numbers(text: pa.Array, name: str, mark: str | None = None, doubt_points: bool = False) -> np.ndarray:
    """The numbers as float64. With no `mark`, one that could be read in two ways is refused.

    1.234 has a decimal point, unless `doubt_points` says that it may come from a place that writes 1,5.
    """
    if mark == "." or (mark is None and not doubt_points):
        try:
            text[:1].cast(pa.float64())
            return to_numpy(text.cast(pa.float64()))
        except pa.ArrowInvalid:
            pass
    encoded = text.dictionary_encode()
    with at_first_use(encoded.indices):
        distinct = _spelled_numbers(pc.utf8_trim_whitespace(encoded.dictionary), name, mark, doubt_points)
    return take(distinct, to_numpy(encoded.indices))


def _spelled_numbers(text: pa.Array, name: str, mark: str | None, doubt_points: bool) -> np.ndarray:
    for word, digit in (("true", "1"), ("false", "0")):
        text = pc.replace_substring_regex(text, f"(?i)^{word}$", digit)
    mark = mark or evident_mark(text) or _refuse_ambiguity(text, name, doubt_points)
    if not (good := _fits(text, PATTERNS[mark])).all():
        position = int(good.argmin())
        written = text[position].as_py()
        if not written:
            raise EntryError(f"the {name} is missing.", position)
        advice = f" with the decimal mark {mark!r}. Set the mark with decimal=" if is_number(written) else ""
        raise EntryError(f"the {name} {quoted(written)} is not a number{advice}.", position)
    text = pc.replace_substring_regex(text, f"[{OTHER_MARK[mark]}{SPACERS}+]", "")
    return to_numpy(pc.replace_substring(pc.replace_substring(text, mark, "."), "−", "-").cast(pa.float64()))


def _refuse_ambiguity(text: pa.Array, name: str, doubt_points: bool) -> str:
    # A program that prints three decimals prints them everywhere, so points among whole numbers are suspect.
    marks = "[.,]" if doubt_points and _fits(text, "^-?[0-9]+$").any() else ","
    if (doubtful := _fits(text, marks) & _fits(text, PATTERNS["."])).any():
        position = int(doubtful.argmax())
        advice = 'Give the decimal mark: decimal="." or decimal=",".'
        raise EntryError(
            f"the {name} {text[position].as_py()!r} could have thousands or decimals. {advice}", position
        )
    return "."
