"""A file's bytes, decompressed, and its text in blocks of whole lines."""

from __future__ import annotations

import bz2
import gzip
import io
import json
import lzma
import os
import re
import zipfile
import zlib
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa

# Parsed as one task. Larger blocks fall out of the cache and share a small file among fewer threads.
BLOCK_BYTES = 1 << 20
HEAD_BYTES = 1 << 14
# How far a block's end moves back to get out of a quoted field that spans lines.
MOST_LINES_IN_FIELD = 1000

DECOMPRESSORS: dict[bytes, Any] = {
    b"\x1f\x8b": gzip.open,
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": lambda stream: pa.CompressedInputStream(stream, "zstd"),
    b"\x04\x22\x4d\x18": lambda stream: pa.CompressedInputStream(stream, "lz4"),
    **{b"BZh%d1AY" % level: bz2.open for level in range(1, 10)},
}


class LineError(ValueError):
    """A line of a text file is bad."""

    def __init__(self, problem: str, line: int) -> None:
        super().__init__(problem, line)

    def __str__(self) -> str:
        return f"line {self.args[1]}: {self.args[0]}"


@dataclass(frozen=True)
class Block:
    """Whole lines in UTF-8, the last one ended too."""

    text: bytes
    first_line: int
    # The file's name, where a folder is read.
    origin: str = ""

    def head(self) -> Block:
        """The first few hundred records."""
        start = self.text[:HEAD_BYTES]
        end = _last_record_end(start)
        whole = end > 0 and start.count(b'"', 0, end) % 2 == 0 and start[end - 1 : end] == b"\n"
        return Block(start[:end], self.first_line, self.origin) if whole else self

    def after(self, lines: int) -> Block:
        """This block without the lines of the file up to that number."""
        skipped = lines + 1 - self.first_line
        if skipped <= 0:
            return self
        return Block(re.split(rb"\r{0,2}\n|\r", self.text, maxsplit=skipped)[-1], lines + 1, self.origin)


class File:
    """A file that can be read from its start again and again, whatever its compression."""

    def __init__(self, path: Path) -> None:
        self.path = path
        # A pipe gives its bytes only once.
        self._held = None if path.is_file() else path.read_bytes()
        self.size = path.stat().st_size if self._held is None else len(self._held)

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """The decompressed bytes. Compression is told by the first bytes, not by the name."""
        with ExitStack() as stack:
            stream: Any = stack.enter_context(
                self.path.open("rb") if self._held is None else io.BytesIO(self._held)
            )
            start = stream.read(8)
            stream.seek(0)
            try:
                for magic, decompress in DECOMPRESSORS.items():
                    if start.startswith(magic):
                        stream = stack.enter_context(decompress(stream))
                if start.startswith(b"PK\x03\x04"):
                    stream = stack.enter_context(_only_member(stream))
                yield stream
            except (EOFError, OSError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
                raise ValueError(f"the file is damaged or cut short ({error}).") from None

    def start(self) -> bytes:
        """The first bytes, which tell the format."""
        with self.open() as stream:
            return stream.read(512)

    @contextmanager
    def seekable(self) -> Iterator[pa.NativeFile]:
        """The decompressed bytes, for a reader that jumps about in them, on any number of threads."""
        with self.open() as stream:
            plain = isinstance(stream, io.BufferedReader)
            with pa.OSFile(os.fsencode(self.path)) if plain else pa.BufferReader(stream.read()) as source:
                yield source

    def blocks(self, encoding: str | None) -> Iterator[Block]:
        """The text, cut between records."""
        line, rest = 1, b""
        for piece in self._pieces(encoding):
            text = rest + piece
            end = _last_record_end(text)
            text, rest = text[:end], text[end:]
            if text:
                text = _unmarked(_line_feeds(text))
                yield Block(text, line)
                line += count_of(text, "\n")
        if rest.strip(b"\x1a"):
            yield Block(_unmarked(_line_feeds(rest.rstrip(b"\x1a") + b"\n")), line)

    def _pieces(self, encoding: str | None) -> Iterator[bytes]:
        encoding = encoding or json.detect_encoding(self.start())
        with self.open() as stream:
            if encoding == "utf-8":
                # Left as it is: only the columns in use need to be valid.
                yield from iter(lambda: stream.read(BLOCK_BYTES), b"")
                return
            text = io.TextIOWrapper(stream, encoding, newline="")
            try:
                yield from iter(lambda: text.read(BLOCK_BYTES).removeprefix("\ufeff").encode(), b"")
            except UnicodeError:
                raise ValueError(f"the text is not {encoding}. Name its encoding with encoding=.") from None


def _only_member(stream: IO[bytes]) -> IO[bytes]:
    """The one file in a zip archive, or the archive itself if it is an .npz."""
    archive = zipfile.ZipFile(stream)
    names = [
        name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX")
    ]
    if all(name.endswith(".npy") for name in names):
        stream.seek(0)
        return stream
    if "[Content_Types].xml" in names or "mimetype" in names:
        raise ValueError("this is a spreadsheet's own format. Save the sheet as CSV.")
    if len(names) > 1:
        raise ValueError(
            f"the archive holds {len(names)} files ({', '.join(names[:6])}). Unpack the one to read."
        )
    return archive.open(names[0])


def count_of(text: bytes, character: str) -> int:
    """Several times quicker than `bytes.count`, and it lets other threads run."""
    return int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord(character)))


def _unmarked(text: bytes) -> bytes:
    """Without the byte order marks that begin lines, as they do where files were joined end to end."""
    return text.removeprefix(BOM_UTF8).replace(b"\n" + BOM_UTF8, b"\n") if BOM_UTF8[:1] in text else text


def _line_feeds(text: bytes) -> bytes:
    """Line feeds for the bare carriage returns of a file that has no other line ends."""
    return (
        text.replace(b"\r", b"\n")
        if text.find(b"\n", 0, len(text) - 1) < 0 and text.count(b"\r") > 1
        else text
    )


def _last_record_end(text: bytes) -> int:
    ending = b"\n" if b"\n" in text else b"\r"
    last = end = text.rfind(ending) + 1
    quotes = count_of(text[:end], '"') if b'"' in text else 0
    for _ in range(MOST_LINES_IN_FIELD):
        if quotes % 2 == 0:
            return end or last
        previous = text.rfind(ending, 0, end - 1) + 1
        quotes -= text.count(b'"', previous, end)
        end = previous
    # The odd quote is an inch mark or the like, and opens nothing.
    return last
