"""What the cases share: the device, generated data, and timed fits through the public interface."""

from __future__ import annotations

import statistics
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cached_property
from typing import Any

import torch

import tritonmf as tmf
from tritonmf.devices import resolve_device
from tritonmf.kernels.backend import TritonBackend
from tritonmf.kernels.launching import Handler, Launch, intercepted

MODELS = {"als": "ALS", "implicit-als": "ImplicitALS", "sgd": "SGD", "ccd": "CCD"}
TINY_SHAPE = (12, 8, 50)


class Skipped(Exception):
    """What a case needs is not here."""


class Bench:
    """In the interpreter every size is tiny."""

    def __init__(self, device: str) -> None:
        self.device = resolve_device(device)
        self.backend = TritonBackend(self.device)
        self.tiny = self.backend.interpreted
        self.allowance = 0.0  # the seconds that the running case has
        self._kept: dict[tuple[str, bool], tmf.Interactions] = {}

    def data(self, shape: str, model: str) -> tmf.Interactions:
        """Generated on the GPU. One shape is kept, in host memory."""
        key = shape, model == "implicit-als"
        if key not in self._kept:
            self._kept = {other: data for other, data in self._kept.items() if other[0] == shape}
            self._kept[key] = tmf.datasets.synthetic(
                TINY_SHAPE if self.tiny else shape, device=self.device, implicit=key[1]
            )
        return self._kept[key]

    def model(self, name: str, factors: int, **settings: Any) -> Any:
        tiny = {"factors": 4, "iterations": min(2, settings.get("iterations", 2))} if self.tiny else {}
        settings = {"factors": factors, "device": self.device} | settings | tiny
        return getattr(tmf, MODELS[name])(**settings)

    def timed(self, work: Callable[[], Any]) -> tuple[Any, float]:
        self.backend.synchronize()
        began = time.perf_counter()
        result = work()
        self.backend.synchronize()
        return result, time.perf_counter() - began

    def fit(self, model: Any, data: Any) -> dict[str, Any]:
        """Fit, and give the times without compiling. An iteration's is the mean of all but the first."""
        _, seconds = self.timed(lambda: model.fit(data, progress=False))
        times = [record.seconds for record in model.history[1:] or model.history]
        return {
            "iteration_seconds": statistics.mean(times),
            "least": min(times),
            "most": max(times),
            "iterations": len(model.history),
            "fit_seconds": seconds - model.plan.compile_seconds,
            "setup_seconds": model.plan.setup_seconds,
            "compile_seconds": model.plan.compile_seconds,
            "config_source": model.plan.config_source,
        }

    @contextmanager
    def kernel_seconds(self) -> Iterator[Counter[str]]:
        """Each kernel's total time, once the block has ended."""
        totals: Any = Counter()
        marks: list[tuple[str, Any, Any]] = []

        def mark(call: Launch, proceed: Handler) -> None:
            began, ended = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            began.record()
            proceed(call)
            ended.record()
            marks.append((call.name, began, ended))

        with nullcontext() if self.tiny else intercepted(mark):
            yield totals
        self.backend.synchronize()
        for name, began, ended in marks:
            totals[name] += began.elapsed_time(ended) / 1000

    @cached_property
    def rates(self) -> dict[str, float]:
        """The bytes a second of a large copy, and the operations a second of a large float16 product."""
        side, repeats = (32, 1) if self.tiny else (8192, 10)
        square = torch.randn(side, side, device=self.backend.device).half()
        source = self.backend.zeros(4 * side, side)
        target = torch.empty_like(source)

        def best(work: Callable[[], Any]) -> float:
            return min(self.timed(lambda: [work() for _ in range(repeats)])[1] for _ in range(4)) / repeats

        return {
            "bytes_per_second": 2 * source.nbytes / best(lambda: target.copy_(source)),
            "operations_per_second": 2 * side**3 / best(lambda: square @ square),
        }
