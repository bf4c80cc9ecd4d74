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


def launch(kernel: Any, grid: tuple[int, ...], *arguments: Any, **keywords: Any) -> None:
    """`kernel[grid](*arguments, **keywords)`. An empty grid does nothing; `maxnreg=0` means no cap."""
    if any(size > limit for size, limit in zip(grid, GRID_LIMITS, strict=False)):
        raise ValueError(f"{kernel.fn.__name__} needs the grid {grid}, past the limits {GRID_LIMITS}")
    if all(grid):
        _handler.get()(Launch(kernel, grid, arguments, keywords))


@contextmanager
def intercepted(handler: Callable[[Launch, Handler], Any]) -> Iterator[None]:
    """Send this thread's launches to `handler(launch, proceed)`; `proceed(launch)` goes on as before."""
    proceed = _handler.get()
    token = _handler.set(lambda call: handler(call, proceed))
    try:
        yield
    finally:
        _handler.reset(token)


@contextmanager
def recorded() -> Iterator[list[Launch]]:
    """A list that grows by each launch."""
    launches: list[Launch] = []

    def record(call: Launch, proceed: Handler) -> None:
        launches.append(call)
        proceed(call)

    with intercepted(record):
        yield launches
