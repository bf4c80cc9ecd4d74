"""One block of delimited text as a piece of each column."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from tritonmf.data import numerals, roles
from tritonmf.data.arrow import binary_array
from tritonmf.data.columns import EntryError, first_empty, first_uncastable, quoted
from tritonmf.data.readers.collecting import Piece, plain_integers, plain_words
from tritonmf.data.readers.files import Block, LineError
from tritonmf.data.readers.sniffing import SEPARATORS, Layout, is_comment
from tritonmf.data.times import regular_times
from tritonmf.data.values import as_values
from tritonmf.startup import collector_paused

if TYPE_CHECKING:
    from tritonmf.data.readers.scanning import Scanner


@dataclass(frozen=True)
class Parser:
    """Parses the blocks of one file, on any thread."""

    layout: Layout
    decimal: str | None
    scanner: Scanner | None = None

    def scanning(self, start: Block) -> Parser:
        """This parser with the compiled scan in front, unless the file's start shows that it is no use."""
        separator, used = self.layout.dialect.separator, self.layout.roles.positions()
        if separator not in SEPARATORS or len(self.layout.names) > self.layout.width:
            return self
        with collector_paused("numba"):
            from tritonmf.data.readers.scanning import IGNORED, INTEGER, TEXT, VALUE, Scanner

        head = start.head().text
        kinds = tuple(TEXT if place in used.values() else IGNORED for place in range(self.layout.width))
        fractions = self.decimal == "." or (self.decimal is None and separator != ";")
        scanner = Scanner(separator.encode(), kinds, fractions)
        if scanner.scan(head) is None:
            return self
        for role, place in used.items():
            kinds = (
                *scanner.kinds[:place],
                VALUE if role == "value" else INTEGER,
                *scanner.kinds[place + 1 :],
            )
            if (numeric := replace(scanner, kinds=kinds)).scan(head) is not None:
                scanner = numeric
        return replace(self, scanner=scanner)

    def parse(self, block: Block) -> dict[str, Piece]:
        """The piece for each role, or nothing if the block has no entries."""
        try:
            return self._converted(self._scanned_fields(block) or self._fields(block))
        except (pa.ArrowInvalid, EntryError):
            # Empty rows, comments or a repeated header may be all that is wrong.
            pass
        try:
            return self._converted(self._tidied_fields(block))
        except EntryError as error:
            raise LineError(error.problem, self.line_of(block, error.position)) from None

    def evident_mark(self, block: Block) -> str | None:
        """The decimal mark that the values of this block prove, if any."""
        separator = self.layout.dialect.separator
        signs = b'."' if separator == "," else b".,"
        if not any(sign in block.text for sign in signs):
            return None
        return self._mark_in(block.head()) or self._mark_in(block)

    def _mark_in(self, block: Block) -> str | None:
        try:
            fields = self._fields(block)
        except (pa.ArrowInvalid, EntryError):
            fields = self._tidied_fields(block)
        values = fields["value"].unique().view(pa.binary())
        return numerals.evident_mark(pc.replace_substring_regex(values, r"^\s+|\s+$|[^\x00-\x7f]", ""))

    def line_of(self, block: Block, position: int) -> int:
        """The line on which an entry of the block begins."""
        return next(islice(self._entries(block), position, None))[0]

    def _scanned_fields(self, block: Block) -> dict[str, Piece] | None:
        """Each role's fields as numbers or as bytes, if the compiled scan takes the block."""
        if self.scanner is None or (found := self.scanner.scan(block.text)) is None:
            return None
        fields = {role: found[place] for role, place in self.layout.roles.positions().items()}
        self._refuse_header(block.text, fields["user"])
        return fields

    def _fields(self, block: Block) -> dict[str, pa.Array]:
        """Each role's fields as bytes, if every record is an entry of the usual width."""
        names, used = self.layout.names, self.layout.roles.positions()
        spare = [str(place) for place in range(self.layout.width, len(names))]
        wanted = [*map(str, used.values()), *spare]
        text = self.layout.dialect.regular(block.text)
        table = csv.read_csv(
            pa.BufferReader(text),
            csv.ReadOptions(
                column_names=[str(place) for place in range(len(names))],
                use_threads=False,
                block_size=len(text) + 1,
            ),
            csv.ParseOptions(delimiter=self.layout.dialect.delimiter, newlines_in_values=b'"' in text),
            csv.ConvertOptions(include_columns=wanted, column_types=dict.fromkeys(wanted, pa.binary())),
        )
        fields = {role: _whole(table[str(place)]) for role, place in used.items()}
        if any(pc.max(pc.binary_length(table[place])).as_py() for place in spare):
            raise EntryError("a field is under no column.", 0)
        self._refuse_header(text, fields["user"])
        return fields

    def _refuse_header(self, text: bytes, users: Piece) -> None:
        names, value = self.layout.names, self.layout.roles.value
        if isinstance(users, np.ndarray) or (value is not None and roles.is_usual(names[value])):
            # A name is no number, so a repeated header shows when the numbers are read.
            return
        name = names[self.layout.roles.user].encode()
        if name and name in text and pc.any(pc.is_in(users, binary_array([name]))).as_py():
            raise EntryError("the header may be repeated.", 0)

    def _entries(self, block: Block) -> Iterator[tuple[int, list[str]]]:
        width = self.layout.width
        header = list(self.layout.names[:width])
        for line, _, fields in self.layout.dialect.records(block):
            if len(fields) >= width and not any(fields[width:]):
                if fields[:width] != header:
                    yield line, fields
            elif not is_comment(fields):
                shown = self.layout.dialect.separator.join(fields)
                raise LineError(f"expected {width} fields, but {quoted(shown)} has {len(fields)}.", line)

    def _tidied_fields(self, block: Block) -> dict[str, pa.Array]:
        rows = [fields for _, fields in self._entries(block)]
        return {
            role: binary_array([row[place].encode(errors="surrogateescape") for row in rows])
            for role, place in self.layout.roles.positions().items()
        }

    def _converted(self, fields: dict[str, Piece]) -> dict[str, Piece]:
        if len(fields["user"]) == 0:
            return {}
        pieces = {role: column for role, column in fields.items() if isinstance(column, np.ndarray)}
        pieces |= {role: _ids(fields[role], role) for role in ("user", "item") if role not in pieces}
        text = {role: _decoded(column) for role, column in fields.items() if role not in pieces}
        if "value" in text:
            doubt_points = self.layout.dialect.separator == ";"
            numbers = plain_integers(text["value"])
            if numbers is None:
                numbers = numerals.numbers(text["value"], "value", self.decimal, doubt_points)
            pieces["value"] = as_values(numbers)
        if "time" in text:
            times = regular_times(text["time"])
            pieces["time"] = text["time"] if times is None else times
        return pieces


def _whole(column: pa.ChunkedArray) -> pa.Array:
    # combine_chunks copies even a single chunk, which costs a tenth of the whole read.
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def _decoded(column: pa.Array) -> pa.Array:
    try:
        return column.cast(pa.string())
    except pa.ArrowInvalid:
        position = first_uncastable(column, pa.string())
        shown = column[position].as_py().decode(errors="replace")
        advice = 'Name the encoding, such as encoding="cp1252".'
        raise EntryError(f"{quoted(shown)} is not UTF-8. {advice}", position) from None


def _ids(column: pa.Array, role: str) -> Piece:
    if (numbers := plain_integers(column)) is not None:
        return numbers
    if (words := plain_words(column)) is not None:
        return words
    text = pc.utf8_trim_whitespace(_decoded(column))
    if (position := first_empty(text)) is not None:
        raise EntryError(f"the {role} id is empty.", position)
    return text
