"""A replaceable process that holds one object and answers calls to it, each with a deadline.

It starts as a fresh interpreter that never imports the caller's main module, so scripts need no
`if __name__ == "__main__"` guard and notebooks work. Requests and replies are pickles on private pipes.
"""

from __future__ import annotations

import os
import pickle
import pkgutil
import queue
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from typing import Any, Self

# What a user's mistake is raised as. These cross to the caller as themselves.
USER_ERRORS = (ValueError, TypeError, KeyError, OSError)


class WorkerLost(OSError):
    """The process died, or was killed at its deadline. `cause` is "crash" or "timeout"."""

    def __init__(self, cause: str, detail: str) -> None:
        super().__init__(detail)
        self.cause = cause

    def __reduce__(self) -> tuple[Any, ...]:
        return WorkerLost, (self.cause, str(self))


class _Process:
    """One life of a worker. A thread does the blocking reads and writes, so that waits can end."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        self._popen = subprocess.Popen(
            [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._output,
            env={**environment, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
            start_new_session=True,  # Ctrl-C is for the tuner, which still needs this process afterwards.
        )
        self._courier = ThreadPoolExecutor(1, thread_name_prefix="tritonmf-worker")

    def send(self, method: str | None, arguments: tuple[Any, ...]) -> Future[Any]:
        return self._courier.submit(self._exchange, method, arguments)

    def _exchange(self, *request: Any) -> Any:
        assert self._popen.stdin is not None and self._popen.stdout is not None
        message = pickle.dumps(request, pickle.HIGHEST_PROTOCOL)
        try:
            pickle.dump(message, self._popen.stdin, pickle.HIGHEST_PROTOCOL)
            self._popen.stdin.flush()
            value, error = pickle.load(self._popen.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            raise WorkerLost("crash", self._last_words()) from None
        if error is not None:
            raise error
        return value

    def _last_words(self) -> str:
        status = self._popen.wait()
        self._output.seek(0)
        line = self._output.read().decode(errors="replace").strip().rpartition("\n")[2]
        how = f"was killed ({signal.strsignal(-status)})" if status < 0 else f"exited with status {status}"
        return f"the worker process {how}" + (f": {line:.200}" if line else "")

    def kill(self) -> None:
        self._popen.kill()
        self._courier.shutdown()
        with suppress(BrokenPipeError), self._output, self._popen:
            pass


class Worker:
    """After a loss, the next call starts another process and builds the object again."""

    def __init__(self, environment: Mapping[str, str] = os.environ) -> None:
        self._environment = dict(environment)
        self._process: _Process | None = None
        self._recipe: tuple[Any, ...] = ()
        self._unanswered: Future[Any] | None = None
        self._lock, self._closed = threading.Lock(), False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def host(self, factory: str, *arguments: Any) -> None:
        """Start to build the object, as `factory(*arguments)` for a "module:name". This does not wait."""
        self._recipe = (factory, *arguments)
        self._send(None, self._recipe)

    def call(self, method: str, *arguments: Any, deadline: float) -> Any:
        """The answer of one of the object's methods. `deadline` is on the clock of `time.monotonic`."""
        if self._process is None:
            self.host(*self._recipe)
        if self._unanswered is not None:
            self._await(deadline)
        self._send(method, arguments)
        return self._await(deadline)

    def _send(self, method: str | None, arguments: tuple[Any, ...]) -> None:
        with self._lock:
            if self._closed:
                raise WorkerLost("crash", "the worker was closed")
            self._process = self._process or _Process(self._environment)
            self._unanswered = self._process.send(method, arguments)

    def _await(self, deadline: float) -> Any:
        answer, allowed = self._unanswered, max(deadline - time.monotonic(), 0)
        assert answer is not None
        try:
            if not wait([answer], allowed).done:
                raise WorkerLost("timeout", f"no answer in {allowed:.1f} s")
            self._unanswered = None
            return answer.result()
        except WorkerLost:
            self.stop()
            raise

    def stop(self) -> None:
        """Kill the process. The next call gets a new one."""
        with self._lock:
            process, self._process = self._process, None
        if process is not None:
            process.kill()

    def close(self) -> None:
        """Stop for good. Another thread may do this during a call, which then raises `WorkerLost`."""
        self._closed = True
        self.stop()


def describe_error(error: BaseException) -> str:
    """One line. Compilers put the reason last, after the source that they quote."""
    line = str(error).strip().rpartition("\n")[2].strip()
    return f"{type(error).__name__}: {line:.300}"


def serve() -> None:
    """The worker's side."""
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What a kernel or a compiler prints must not land among the replies.
    requests: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(requests,), daemon=True).start()
    hosted = None
    while True:
        value = failure = None
        try:
            method, arguments = pickle.loads(requests.get())
            if method is None:
                hosted = None  # Its memory is free before the next one is built.
                hosted = pkgutil.resolve_name(arguments[0])(*arguments[1:])
            else:
                value = getattr(hosted, method)(*arguments)
        except Exception as error:
            plain = type(error) in USER_ERRORS
            failure = error if plain else WorkerLost("crash", describe_error(error))
        pickle.dump((value, failure), replies)
        replies.flush()


def _listen(requests: queue.SimpleQueue[bytes]) -> None:
    """The pipe closes when the tuner dies, and this process then ends even in the middle of a kernel."""
    try:
        while True:
            requests.put(pickle.load(sys.stdin.buffer))
    finally:
        os._exit(0)
