"""Several processes, on torch.distributed."""

from __future__ import annotations

import math
import pickle
from collections.abc import Callable
from itertools import zip_longest
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from tritonmf.scale.peers import Peers, Result

# Tables travel in pieces of this many bytes, which bounds the copies between the host and a GPU.
WIRE_BYTES = 1 << 24


class Group(Peers):
    """Tensors may be on any device: NCCL gets them on the current GPU, and Gloo on the host."""

    def __init__(self, group: Any, device: torch.device) -> None:
        if not isinstance(group, dist.ProcessGroup):
            raise TypeError(
                f"group must be a torch.distributed process group that this process belongs to, not {group!r}"
            )
        self._group = group
        self.rank, self.size = group.rank(), group.size()
        backends = dict(pair.split(":") for pair in dist.get_backend_config(group).split(","))
        on_gpu = "cpu" not in backends or (device.type == "cuda" and backends.get("cuda") == "nccl")
        self._wire = torch.device("cpu")
        if on_gpu:
            self._wire = torch.device("cuda", torch.cuda.current_device())
            if device.type == "cuda" and device != self._wire:
                raise ValueError(f"NCCL works on the current GPU: call torch.cuda.set_device({device.index})")

    def gather(self, value: Result) -> list[Result]:
        values: list[Any] = [None] * self.size
        dist.all_gather_object(values, value, self._group)
        return values

    def agree(self, function: Callable[[], Result]) -> Result:
        result, error = _attempt(function) if self.rank == 0 else (None, None)
        message: list[Any] = [result, self._portable(error)]
        dist.broadcast_object_list(message, group=self._group, group_src=0)
        if message[1] is not None:
            raise error or message[1]
        return message[0]

    def together(self, function: Callable[[], Result]) -> Result:
        result, error = _attempt(function)
        for met in filter(None, self.gather(self._portable(error))):
            raise error or met
        return result

    def total(self, tensor: Tensor) -> Tensor:
        summed = tensor.to(self._wire, copy=True).contiguous()
        dist.all_reduce(summed, group=self._group)
        return summed.to(tensor.device)

    def scatter_total(self, tensor: Tensor) -> Tensor:
        parts = list(tensor.to(self._wire).contiguous())
        summed = torch.empty_like(parts[0])
        dist.reduce_scatter(summed, parts, group=self._group)
        return summed.to(tensor.device)

    def broadcast(self, table: Tensor, source: int) -> None:
        for piece in _pieces(table):
            wired = self._outgoing(piece) if source == self.rank else self._incoming(piece)
            dist.broadcast(wired, group=self._group, group_src=source)
            if source != self.rank and wired is not piece:
                piece.copy_(wired)

    def pass_on(self, sent: Tensor, received: Tensor) -> None:
        previous, following = (self.rank - 1) % self.size, (self.rank + 1) % self.size
        for leaving, arriving in zip_longest(_pieces(sent), _pieces(received)):
            moves = []
            if leaving is not None:
                wired = self._outgoing(leaving)
                moves.append(dist.P2POp(dist.isend, wired, group=self._group, group_peer=previous))
            if arriving is not None:
                wired = self._incoming(arriving)
                moves.append(dist.P2POp(dist.irecv, wired, group=self._group, group_peer=following))
            for request in dist.batch_isend_irecv(moves):
                request.wait()
            if arriving is not None and wired is not arriving:
                arriving.copy_(wired)

    def _outgoing(self, piece: Tensor) -> Tensor:
        return piece.to(self._wire).contiguous()

    def _incoming(self, piece: Tensor) -> Tensor:
        if piece.device == self._wire and piece.is_contiguous():
            return piece
        return torch.empty(piece.shape, dtype=piece.dtype, device=self._wire)

    def _portable(self, error: Exception | None) -> Exception | None:
        """A copy of an error for the other processes. A callback's own kind may not survive pickling."""
        if error is None:
            return None
        try:
            copy = pickle.loads(pickle.dumps(error))
        except Exception:
            copy = RuntimeError(repr(error))
        copy.add_note(f"This error arose in process {self.rank}.")
        return copy


def _attempt(function: Callable[[], Any]) -> tuple[Any, Exception | None]:
    try:
        return function(), None
    except Exception as error:
        return None, error


def _pieces(table: Tensor) -> tuple[Tensor, ...]:
    row_bytes = math.prod(table.shape[1:]) * table.element_size()
    return table.split(max(1, WIRE_BYTES // row_bytes)) if table.numel() else ()
