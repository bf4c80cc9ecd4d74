"""Files that are replaced whole or not at all, and the stored form of models and checkpoints.

That form is one safetensors file: named arrays, and a JSON header with the file's kind and format version.
"""

from __future__ import annotations

import json
import mmap
import os
import stat
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from safetensors import SafetensorError, safe_open

FORMAT_VERSION = 1
BYTES_AT_ONCE = 1 << 21

AnyPath = str | os.PathLike[str]


@contextmanager
def atomic_write(path: AnyPath) -> Iterator[Path]:
    """Yield a temporary path to write to, which takes the place of `path` once the block succeeds.

    An error or a kill leaves the old file, and whoever has the old file open or mapped keeps its contents.
    A link is followed, a replaced file keeps its permissions, and a pipe or device is yielded itself.
    """
    given = Path(path)
    if given.is_dir():
        raise IsADirectoryError(f"cannot write {given}: it is a folder")
    if given.exists() and not given.is_file():
        yield given
        return
    target = given.resolve()
    temporary = target.with_name(f".{os.urandom(6).hex()}.{target.name[-50:]}")
    try:
        temporary.touch(exist_ok=False)
    except OSError as error:
        raise type(error)(error.errno, error.strerror, str(given)) from None
    try:
        mode = stat.S_IMODE((target if target.exists() else temporary).stat().st_mode)
        temporary.chmod(mode | stat.S_IRUSR | stat.S_IWUSR)
        yield temporary
        _sync(temporary, os.O_RDWR)
        temporary.chmod(mode)
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)
    with suppress(OSError):  # Not every system can sync a folder.
        _sync(target.parent, os.O_RDONLY)


def _sync(path: Path, flags: int) -> None:
    descriptor = os.open(path, flags)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_arrays(
    path: AnyPath, kind: str, header: Mapping[str, Any], arrays: Mapping[str, np.ndarray]
) -> None:
    """Store numeric arrays and a JSON header, atomically. `kind` names the file in messages: "model", say."""
    metadata = {
        "tritonmf": kind,
        "version": str(FORMAT_VERSION),
        "header": json.dumps(header, default=_plain),
    }
    # With the widest types first, every array is aligned.
    stored = {
        name: np.asarray(array, array.dtype.newbyteorder("<"), order="C")
        for name, array in sorted(arrays.items(), key=lambda named: (-named[1].itemsize, named[0]))
    }
    index = _index(stored, metadata)
    with atomic_write(path) as temporary:
        if not temporary.is_file():
            raise ValueError(f"cannot write a {kind} to {path}: it is not an ordinary file")
        try:
            with temporary.open("r+b") as file:
                _reserve(file, 8 + len(index) + sum(array.nbytes for array in stored.values()))
                file.write(len(index).to_bytes(8, "little") + index)
                for array in stored.values():
                    _write_through(file, array.reshape(-1).view(np.uint8).data)
        except OSError as error:
            raise OSError(error.errno, f"cannot write {path}: {error.strerror}") from None


def _index(arrays: Mapping[str, np.ndarray], metadata: dict[str, str]) -> bytes:
    """The JSON that opens a safetensors file, padded to whole words."""
    index, end = dict[str, Any](__metadata__=metadata), 0
    for name, array in arrays.items():
        if array.dtype.kind not in "biuf" or array.itemsize > 8:
            raise TypeError(f"{name} cannot be stored, since its type is {array.dtype}")
        kind = "BOOL" if array.dtype == bool else f"{array.dtype.kind.upper()}{8 * array.itemsize}"
        index[name] = {"dtype": kind, "shape": array.shape, "data_offsets": (end, end := end + array.nbytes)}
    text = json.dumps(index, separators=(",", ":")).encode()
    return text + b" " * (-len(text) % 8)


def _reserve(file: BinaryIO, size: int) -> None:
    """Blocks that are allocated in one go are written a fifth faster on ext4. Writing reports any trouble."""
    if hasattr(os, "posix_fallocate"):
        with suppress(OSError):
            os.posix_fallocate(file.fileno(), 0, size)


def _write_through(file: BinaryIO, data: memoryview) -> None:
    """Have the disk take each piece while the next is copied, which safetensors' own writer cannot.

    That leaves little for the sync. On Linux this advice starts the writing, and keeps dirty pages cached.
    """
    done = 0
    while done < len(data):
        start = file.tell()
        size = file.write(data[done : done + BYTES_AT_ONCE - start % BYTES_AT_ONCE])
        done += size
        if (start + size) % BYTES_AT_ONCE == 0 and hasattr(os, "posix_fadvise"):
            with suppress(OSError):
                os.posix_fadvise(
                    file.fileno(), start + size - BYTES_AT_ONCE, BYTES_AT_ONCE, os.POSIX_FADV_DONTNEED
                )


def _plain(value: object) -> Any:
    """NumPy's numbers as Python's, and a path or a device as its name."""
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else str(value)


def read_arrays(path: AnyPath, kind: str) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The header and arrays of `write_arrays`. The arrays are mapped, and changes to them stay in memory.

    A file that is truncated, of another kind or of a newer format raises ValueError.
    """
    with open(path, "rb") as file:
        try:
            with safe_open(path, "numpy"):  # This checks that the arrays tile the file exactly.
                pass
        except (SafetensorError, OSError) as error:
            raise ValueError(f"{path} is not a tritonmf {kind}, or is truncated ({error})") from None
        mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
    start = 8 + int.from_bytes(mapped[:8], "little")
    index = json.loads(mapped[8:start])
    metadata = index.pop("__metadata__", None) or {}
    _check_kind(path, kind, metadata)
    try:
        arrays = {name: _view(mapped, start, entry) for name, entry in index.items()}
        return dict(json.loads(metadata["header"])), arrays
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is a damaged {kind}: {error}") from None


def _check_kind(path: AnyPath, kind: str, metadata: dict[str, str]) -> None:
    found, version = metadata.get("tritonmf"), metadata.get("version", "")
    if found != kind or not version.isdecimal():
        raise ValueError(
            f"{path} is not a tritonmf {kind}" + (f" but a {found}" if found not in (None, kind) else "")
        )
    if int(version) > FORMAT_VERSION:
        raise ValueError(
            f"{path} has the newer format {version}; this release reads {FORMAT_VERSION}: upgrade tritonmf"
        )


def _view(mapped: mmap.mmap, start: int, entry: dict[str, Any]) -> np.ndarray:
    """safetensors' own NumPy reader would copy the array."""
    name, (begin, end) = entry["dtype"], entry["data_offsets"]
    dtype = np.dtype(bool if name == "BOOL" else f"<{name[0].lower()}{int(name[1:]) // 8}")
    array = np.frombuffer(mapped, dtype, (end - begin) // dtype.itemsize, start + begin)
    return np.require(array.reshape(entry["shape"]), requirements="A")
