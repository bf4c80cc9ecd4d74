"""Where the host keeps what is not on the device: in memory, in pinned memory, or on disk."""

from __future__ import annotations

import ctypes
import errno
import math
import mmap
import os
import tempfile
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

ALIGNMENT = 64

# Small tensors share files of at least this size, since each mapped file holds a descriptor.
LEAST_SHARED_FILE = 1 << 20

# Files smaller than this in all keep their pages: faulting them in again costs more than the work on them.
LEAST_RELEASED = 1 << 23


class Store:
    """The host's ordinary memory."""

    description = "host memory"

    def array(self, shape: int | tuple[int, ...], dtype: Any) -> np.ndarray:
        """An array of zeros."""
        return np.zeros(shape, dtype)

    def zeros(self, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
        return torch.zeros(shape, dtype=dtype)

    def keep(self, tensor: Tensor) -> Tensor:
        """A tensor of any device, in this store."""
        return tensor.cpu()

    def release(self) -> None:
        """Give the pages of any mapped files back to the system. Their contents stay."""

    def trim(self) -> None:
        """Give freed memory back too, if this store exists to save memory."""

    def spans(self, count: int, piece: int) -> Iterator[slice]:
        """Slices of up to `piece` that cover `count`, with a release after each."""
        for first in range(0, count, piece):
            yield slice(first, min(first + piece, count))
            self.release()


class PinnedStore(Store):
    """Memory that a GPU copies from without the host's help."""

    description = "pinned host memory"

    def zeros(self, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
        return torch.zeros(shape, dtype=dtype, pin_memory=True)

    def keep(self, tensor: Tensor) -> Tensor:
        return tensor.cpu().pin_memory()


class DiskStore(Store):
    """Mapped temporary files. They have no names, so each goes with its last array, also after a kill."""

    description = "disk"

    def __init__(self) -> None:
        self._files: list[tuple[range, weakref.ref[mmap.mmap]]] = []  # with their addresses
        self._spare = torch.empty(0, dtype=torch.uint8)
        self._size = self._kept = 0

    def array(self, shape: int | tuple[int, ...], dtype: Any) -> np.ndarray:
        size = int(np.prod(shape)) * np.dtype(dtype).itemsize
        return self._new_file(size)[:size].view(dtype).reshape(shape)

    def zeros(self, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
        size = math.prod(shape) * dtype.itemsize
        if size == 0:
            return torch.zeros(shape, dtype=dtype)
        taken = -(-size // ALIGNMENT) * ALIGNMENT
        if taken > len(self._spare):
            self._spare = torch.from_numpy(self._new_file(max(taken, self._kept // 4, LEAST_SHARED_FILE)))
        space, self._spare, self._kept = self._spare[:size], self._spare[taken:], self._kept + taken
        return space.view(dtype).view(shape)

    def keep(self, tensor: Tensor) -> Tensor:
        return tensor if self._maps(tensor) else self.zeros(tensor.shape, tensor.dtype).copy_(tensor)

    def _maps(self, tensor: Tensor) -> bool:
        address = tensor.data_ptr()
        return any(address in addresses and file() is not None for addresses, file in self._files)

    def release(self) -> None:
        if self._size > LEAST_RELEASED and hasattr(mmap, "MADV_DONTNEED"):
            for _, file in self._files:
                if (mapped := file()) is not None:
                    mapped.madvise(mmap.MADV_DONTNEED)

    def trim(self) -> None:
        # glibc keeps freed blocks of up to 32 MiB, which doubled the peak of a fit with blocks of many sizes.
        if self._size > LEAST_RELEASED and hasattr(ctypes.pythonapi, "malloc_trim"):
            ctypes.pythonapi.malloc_trim(ctypes.c_size_t(0))

    def _new_file(self, size: int) -> np.ndarray:
        size = max(size, ALIGNMENT)
        self._size += size
        with tempfile.TemporaryFile(prefix="tritonmf") as opened:
            _reserve(opened.fileno(), size)
            mapped = mmap.mmap(opened.fileno(), size)
        contents = np.frombuffer(mapped, np.uint8)
        self._files = [(addresses, file) for addresses, file in self._files if file() is not None]
        self._files.append((range(contents.ctypes.data, contents.ctypes.data + size), weakref.ref(mapped)))
        return contents


def _reserve(descriptor: int, size: int) -> None:
    """A full disk is then an error here, and not a signal that kills the process at some later write."""
    try:
        if hasattr(os, "posix_fallocate"):
            os.posix_fallocate(descriptor, 0, size)
        else:
            os.ftruncate(descriptor, size)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        advice = f"no room for {size:,} more bytes in {tempfile.gettempdir()}: set TMPDIR to a larger disk"
        raise OSError(error.errno, advice) from None
