"""One pool of threads for all CPU work. Kernels release the GIL, and BLAS and torch stay on one thread.

OpenMP is never started: its threads would oversubscribe the pool's, and GNU's hangs a forked child.
"""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

Result = TypeVar("Result")


_core_sharers = ContextVar("core_sharers", default=1)


@contextmanager
def sharing_cores(processes: int) -> Iterator[None]:
    """Take only a share of the cores, which so many processes of one fit are using."""
    token = _core_sharers.set(processes)
    try:
        yield
    finally:
        _core_sharers.reset(token)


def thread_count() -> int:
    """TRITONMF_THREADS, or this process's share of the cores under its affinity and cgroup limits."""
    return _threads_among(_core_sharers.get())


@cache
def _threads_among(processes: int) -> int:
    given = os.environ.get("TRITONMF_THREADS")
    if given is None:
        from joblib import cpu_count

        return max(1, cpu_count() // processes)
    if not given.isdecimal() or int(given) < 1:
        raise ValueError(f"TRITONMF_THREADS must be a whole number from 1, not {given!r}")
    return int(given)


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """Keyed by process, since threads do not survive a fork."""
    return ThreadPoolExecutor(max(1, _threads_among(1) - 1), thread_name_prefix="tritonmf")


def run_chunks(work: Callable[[int], Result], count: int) -> list[Result]:
    """[work(0), …, work(count − 1)], taken in order by the calling thread and the pool.

    After an error or Ctrl-C no further chunk starts, so keep each well under a second. Of several chunks'
    errors, the first chunk's is raised.
    """
    if count <= 1 or thread_count() == 1:
        return [work(chunk) for chunk in range(count)]
    results: list[Any] = [None] * count
    errors: dict[int, Exception] = {}
    chunks = iter(range(count))

    def drain() -> None:
        try:
            for chunk in chunks:
                results[chunk] = work(chunk)
        except Exception as error:
            errors[chunk] = error
        finally:
            for _ in chunks:
                pass

    futures = [_pool(os.getpid()).submit(drain) for _ in range(min(count, thread_count()) - 1)]
    try:
        drain()
    finally:
        for future in [future for future in futures if not future.cancel()]:
            future.result()
    if errors:
        try:
            raise errors[min(errors)]
        finally:
            errors.clear()  # Their tracebacks lead back here, and the cycle would keep large arrays alive.
    return results


@cache
def _blas(scipy_loaded: bool) -> ThreadpoolController:
    """Finding the libraries takes milliseconds, so look again only when SciPy has brought its own."""
    return ThreadpoolController().select(user_api="blas")


class _BlasLimit:
    """BLAS's thread count belongs to the process: the last user to leave restores it."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.users = 0
        self.limits = ExitStack()
        self.held: ThreadpoolController | None = None

    def __enter__(self) -> None:
        with self.lock:
            libraries = _blas("scipy.linalg" in sys.modules)
            if not self.users or libraries is not self.held:
                self.limits.enter_context(libraries.limit(limits=1))
                self.held = libraries
            self.users += 1

    def __exit__(self, *error: object) -> None:
        with self.lock:
            self.users -= 1
            if not self.users:
                self.limits.close()


@cache
def _blas_limit(process: int) -> _BlasLimit:
    return _BlasLimit()


def load_scipy_blas() -> None:
    """Import SciPy's BLAS, which Numba's matrix products call, and bring it under the limit in force."""
    import scipy.linalg  # noqa: F401

    with _blas_limit(os.getpid()):
        pass


@contextmanager
def one_thread_each() -> Iterator[None]:
    """Hold BLAS, and torch if it is loaded, to one thread, so that `run_chunks` alone spreads the work."""
    with ExitStack() as stack:
        if (torch := sys.modules.get("torch")) is not None:
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(1)
        stack.enter_context(_blas_limit(os.getpid()))
        yield
