"""Moving blocks between the host's store and the device.

An *item* is a tensor, or a dataclass, tuple, list or dict that holds tensors at any depth.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import fields, is_dataclass, replace
from typing import Any, TypeVar

import torch
from torch import Tensor

from tritonmf.layout.crossing import as_tensor
from tritonmf.layout.store import Store

Item = TypeVar("Item")


def map_tensors(item: Item, function: Callable[[Tensor], Tensor]) -> Item:
    """The item with a function applied to its tensors, once to a tensor that occurs twice."""
    return _mapped(item, function, {})


def _mapped(part: Any, function: Callable[[Tensor], Tensor], done: dict[int, Tensor]) -> Any:
    if part is None or type(part) is int:
        return part
    if isinstance(part, Tensor):
        if id(part) not in done:
            done[id(part)] = function(part)
        return done[id(part)]
    if isinstance(part, tuple | list):
        return getattr(part, "_make", type(part))([_mapped(inner, function, done) for inner in part])
    if isinstance(part, dict):
        return {name: _mapped(inner, function, done) for name, inner in part.items()}
    if is_dataclass(part) and not isinstance(part, type):
        return replace(part, **_mapped({f.name: getattr(part, f.name) for f in fields(part)}, function, done))
    return part


class Link:
    """From a store to the CPU, which uses it in place: a block's pages are in memory until the next block."""

    def __init__(self, device: torch.device, store: Store) -> None:
        self.device, self.store = device, store

    def load(self, item: Item) -> Item:
        """The item on the device."""
        loaded = self._start_loading(item)
        self._wait()
        return loaded

    def stream(
        self, items: Iterable[Item], written: Callable[[Item], Iterable[Tensor | None]] = lambda item: ()
    ) -> Iterator[Item]:
        """Each item on the device, at most two at a time. The tensors that `written` picks are copied back.

        An item is loaded before the previous one is copied back, so it must not hold what that one writes.
        """
        unsaved: list[tuple[Any, Any]] = []
        self.store.trim()
        try:
            for item in items:
                loaded = self._start_loading(item)
                self._save(unsaved)
                unsaved = list(zip(written(item), written(loaded), strict=True))
                yield loaded
            self._save(unsaved)
        finally:
            self._wait()

    @contextmanager
    def opened(self, tables: list[Any]) -> Iterator[list[Any]]:
        """Tables on the device, to change in place."""
        loaded = self.load(tables)
        yield loaded
        self._save(list(zip(tables, loaded, strict=True)))

    def stowed(self, source: Item, build: Callable[[Item], Any]) -> Any:
        """What `build` makes of an item on the device, in the store. Nothing is stored twice."""
        origins: dict[int, Tensor] = {}

        def noted(tensor: Tensor) -> Tensor:
            loaded = self.load(tensor)
            origins[id(loaded)] = tensor
            return loaded

        loaded = map_tensors(source, noted)
        built = map_tensors(build(loaded), lambda tensor: self.store.keep(origins.get(id(tensor), tensor)))
        self._save([])
        self.store.trim()
        return built

    def _save(self, pairs: list[tuple[Any, Any]]) -> None:
        for home, loaded in pairs:
            if home is not loaded:
                home.copy_(loaded)
        self._wait()
        self.store.release()

    def _start_loading(self, item: Item) -> Item:
        return item

    def _wait(self) -> None:
        """Wait until all loading and all kernels are done."""


class CudaLink(Link):
    """Loads on a second stream, so that the next block arrives while the kernels of this one still run.

    The host waits for the device between blocks. That bounds the memory to two blocks.
    """

    def __init__(self, device: torch.device, store: Store) -> None:
        super().__init__(device, store)
        self._copying = torch.cuda.Stream(device)

    def _start_loading(self, item: Item) -> Item:
        def fetched(tensor: Tensor) -> Tensor:
            if tensor.is_cuda:
                return tensor
            if tensor.is_pinned():
                loaded = tensor.to(self.device, non_blocking=True)
            else:
                loaded = as_tensor(tensor.numpy(), self.device)
            loaded.record_stream(computing)  # Once freed, it is not reused while kernels may still read it.
            return loaded

        computing = torch.cuda.current_stream(self.device)
        with torch.cuda.stream(self._copying):
            return map_tensors(item, fetched)

    def _wait(self) -> None:
        torch.cuda.synchronize(self.device)
