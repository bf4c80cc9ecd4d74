"""How a text file separates and quotes its fields, and its rewriting as CSV that Arrow takes."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc

from tritonmf.data.arrow import binary_array
from tritonmf.data.readers.files import Block, LineError

# Stands in for a separator of several bytes, since Arrow takes only one.
UNIT_SEPARATOR = "\x1f"


@dataclass(frozen=True)
class Dialect:
    """A separator. A space stands for any run of spaces and tabs."""

    separator: str

    @property
    def delimiter(self) -> str:
        """The one character between the fields of `regular` text."""
        return self.separator if len(self.separator.encode()) == 1 else UNIT_SEPARATOR

    def regular(self, text: bytes) -> bytes:
        """The same lines with one delimiter between fields, and with quotes only where CSV has them."""
        if self.separator == " ":
            text = _single_spaces(text)
        elif self.separator != self.delimiter:
            text = text.replace(self.separator.encode(), self.delimiter.encode())
        return self._regular_quotes(text) if b'"' in text else text

    def _regular_quotes(self, text: bytes) -> bytes:
        """Drop the padding around a quoted field, and quote a field that only begins with a quote.

        Left alone, "Weird Al" Yankovic would lose its quotes, and a lone quote would swallow lines.
        """
        end = rf"\x{ord(self.delimiter):02x}\r\n"
        pad = "" if self.separator == " " else " *"
        well_formed = rf'^(("([^"]|"")*"|{pad}([^" {end}][^{end}]*)?)[{end}])*$'
        if pc.match_substring_regex(binary_array([text]), well_formed)[0].as_py():
            return text
        field = rf'(?<![^{end}]){pad}(?:("(?:[^"]++|"")*+"){pad}(?=[{end}])|("[^{end}]*))'
        return re.sub(field.encode(), lambda match: match[1] or b'"%s"' % match[2].replace(b'"', b'""'), text)

    def records(self, block: Block) -> Iterator[tuple[int, int, list[str]]]:
        """The first line, last line and trimmed fields of each record that is not blank.

        This is for sampling a file, for ragged blocks and for finding an error's line. Arrow reads the rest.
        """
        text = self.regular(block.text).replace(b"\r\r\n", b"\n").decode(errors="surrogateescape")
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=self.delimiter)
        line = block.first_line
        try:
            for fields in reader:
                trimmed = [field.strip() for field in fields]
                following = block.first_line + reader.line_num
                if any(trimmed):
                    yield line, following - 1, trimmed
                line = following
        except csv.Error as error:
            raise LineError(f"{error}.", line) from None


def _single_spaces(text: bytes) -> bytes:
    if b'"' in text:
        text = re.sub(rb'("[^"\n]*")|[ \t]+', lambda match: match[1] or b" ", text)
    else:
        text = text.replace(b"\t", b" ")
        if not _has_spare_spaces(text):
            return text
        while b"  " in text:
            text = text.replace(b"  ", b" ")
    return text.replace(b"\n ", b"\n").replace(b" \r", b"\r").replace(b" \n", b"\n").removeprefix(b" ")


def _has_spare_spaces(text: bytes) -> bool:
    """Whether a space begins or ends a line or follows another. A search of the bytes is far slower."""
    characters = np.frombuffer(text, np.uint8)
    spaces, blanks = characters == ord(" "), characters <= ord(" ")
    return bool(spaces[:1].any() or (spaces[1:] & blanks[:-1]).any() or (spaces[:-1] & blanks[1:]).any())
