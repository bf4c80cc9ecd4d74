"""Writing a run's log: a header and then one JSON event a line, so that a kill loses a line at most."""

from __future__ import annotations

import json
import platform
import time
from dataclasses import asdict
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any, Self

from filelock import FileLock

import tritonmf
from tritonmf.autotune.records import Trial
from tritonmf.configs.tables import cache_folder
from tritonmf.files import FORMAT_VERSION

KIND = "log"


def runs_folder() -> Path:
    return cache_folder() / "runs"


def journal_path(log: Path) -> Path:
    return log.with_suffix(".journal.log")


def running_lock(log: Path) -> FileLock:
    """Held for as long as the run's process lives."""
    return FileLock(log.with_suffix(".lock"))


def versions() -> dict[str, str]:
    found = {"tritonmf": tritonmf.__version__, "python": platform.python_version()}
    for name in ("torch", "triton", "numba", "numpy", "optuna"):
        try:
            found[name] = metadata.version(name)
        except metadata.PackageNotFoundError:
            found[name] = "not installed"
    return found


class RunLog:
    """`began` is when the run's budget started, on the clock of `time.monotonic`."""

    def __init__(self, command: str, began: float, **header: Any) -> None:
        now = datetime.now(UTC)
        self.id = f"{now:%Y%m%d-%H%M%S-%f}"
        self.path = runs_folder() / f"{self.id}.jsonl"
        self.journal = journal_path(self.path)
        self.interrupted = False
        self._began = began
        self._lock = running_lock(self.path)
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._lock.acquire()
            self._file = self.path.open("x", encoding="utf-8")
        except OSError as error:
            advice = "set TRITONMF_CACHE_DIR to a folder that you can write to"
            raise OSError(f"cannot write to {self.path.parent} ({error.strerror}): {advice}") from None
        started = now.isoformat(timespec="seconds")
        stamp = {"tritonmf": KIND, "version": FORMAT_VERSION, "id": self.id, "command": command}
        self._write(stamp | {"started": started, "versions": versions()} | header)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *error: object) -> None:
        interrupted = self.interrupted or kind is KeyboardInterrupt
        self._event("end", status="interrupted" if interrupted else "failed" if kind else "finished")
        self._file.close()
        self._lock.release()
        Path(self._lock.lock_file).unlink(missing_ok=True)

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._began

    def case(self, label: str, **description: Any) -> None:
        """Begin a case. The trials and the result that follow are its own."""
        self._event("case", label=label, **description)

    def trial(self, trial: Trial) -> None:
        trial.elapsed = trial.elapsed or self.elapsed
        self._event("trial", **asdict(trial))

    def result(self, **result: Any) -> None:
        self._event("result", **result)

    def _event(self, event: str, **fields: Any) -> None:
        self._write({"event": event, "elapsed": self.elapsed} | fields)

    def _write(self, line: dict[str, Any]) -> None:
        self._file.write(json.dumps(line, default=str) + "\n")
        self._file.flush()
