"""Matrix Market and SciPy's .npz, whose ids are the row and column numbers from 0."""

from __future__ import annotations

import io
import re
from dataclasses import asdict
from itertools import chain
from typing import Any

import numpy as np

from tritonmf.cpu.threads import run_chunks
from tritonmf.data import entries
from tritonmf.data.entries import Entries
from tritonmf.data.ids import Ids
from tritonmf.data.passes import all_below
from tritonmf.data.readers.collecting import joined
from tritonmf.data.readers.files import Block, File
from tritonmf.data.readers.options import Options
from tritonmf.data.readers.spreading import in_order, worth_scanning
from tritonmf.startup import collector_paused

# The header of a list of entries, up to the line that gives the rows, the columns and the entries.
LISTED = re.compile(
    rb"%%MatrixMarket matrix coordinate (real|integer|pattern) general\r?\n(?:%.*\n)*"
    rb"(\d{1,9}) (\d{1,9}) (\d{1,18})\r?\n"
)


def read_matrix_market(file: File, options: Options) -> Entries:
    """The matrix that `scipy.io.mmread` gives. A dense file has an entry for every cell."""
    _refuse_table_options(options)
    # Importing SciPy's reader takes as long as importing Numba.
    found = _scanned(file, options) if worth_scanning(file.size, spares_import=True) else None
    return _labelled(found or _entries(_read_by_scipy(file, options)), "Matrix Market", options)


def _scanned(file: File, options: Options) -> Entries | None:
    """The entries of a plain list. SciPy reads all else, and says what is wrong with a bad file."""
    blocks = file.blocks(options.encoding)
    first = next(blocks).text
    if (header := LISTED.match(first)) is None:
        return None
    with collector_paused("numba"):
        from tritonmf.data.readers.scanning import INTEGER, VALUE, Scanner

    field, (users, items, count) = header[1], map(int, header.groups()[1:])
    scanner = Scanner(b" ", (INTEGER, INTEGER, VALUE)[: 2 if field == b"pattern" else 3], field == b"real")

    def scan(block: Block) -> dict[int, np.ndarray] | None:
        if (numbers := scanner.scan(block.text)) is None:
            return None
        for place, limit in enumerate((users, items)):
            numbers[place] -= 1
            if not all_below(numbers[place], limit):
                return None
        return numbers

    columns: list[list[np.ndarray]] = [[] for _ in scanner.kinds]
    for numbers in in_order(scan, chain([Block(first[header.end() :], 1)], blocks)):
        if numbers is None:
            return None
        for place, column in enumerate(columns):
            column.append(numbers.pop(place))
    if sum(map(len, columns[0])) != count:
        return None
    rows, columns_of_entries, *stored = map(joined, columns)
    values = stored[0] if stored else np.ones(count, np.float32)
    return Entries(Ids.range(users), Ids.range(items), rows, columns_of_entries, values)


def _read_by_scipy(file: File, options: Options) -> Any:
    import scipy.io
    import scipy.sparse

    text = io.BytesIO()
    for block in file.blocks(options.encoding):
        text.write(block.text)
    text.seek(0)
    try:
        matrix = scipy.io.mmread(text)
    except (ValueError, OverflowError, RuntimeError) as error:
        raise ValueError(f"this is not valid Matrix Market ({error})") from None
    if isinstance(matrix, np.ndarray):
        matrix = scipy.sparse.coo_array(
            (matrix.ravel(), np.indices(matrix.shape).reshape(2, -1)), matrix.shape
        )
    return matrix


def read_npz(file: File, options: Options) -> Entries:
    """The matrix that `scipy.sparse.save_npz` wrote."""
    _refuse_table_options(options)
    with file.seekable() as stream:
        try:
            matrix = _load_npz(file, stream)
        except (ValueError, KeyError, NotImplementedError):
            raise ValueError(
                "this .npz holds no sparse matrix. Write it with scipy.sparse.save_npz."
            ) from None
    if matrix.format == "bsr":
        # SciPy trusts the offsets in a file, and its loops would follow bad ones out of bounds.
        matrix.check_format()
    return _labelled(_entries(matrix), "SciPy matrix", options)


def _load_npz(file: File, stream: Any) -> Any:
    """`scipy.sparse.load_npz`, with the arrays of the usual format decompressed side by side."""
    import scipy.sparse

    def member(part: int) -> np.ndarray:
        # Threads cannot share an archive: in Python 3.12.3, zipfile seeks from another thread's position.
        with file.seekable() as own, np.load(own) as archive:
            return archive[("data", "indices", "indptr")[part]]

    with np.load(stream) as archive:
        if archive["format"].item() in ("csr", b"csr"):
            return scipy.sparse.csr_array(tuple(run_chunks(member, 3)), shape=archive["shape"])
    stream.seek(0)
    return scipy.sparse.load_npz(stream)


def _refuse_table_options(options: Options) -> None:
    for name, given in asdict(options).items():
        if given is not None and name != "encoding" and not (given is False and name in ("value", "time")):
            raise ValueError(
                f"this is a matrix, with users as rows and items as columns: {name}= does not apply."
            )


def _entries(matrix: Any) -> Entries:
    if matrix.dtype.kind == "c":
        raise ValueError("the values are complex, and only real ones can be factorized.")
    return entries.from_scipy(matrix)


def _labelled(found: Entries, kind: str, options: Options) -> Entries:
    found = found._replace(source=f"{kind}; user=row, item=column, from 0")
    return found._replace(values=None) if options.value is False else found
