"""The layout of a delimited file, from its first lines: separator, title, header and columns."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass, replace
from itertools import islice

from tritonmf.data import roles
from tritonmf.data.columns import quoted
from tritonmf.data.dates import is_date
from tritonmf.data.numerals import is_number
from tritonmf.data.readers.dialects import Dialect
from tritonmf.data.readers.files import Block, LineError
from tritonmf.data.readers.options import Options
from tritonmf.data.roles import Roles

# In order of preference, where several fit equally well.
SEPARATORS = ("\t", "::", ",", ";", "|", " ")
SAMPLE_RECORDS = 100
COMMENT = re.compile(r"(#+|%+|//)\s*")

Record = tuple[int, int, list[str]]


@dataclass(frozen=True)
class Layout:
    """Where the entries of a text file are."""

    dialect: Dialect
    # The lines before the first entry.
    skipped_lines: int
    # A name for each field of a record, which is empty where there is none.
    names: tuple[str, ...]
    # The fields that every entry has. Past them are only the blanks of trailing separators.
    width: int
    roles: Roles
    report: str


def sniff(start: Block, options: Options) -> Layout:
    """The layout that the first block of a file shows."""
    separator = options.separator
    if hint := re.match(rb'"?sep=(.)"?[,;]*\r?\n', start.text, re.IGNORECASE):
        # Excel's way of naming the separator.
        separator, start = separator or hint[1].decode(errors="replace"), start.after(1)
    sample = Block(b"\n".join(start.text.split(b"\n", 20 * SAMPLE_RECORDS)[:-1]) + b"\n", start.first_line)
    separators = [separator] if separator else [each for each in SEPARATORS if each.encode() in sample.text]
    tables = [_Table(Dialect(each), sample, options) for each in separators or ","]
    return max(tables, key=_Table.fitness).layout()


def is_comment(fields: list[str]) -> bool:
    """Whether a record begins as comments do. It is one only if it is no entry."""
    return COMMENT.match(fields[0]) is not None


class _Table:
    """The sample, read with one separator."""

    def __init__(self, dialect: Dialect, sample: Block, options: Options) -> None:
        self.dialect, self.options = dialect, options
        names = [choice for choice in options.choices.values() if isinstance(choice, str)]
        self.chosen = {roles.plain(name) for name in names if not name.isdecimal()}
        records = list(islice(dialect.records(sample), SAMPLE_RECORDS))
        header = self._familiar_header(records) if options.header is not False else None
        if header is None:
            records = records[_preamble_length(records) :]
            if records and (options.header or (options.header is None and _heads_numbers(records))):
                header = 0
        self.header = None if header is None else records[header]
        self.rows = records if header is None else records[header + 1 :]
        self.width = _usual_width(self.rows)

    def _familiar(self, fields: list[str]) -> list[str]:
        return [field for field in fields if roles.plain(field) in self.chosen or roles.is_usual(field)]

    def _familiar_header(self, records: list[Record]) -> int | None:
        """The first record that names columns, unless entries come before it."""
        width = _usual_width(records)
        entries = 0
        for place, (_, _, fields) in enumerate(records):
            if self._names_columns(fields, width, first=not entries):
                return place
            entries += _filled(fields) >= max(width, 2) and not is_comment(fields)
            if entries > 3 or (entries > 1 and _has_data(fields)):
                break
        return None

    def _names_columns(self, fields: list[str], width: int, first: bool) -> bool:
        if is_comment(fields):
            fields = _uncommented(fields)
            if len(fields) != width:
                return False
        familiar = {roles.plain(field) for field in self._familiar(fields)}
        if _filled(fields) < 2 or any(is_number(field) or is_date(field) for field in fields[:2]):
            return False
        if len(fields) < width - 1 or (self.dialect.separator == " " and len(fields) > width):
            return False
        return len(familiar) >= 2 or (
            first
            and _filled(fields) >= width
            and any(len(name) > 2 for name in familiar)
            and not _has_data(fields)
        )

    def fitness(self) -> tuple[int, ...]:
        """Familiar names count most, then rows of one width, then fields with no separator left in them."""
        rows = [fields for _, _, fields in self.rows]
        familiar = min(len(self._familiar(self.header[2])), 2) if self.header else 0
        steady = sum(len(fields) == self.width for fields in rows) >= 0.8 * len(rows)
        # Blanks split a header as well as tabs do, but they also split dates and titles.
        named_exactly = familiar > 0 and self.dialect.separator != " "
        flaws = sum((len(fields) != self.width) + sum(map(_is_flawed, fields)) for fields in rows[:20])
        return self.width > 1 or not rows, familiar, steady, named_exactly, -flaws

    def layout(self) -> Layout:
        if not self.rows:
            raise ValueError("there are no entries.")
        if self.width < 2:
            problem = f"{quoted(self.rows[0][2][0])} is one field, and an entry needs a user and an item."
            raise LineError(f"{problem} If they are both there, give separator=.", self.rows[0][0])
        layout = self._bare_layout() if self.header is None else self._headed_layout(self.header)
        first_line = (self.header or self.rows[0])[0]
        return (
            replace(layout, report=f"from line {first_line}; {layout.report}") if first_line > 1 else layout
        )

    def _bare_layout(self) -> Layout:
        cells = [fields for _, _, fields in self.rows if len(fields) == self.width]
        columns = [list(column) for column in zip(*cells, strict=True)]
        while len(columns) > 2 and not any(columns[-1]):
            columns.pop()
        found = roles.by_position(columns, self.options.choices)
        report = "no header; " + found.report([f"column {place}" for place in range(len(columns))])
        return Layout(self.dialect, self.rows[0][0] - 1, ("",) * self.width, len(columns), found, report)

    def _headed_layout(self, header: Record) -> Layout:
        first_line, last_line, fields = header
        names = self._names(fields)
        try:
            found = roles.by_name(names, self.options.choices)
        except ValueError as error:
            guessed = self.options.header is None and len(self._familiar(fields)) < 2
            raise ValueError(
                f"{error} If line {first_line} is an entry, give header=False." if guessed else error
            ) from None
        width = 1 + max(*found.positions().values(), *(place for place, name in enumerate(names) if name))
        return Layout(self.dialect, last_line, tuple(names), width, found, found.report(names))

    def _names(self, header: list[str]) -> list[str]:
        names = [
            name.encode(errors="surrogateescape").decode(errors="replace") for name in _uncommented(header)
        ]
        numbered = [fields[0] for _, _, fields in self.rows]
        if (
            len(names) == self.width - 1
            and all(len(fields) == self.width and fields[-1] for _, _, fields in self.rows)
            and self.dialect.separator != ","
            and numbered == [str(row + 1) for row in range(len(numbered))]
        ):
            # R writes row numbers under no name.
            return ["", *names]
        while len(names) > self.width and not names[-1]:
            names.pop()
        spare = all(not any(fields[len(names) :]) for _, _, fields in self.rows)
        return names + [""] * (self.width - len(names)) if spare else names


def _filled(fields: list[str]) -> int:
    return sum(map(bool, fields))


def _has_data(fields: list[str]) -> bool:
    return any(is_number(field) or is_date(field) for field in fields)


def _usual_width(records: list[Record]) -> int:
    """The commonest number of fields. Later records win a tie, since titles come first."""
    widths = Counter(len(fields) for _, _, fields in reversed(records) if not is_comment(fields))
    return (
        widths.most_common(1)[0][0] if widths else max((len(fields) for _, _, fields in records), default=0)
    )


def _uncommented(fields: list[str]) -> list[str]:
    """A header without the comment sign that NumPy and SNAP put before it."""
    sign = COMMENT.match(fields[0])
    return fields if sign is None else [fields[0][sign.end() :], *fields[1:]]


def _preamble_length(records: list[Record]) -> int:
    """The number of titles and comments at the top."""
    width = _usual_width(records)
    for place, (_, _, fields) in enumerate(records):
        comment = is_comment(fields) and (len(fields) != width or re.match(r"\W+(\s|$)", fields[0]))
        title = width > 1 and _filled(fields) == 1 and not _has_data(fields)
        if not (comment or title):
            return place
    return 0


def _heads_numbers(records: list[Record]) -> bool:
    """Whether the first record is all words, above a column of numbers or dates."""
    first, *rest = (fields for _, _, fields in records[:20])
    if not rest or _has_data(first):
        return False
    columns = zip(first, *rest, strict=False)
    return any(name and all(_has_data([cell]) for cell in cells) for name, *cells in columns)


def _is_flawed(cell: str) -> bool:
    """Whether a field is empty or looks like several."""
    return bool(re.search(r"^$|[\t,;|]|::|^[\d.]+( +[\d.]+)+$", cell)) and not _has_data([cell])
