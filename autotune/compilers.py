"""Compiling candidates ahead of their trials, in several processes at once."""

from __future__ import annotations

import os
import queue
import time
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Self

from tritonmf.autotune.records import Setting, Trial
from tritonmf.autotune.worker import Worker, WorkerLost
from tritonmf.cpu.threads import thread_count
from tritonmf.models.base import Model

# Each process holds torch and Triton, about 0.5 GB.
MOST_COMPILERS = 12

# A candidate whose kernels take longer than this to compile has unrolled into something slow.
COMPILE_SECONDS = 120


class Compilers:
    """For a backend with nothing to compile ahead, there are none, and a trial comes straight back."""

    def __init__(self, model: Model, setting: Setting) -> None:
        # Two cores are left to the tuner and the trial worker, whose launches are being timed.
        count = min(max(thread_count() - 2, 1), MOST_COMPILERS) if setting.hardware.backend == "triton" else 0
        environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
        self._workers = [Worker(environment) for _ in range(count)]
        self._idle: queue.SimpleQueue[Worker] = queue.SimpleQueue()
        for worker in self._workers:
            worker.host("tritonmf.autotune.inspection:Inspector", model, setting.case, setting.hardware)
            self._idle.put(worker)
        self._threads = ThreadPoolExecutor(max(count, 1), thread_name_prefix="tritonmf-compile")
        self.depth = count + 1  # the trials to have in hand, so that no compiler waits

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        for worker in self._workers:
            worker.close()

    def submit(self, trial: Trial) -> Future[Trial]:
        """The trial with its registers, spills and shared memory, or failed."""
        return self._threads.submit(self._compile, trial)

    def _compile(self, trial: Trial) -> Trial:
        if not self._workers:
            return trial
        worker = self._idle.get()
        try:
            return worker.call("inspect", trial, deadline=time.monotonic() + COMPILE_SECONDS)
        except WorkerLost as error:
            trial.fail("compile", str(error))
            return trial
        finally:
            self._idle.put(worker)
