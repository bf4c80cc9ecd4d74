"""The Triton training backend, on one GPU or in Triton's interpreter."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor
from triton import knobs

from tritonmf.configs.case import Hardware
from tritonmf.cpu.threads import one_thread_each
from tritonmf.kernels import tables
from tritonmf.kernels.interpreter import INTERPRETER, repair_interpreter
from tritonmf.kernels.launching import Handler, Launch, Replay, intercepted
from tritonmf.protocols.backend import Backend


def gpu_hardware(device: torch.device) -> Hardware:
    """What a GPU says of itself."""
    found: Any = torch.cuda.get_device_properties(device)  # its stub lacks the fields that only CUDA has
    if torch.version.hip is None:
        architecture, shared = f"sm_{found.major}{found.minor}", found.shared_memory_per_block_optin
    else:
        architecture, shared = found.gcnArchName.partition(":")[0], found.shared_memory_per_block
    return Hardware(
        "triton", found.name, found.multi_processor_count, architecture, found.L2_cache_size, shared
    )


class TritonBackend(Backend):
    """`device` is "cuda:N" or "interpreter"."""

    package = "tritonmf.kernels"

    def __init__(self, device: str) -> None:
        self.interpreted = device == "interpreter"
        if self.interpreted:
            repair_interpreter()
        self.device = torch.device("cpu" if self.interpreted else device)
        self.hardware = INTERPRETER if self.interpreted else gpu_hardware(self.device)
        self._compiling_since: float | None = None

    @contextmanager
    def session(self) -> Iterator[None]:
        with ExitStack() as stack:
            stack.enter_context(torch.autocast(self.device.type, enabled=False))
            # On a busy host, BLAS's threads took 50 ms over a change of basis that one thread makes in 1.
            stack.enter_context(one_thread_each())
            if not self.interpreted:
                stack.enter_context(torch.cuda.device(self.device))
                stack.enter_context(_assigned(torch.backends.cuda.matmul, "fp32_precision", "ieee"))
                stack.enter_context(self.counting_compilation())
            yield

    def synchronize(self) -> None:
        if not self.interpreted:
            torch.cuda.synchronize(self.device)

    def transform(self, table: Tensor, matrix: Tensor) -> None:
        if tables.transforms(table.shape[1], self.hardware):
            tables.transform(table, matrix)
        else:
            super().transform(table, matrix)

    def repeatable(self, work: Callable[[], None]) -> Callable[[], None]:
        return work if self.interpreted else Replay(work)

    @contextmanager
    def counting_compilation(self) -> Iterator[None]:
        """Add to `compile_seconds` the time from a miss in the kernel cache to the end of that launch."""
        thread, earlier = threading.get_ident(), knobs.runtime.jit_cache_hook

        def on_miss(**details: Any) -> bool | None:
            if threading.get_ident() == thread:
                # Queued work would otherwise finish under cover of the compiler, and go uncounted.
                self.synchronize()
                self._compiling_since = time.perf_counter()
            return earlier(**details) if earlier else None

        def count(call: Launch, proceed: Handler) -> None:
            self._compiling_since = None
            proceed(call)
            if self._compiling_since is not None:
                self.compile_seconds += time.perf_counter() - self._compiling_since
                self._compiling_since = None

        with _assigned(knobs.runtime, "jit_cache_hook", on_miss), intercepted(count, every=False):
            yield


@contextmanager
def _assigned(owner: object, name: str, value: object) -> Iterator[None]:
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)
