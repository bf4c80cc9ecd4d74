"""Which reader a path needs. A file's format is told by its first bytes, not by its name."""

from __future__ import annotations

import os
import re
from pathlib import Path

from tritonmf.data.entries import Entries
from tritonmf.data.readers import netflix
from tritonmf.data.readers.files import Block, File
from tritonmf.data.readers.options import Options
from tritonmf.data.readers.text import read_text

FORMATS = "delimited text, Parquet, Matrix Market, SciPy .npz or the Netflix Prize's format"


def read_entries(path: str | os.PathLike[str], options: Options) -> Entries:
    """The entries of a file or a folder. An error in them begins with the path."""
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"Expected the path of a file, not {type(path).__name__}.")
    place = Path(path).expanduser()
    try:
        entries = _read_folder(place, options) if place.is_dir() else _read_file(File(place), options)
        if len(entries.user_codes) == 0:
            raise ValueError("there are no entries.")
    except ValueError as error:
        raise ValueError(f"{os.fspath(path)}: {error}") from None
    return entries


def _read_file(file: File, options: Options) -> Entries:
    # SciPy's and Parquet's readers are imported when needed: each takes longer than reading a small CSV.
    start = file.start()
    if start.startswith(b"PAR1\x15"):
        from tritonmf.data.readers.parquet import read_parquet

        with file.seekable() as stream:
            return read_parquet(stream, options)
    if start.startswith(b"PK\x03\x04"):
        from tritonmf.data.readers.matrices import read_npz

        return read_npz(file, options)
    text = next(file.blocks(options.encoding), Block(b"", 1)).text[:4096]
    if text.lstrip().lower().startswith(b"%%matrixmarket"):
        from tritonmf.data.readers.matrices import read_matrix_market

        return read_matrix_market(file, options)
    if netflix.MOVIE_LINE.match(text):
        return netflix.read_netflix([file], options)
    if b"\0" in text or re.match(rb"""(?i)\s*((\[\s*)?\{\s*["']|<(\?xml|!doctype|html))""", text):
        raise ValueError(f"this is not {FORMATS}.")
    return read_text(lambda: file.blocks(options.encoding), file.size, options)


def _read_folder(folder: Path, options: Options) -> Entries:
    for pattern in netflix.FILE_PATTERNS:
        if paths := sorted(folder.glob(pattern)):
            return netflix.read_netflix([File(path) for path in paths], options)
    if any(folder.rglob("*.parquet")):
        from tritonmf.data.readers.parquet import read_parquet

        return read_parquet(folder, options)
    raise ValueError(
        "this is a folder, and holds neither Parquet nor Netflix Prize files. Name a file in it."
    )
