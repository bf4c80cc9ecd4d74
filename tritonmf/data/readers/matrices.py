"""Matrix Market and SciPy's .npz, whose ids are the row and column numbers from 0."""

from __future__ import annotations

import io
from dataclasses import asdict
from typing import Any

import numpy as np
import scipy.io
import scipy.sparse

from tritonmf.data import entries
from tritonmf.data.entries import Entries
from tritonmf.data.readers.files import File
from tritonmf.data.readers.options import Options


def read_matrix_market(file: File, options: Options) -> Entries:
    """The matrix that `scipy.io.mmread` gives. A dense file has an entry for every cell."""
    _refuse_table_options(options)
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
    return _entries(matrix, "Matrix Market", options)


def read_npz(file: File, options: Options) -> Entries:
    """The matrix that `scipy.sparse.save_npz` wrote."""
    _refuse_table_options(options)
    with file.seekable() as stream:
        try:
            matrix = scipy.sparse.load_npz(stream)
        except (ValueError, KeyError, NotImplementedError):
            raise ValueError(
                "this .npz holds no sparse matrix. Write it with scipy.sparse.save_npz."
            ) from None
    if hasattr(matrix, "check_format"):
        # SciPy trusts the offsets in a file, and its loops would follow bad ones out of bounds.
        matrix.check_format()
    return _entries(matrix, "SciPy matrix", options)


def _refuse_table_options(options: Options) -> None:
    for name, given in asdict(options).items():
        if given is not None and name != "encoding" and not (given is False and name in ("value", "time")):
            raise ValueError(
                f"this is a matrix, with users as rows and items as columns: {name}= does not apply."
            )


def _entries(matrix: Any, kind: str, options: Options) -> Entries:
    if matrix.dtype.kind == "c":
        raise ValueError("the values are complex, and only real ones can be factorized.")
    found = entries.from_scipy(matrix)._replace(source=f"{kind}; user=row, item=column, from 0")
    return found._replace(values=None) if options.value is False else found
