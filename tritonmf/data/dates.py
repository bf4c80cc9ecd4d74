"""Dates written as text, in the spellings that people and spreadsheets use."""

from __future__ import annotations

import re
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tritonmf.data.arrow import binary_array, to_numpy
from tritonmf.data.columns import EntryError, at_first_use, quoted

# A date, then perhaps a clock and a zone. The year comes last in the C library's spelling.
PARTS = (
    r"(?is)^(?P<date>.*?)(?:(?:T|[ ,_]+(?:at )?)"
    r"(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?[\s\pZ]*(?:(?P<half>[ap])\.?m\.?)?"
    r" *(?:Z|UTC|GMT)? *(?:(?P<sign>[+-])(?P<hours>\d\d):?(?P<minutes>\d\d)?)?"
    r"(?P<year> \d{4})?)?$"
)
# Weekdays, the endings of ordinals, and the last letter of "Sept".
FILLERS = re.compile(r"(?i)^(mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(st|nd|rd|th)\b|(?<=sep)t\b")
PLAIN_FORMATS = (
    "%Y %m %d",
    "%d %b %Y",
    "%d %B %Y",
    "%b %d %Y",
    "%B %d %Y",
    "%Y %b %d",
    "%d %b %y",
    "%b %d %y",
)


def iso_moments(text: pa.Array) -> np.ndarray | None:
    """The moments as datetime64 if they are all ISO 8601, which Arrow reads many times quicker."""
    for kind in (
        pa.timestamp("us"),
        pa.timestamp("us", "UTC"),
        pa.timestamp("ns"),
        pa.timestamp("ns", "UTC"),
    ):
        try:
            text[:1].cast(kind)
            return to_numpy(text.cast(kind))
        except pa.ArrowInvalid:
            continue
    return None


def moments(text: pa.Array, dayfirst: bool | None) -> np.ndarray:
    """The moments as datetime64 in UTC. Without `dayfirst`, the column must settle the order itself."""
    parts = pc.extract_regex(text, PARTS)
    dates = pc.binary_join_element_wise(
        *(parts.field(name).cast(pa.string()) for name in ("date", "year")), ""
    )
    encoded = dates.dictionary_encode()
    with at_first_use(encoded.indices):
        midnights = np.array(_midnights(encoded.dictionary.to_pylist(), dayfirst), np.int64)
    seconds = _seconds_of_day(parts, text)
    return (midnights[to_numpy(encoded.indices)] * 10**6 + np.round(seconds * 1e6).astype(np.int64)).view(
        "M8[us]"
    )


def _seconds_of_day(parts: pa.StructArray, text: pa.Array) -> np.ndarray:
    def number(name: str) -> np.ndarray:
        return to_numpy(
            pc.utf8_lpad(pc.replace_substring(parts.field(name), ",", "."), 1, "0").cast(pa.float64())
        )

    def equals(name: str, letter: str) -> np.ndarray:
        return to_numpy(pc.equal(pc.ascii_lower(parts.field(name)), letter))

    hour, minute, second = number("hour"), number("minute"), number("second")
    twelve_hour = ~equals("half", "")
    if (bad := (hour > np.where(twelve_hour, 12, 24)) | (minute > 59) | (second >= 61)).any():
        raise EntryError(f"the time {text[bad.argmax()].as_py()!r} is not on the clock.", bad.argmax())
    hour = np.where(twelve_hour, hour % 12 + 12 * equals("half", "p"), hour)
    zone = np.where(equals("sign", "-"), -1, 1) * (number("hours") * 3600 + number("minutes") * 60)
    return hour * 3600 + minute * 60 + second - zone


def _midnights(dates: list[str], dayfirst: bool | None) -> list[int | None]:
    orders = (True, False) if dayfirst is None else (dayfirst,)
    if dayfirst is None and any(re.match(r"\d\d?\. ?\d\d?\.", date) for date in dates):
        # Where dots are the custom the day comes first, unless the dates prove otherwise.
        dotted = [midnight(date, True) for date in dates]
        if None not in dotted:
            return dotted
    readings = [[midnight(date, order) for date in dates] for order in orders]
    whole = [reading for reading in readings if None not in reading]
    if not whole:
        position = max(reading.index(None) for reading in readings)
        if not dates[position]:
            raise EntryError("the time is missing. To read without times, give time=False.", position)
        advice = "Write it as 2024-03-01, or read without times: time=False."
        raise EntryError(
            f"the time {quoted(dates[position])} is not a date that fits the column. {advice}", position
        )
    if whole[0] != whole[-1]:
        position = next(place for place in range(len(dates)) if whole[0][place] != whole[-1][place])
        advice = "Say which with dayfirst=True or dayfirst=False."
        raise EntryError(
            f"the date {quoted(dates[position])} could have the day or the month first. {advice}", position
        )
    return whole[0]


def midnight(date: str, dayfirst: bool) -> int | None:
    """The Unix time at which a date begins, or None if it is no date."""
    words = " ".join(re.findall(r"[^\W_]+", FILLERS.sub("", date)))
    order = "%d %m" if dayfirst else "%m %d"
    # 24-03-01 may just as well begin with the year.
    short = () if "-" in date else (f"{order} %y",)
    for form in (f"{order} %Y", *short, *PLAIN_FORMATS):
        try:
            return int(datetime.strptime(words, form).replace(tzinfo=UTC).timestamp())
        except ValueError:
            continue
    return None


def is_date(text: str) -> bool:
    """Whether this is a date in some spelling, with or without a clock."""
    if not re.match(r"(?s)\s*\w+\W+\w+\W+\w.{0,40}$", text):
        return False
    cell = binary_array([text.strip().encode(errors="replace")]).view(pa.string())
    (parts,) = pc.extract_regex(cell, PARTS).to_pylist()
    date = (parts["date"] + parts["year"]).replace("-", "/")
    return any(midnight(date, order) is not None for order in (True, False))
