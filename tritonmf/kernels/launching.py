"""The one way to start a kernel, so that launches can be timed, recorded, or compiled instead of run."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import torch

# CUDA's limits on a grid's three dimensions. The interpreter has none, so `launch` checks them.
GRID_LIMITS = (2**31 - 1, 65535, 65535)


@dataclass(frozen=True)
class Launch:
    """A kernel with all that it is started with."""

    kernel: Any
    grid: tuple[int, ...]
    arguments: tuple[Any, ...]
    keywords: Mapping[str, Any]  # arguments by name, and Triton's options

    @property
    def name(self) -> str:
        return self.kernel.fn.__name__

    @property
    def named(self) -> dict[str, Any]:
        """Every argument and option, by name."""
        return dict(zip(self.kernel.arg_names, self.arguments, strict=False)) | dict(self.keywords)

    def run(self, *, compile_only: bool = False, hip: bool = torch.version.hip is not None) -> Any:
        """Hand the launch to Triton. HIP has no cap on registers, and refuses the option."""
        keywords = {"enable_fp_fusion": True, **self.keywords}
        if hip or not keywords.get("maxnreg"):
            keywords.pop("maxnreg", None)
        return self.kernel.run(*self.arguments, grid=self.grid, warmup=compile_only, **keywords)


Handler = Callable[[Launch], Any]
_handler: ContextVar[Handler] = ContextVar("handler", default=Launch.run)
_watched = ContextVar("watched", default=False)


def launch(kernel: Any, grid: tuple[int, ...], *arguments: Any, **keywords: Any) -> None:
    """`kernel[grid](*arguments, **keywords)`. An empty grid does nothing; `maxnreg=0` means no cap."""
    if any(size > limit for size, limit in zip(grid, GRID_LIMITS, strict=False)):
        raise ValueError(f"{kernel.fn.__name__} needs the grid {grid}, past the limits {GRID_LIMITS}")
    if all(grid):
        _handler.get()(Launch(kernel, grid, arguments, keywords))


@contextmanager
def intercepted(handler: Callable[[Launch, Handler], Any], *, every: bool = True) -> Iterator[None]:
    """Send this thread's launches to `handler(launch, proceed)`; `proceed(launch)` goes on as before.

    Unless it needs `every` launch, those that a `Replay` repeats pass it by.
    """
    proceed = _handler.get()
    tokens = _handler.set(lambda call: handler(call, proceed)), _watched.set(_watched.get() or every)
    try:
        yield
    finally:
        _handler.reset(tokens[0])
        _watched.reset(tokens[1])


@contextmanager
def recorded() -> Iterator[list[Launch]]:
    """A list that grows by each launch."""
    launches: list[Launch] = []

    def record(call: Launch, proceed: Handler) -> None:
        launches.append(call)
        proceed(call)

    with intercepted(record):
        yield launches


class Replay:
    """Work that is the same launches on the same tensors each time, repeated as one CUDA graph."""

    def __init__(self, work: Callable[[], None]) -> None:
        self._work = work
        self._loaded = False
        self._graph: torch.cuda.CUDAGraph | None = None

    def __call__(self) -> None:
        if _watched.get() or not self._loaded:  # Kernels cannot be loaded during a capture.
            self._work()
            self._loaded = True
        else:
            self._graph = self._graph or self._captured()
            self._graph.replay()

    def _captured(self) -> torch.cuda.CUDAGraph:
        # `torch.cuda.graph` would also collect garbage and empty the allocator, which takes longer than a sweep.
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.stream(torch.cuda.Stream()):
            graph.capture_begin(capture_error_mode="thread_local")
            try:
                self._work()
            finally:
                graph.capture_end()
        return graph
