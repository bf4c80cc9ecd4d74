"""Where the host keeps what is not on the device: in memory, in pinned memory, or on disk."""

from __future__ import annotations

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

    def maps(self, tensor: Tensor) -> bool:
        """Whether a tensor lies in one of this store's files."""
        return False

    def release(self) -> None:
        """Give the pages of those files back to the system. Their contents stay."""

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
        self._files: weakref.WeakKeyDictionary[mmap.mmap, range] = weakref.WeakKeyDictionary()
        self._spare = torch.empty(0, dtype=torch.uint8)
        self._kept = 0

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
        return tensor if self.maps(tensor) else self.zeros(tensor.shape, tensor.dtype).copy_(tensor)

    def maps(self, tensor: Tensor) -> bool:
        address = tensor.data_ptr()
        return tensor.is_cpu and any(address in addresses for addresses in self._files.values())

    def release(self) -> None:
        if hasattr(mmap, "MADV_DONTNEED"):
            for file in self._files:
                file.madvise(mmap.MADV_DONTNEED)

    def _new_file(self, size: int) -> np.ndarray:
        size = max(size, ALIGNMENT)
        with tempfile.TemporaryFile(prefix="tritonmf") as file:
            _reserve(file.fileno(), size)
            mapped = mmap.mmap(file.fileno(), size)
        contents = np.frombuffer(mapped, np.uint8)
        self._files[mapped] = range(contents.ctypes.data, contents.ctypes.data + size)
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
