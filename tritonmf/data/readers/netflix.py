"""The Netflix Prize's files, where a line such as `17:` names the movie of the lines below it."""

from __future__ import annotations

import re
from collections.abc import Iterator

from tritonmf.data import roles
from tritonmf.data.entries import Entries
from tritonmf.data.readers.dialects import Dialect
from tritonmf.data.readers.files import Block, File
from tritonmf.data.readers.options import Options
from tritonmf.data.readers.sniffing import Layout
from tritonmf.data.readers.text import read_text

MOVIE_LINE = re.compile(rb"\s*\d+:[ \t]*\r?\n")
# The published folder has a file for each movie, and Kaggle's copy has four files in all.
FILE_PATTERNS = ("mv_*.txt*", "combined_data_*.txt*")


def read_netflix(files: list[File], options: Options) -> Entries:
    """Training files (user, rating, date), the qualifying set (user, date) or the probe (user)."""
    return read_text(lambda: _blocks(files, options), sum(file.size for file in files), options, _layout)


def _blocks(files: list[File], options: Options) -> Iterator[Block]:
    """The text with the movie in front of each line. Its own line turns blank, to keep the numbering."""
    for file in files:
        movie = b""
        for block in file.blocks(options.encoding):
            *runs, last = re.split(rb":[ \t]*\n", block.text.replace(b"\r", b""))
            parts = []
            for run in runs:
                start = run.rfind(b"\n") + 1
                parts += [_prefixed(run[:start], movie), b"\n"]
                movie = run[start:].strip()
            text = b"".join([*parts, _prefixed(last, movie)])
            yield Block(text, block.first_line, file.path.name if len(files) > 1 else "")


def _prefixed(lines: bytes, movie: bytes) -> bytes:
    prefix = b"\n" + movie + b","
    text = (b"\n" + lines).replace(b"\n", prefix).removesuffix(prefix[1:])
    if prefix + b"\n" in text or prefix + b" " in text:
        text = re.sub(re.escape(prefix) + rb" *(?=\n)", b"\n", text)
    return text[1:]


def _layout(start: Block, options: Options) -> Layout:
    dialect = Dialect(",")
    _, _, fields = next(dialect.records(start), (0, 0, [""] * 4))
    later = {2: (), 3: ("date",) if "-" in fields[-1] else ("rating",)}.get(len(fields), ("rating", "date"))
    names = ("movie", "user", *later)
    found = roles.by_name(names, options.choices)
    return Layout(dialect, 0, names, len(names), found, "Netflix Prize; " + found.report(names))
