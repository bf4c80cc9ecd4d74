"""Arrays on their way between the host and a device.

A GPU reads ordinary memory through one thread of its driver, and a fresh array's page faults are slower still.
Large arrays therefore cross in pieces, which all of the host's threads pass through pinned memory.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from tritonmf.cpu.threads import run_chunks

PIECE_BYTES = 1 << 22


def as_tensor(array: np.ndarray, device: torch.device) -> Tensor:
    """An array for reading on a device; on the CPU, without a copy."""
    if device.type == "cpu":
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The given NumPy array is not writable")
            return torch.from_numpy(array)
    if array.nbytes <= PIECE_BYTES:
        return torch.tensor(array, device=device)
    tensor = torch.empty(array.shape, dtype=getattr(torch, array.dtype.name), device=device)

    def send(rows: slice, pinned: Tensor) -> None:
        pinned.numpy()[:] = array[rows]
        tensor[rows].copy_(pinned)

    _in_pieces(tensor, send)
    return tensor


def as_array(tensor: Tensor) -> np.ndarray:
    """A tensor on the host; from the CPU, without a copy."""
    if tensor.is_cpu or tensor.nbytes <= PIECE_BYTES:
        return tensor.cpu().numpy()
    array = np.empty(tensor.shape, tensor[:0].cpu().numpy().dtype)

    def fetch(rows: slice, pinned: Tensor) -> None:
        array[rows] = pinned.copy_(tensor[rows]).numpy()

    _in_pieces(tensor, fetch)
    return array


def _in_pieces(tensor: Tensor, move: Callable[[slice, Tensor], None]) -> None:
    """Call `move` with each run of a GPU tensor's rows, and with pinned room for it."""
    step, stream = max(PIECE_BYTES // tensor[0].nbytes, 1), torch.cuda.current_stream(tensor.device)

    def piece(number: int) -> None:
        first = number * step
        with torch.cuda.stream(stream):
            # torch keeps freed pinned memory for the next request of its size.
            pinned = torch.empty(step, *tensor.shape[1:], dtype=tensor.dtype, pin_memory=True)
            move(slice(first, first + step), pinned[: len(tensor) - first])

    run_chunks(piece, -(-len(tensor) // step))
