"""Reading the logs of earlier runs."""

from __future__ import annotations

import json
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import Timeout

from tritonmf.autotune.log import KIND, journal_path, running_lock, runs_folder
from tritonmf.autotune.records import Trial
from tritonmf.configs.tables import check_format
from tritonmf.models.plan import Record

if TYPE_CHECKING:
    import pandas as pd


@dataclass
class CaseLog:
    """One case of a run. `about` has its `label`, `metric`, `profile` and searched `space`, among others."""

    about: Record
    trials: list[Trial] = field(default_factory=list)
    result: Record | None = None

    @property
    def ranked(self) -> list[Trial]:
        """The trials that were measured to the end, the best first."""
        measured = (trial for trial in self.trials if trial.state == "complete" and trial.value is not None)
        return sorted(measured, key=lambda trial: trial.value or 0.0, reverse=self.about.higher_is_better)

    @property
    def failures(self) -> dict[str, int]:
        """The number of failed trials by cause, the most frequent first."""
        return dict(Counter(trial.cause for trial in self.trials if trial.cause).most_common())


@dataclass(repr=False)
class Run:
    """A run of `tune` or `search`.

    `status` is "finished", "interrupted" (by Ctrl-C), "killed", "failed" or "running". `about` has the
    `command`, when it `started`, the `device`, its `hardware`, the `versions` and the `budget`.
    """

    id: str
    status: str
    seconds: float
    about: Record
    cases: list[CaseLog]
    log_path: Path

    @property
    def results(self) -> list[Record]:
        """For each case that ended: its `label`, `config` and `speedup`, or a search's `settings`."""
        return [case.result for case in self.cases if case.result is not None]

    @property
    def journal_path(self) -> Path:
        """The Optuna journal, with a study for each case."""
        return journal_path(self.log_path)

    def to_pandas(self) -> pd.DataFrame:
        """A row for each trial, with a column for each parameter and each timed part."""
        import pandas as pd

        rows = []
        for case in self.cases:
            for trial in case.trials:
                row = {"case": case.about.label} | asdict(trial)
                params, parts = row.pop("params"), row.pop("timings") | row.pop("kernel_timings")
                rows.append(row | params | {f"{name}_seconds": value for name, value in parts.items()})
        return pd.DataFrame(rows)

    def to_dict(self, *, trials: bool = True) -> dict[str, Any]:
        """All of the run, as JSON values."""
        paths = {"log_path": str(self.log_path), "journal_path": str(self.journal_path)}
        document = {
            **self.about,
            "status": self.status,
            "seconds": self.seconds,
            "results": self.results,
            **paths,
        }
        if trials:
            document["cases"] = [
                {**case.about, "failures": case.failures, "trials": [asdict(trial) for trial in case.trials]}
                for case in self.cases
            ]
        return document

    def __repr__(self) -> str:
        trials = sum(len(case.trials) for case in self.cases)
        return f"Run({self.id}: {self.about.command}, {self.status}, {trials} trials in {self.seconds:.0f} s)"


def runs() -> list[Run]:
    """Every run that has a readable log, the oldest first."""
    return list(newest_first())[::-1]


def newest_first() -> Iterator[Run]:
    for path in sorted(runs_folder().glob("*.jsonl"), reverse=True):
        with suppress(OSError, ValueError):
            yield _read(path)


def load_run(run: str | os.PathLike[str] = "last") -> Run:
    """A run by its id, or the start of its id; by the path of its log; or "last"."""
    if run == "last":
        if (last := next(newest_first(), None)) is None:
            raise KeyError(f"there are no runs in {runs_folder()} yet: `tritonmf tune` makes one")
        return last
    if Path(run).is_file():
        return _read(Path(run))
    matches = [path for path in runs_folder().glob("*.jsonl") if path.name.startswith(str(run))]
    if len(matches) != 1:
        raise KeyError(f"{len(matches) or 'no'} runs match {str(run)!r}: `tritonmf logs` lists them")
    return _read(matches[0])


def _read(path: Path) -> Run:
    alive = _is_alive(path)  # before the read, or a run that ends in between would look killed
    events = []
    for line in path.read_bytes().splitlines():
        try:
            events.append(json.loads(line))
        except ValueError:
            break  # A kill cut the last line short.
    check_format(path, KIND, events[0] if events else None)
    try:
        run = Run(events[0]["id"], "running" if alive else "killed", 0.0, Record(events[0]), [], path)
        for event in events[1:]:
            _apply(run, Record(event))
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is a damaged log: {error!r}") from None
    return run


def _apply(run: Run, event: Record) -> None:
    kind, run.seconds = event.pop("event"), event.elapsed
    if kind == "case":
        run.cases.append(CaseLog(event))
    elif kind == "trial":
        known = {field.name: event[field.name] for field in fields(Trial) if field.name in event}
        # A trial is logged again if it is checked on the data after others have run.
        run.cases[-1].trials[event.number : event.number + 1] = [Trial(**known)]
    elif kind == "result":
        run.cases[-1].result = Record(label=run.cases[-1].about.label, **event)
    elif kind == "end":
        run.status = event.status


def _is_alive(log: Path) -> bool:
    lock = running_lock(log)
    if not os.path.exists(lock.lock_file):
        return False
    try:
        with lock.acquire(blocking=False):
            return False
    except OSError as error:
        return isinstance(error, Timeout)
