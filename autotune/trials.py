"""Running trials in the worker, whatever they do to it, and keeping their standings."""

from __future__ import annotations

import math
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from statistics import median
from typing import Any

from tritonmf.autotune.records import OBJECTIVE_MARGIN, Setting, Trial
from tritonmf.autotune.worker import Worker, WorkerLost

# A trial this many times slower than the best is not timed to the end.
PRUNE_RATIO = 1.3

# A candidate has hung after a quarter of the case's time, within these seconds, and 5 times any other's.
HANG_SECONDS = (3.0, 60.0)
HANG_RATIO = 5


class OutOfTime(Exception):
    """The budget ended during a step, which says nothing against the candidate."""


class Runner:
    """`seconds` is the case's time. Each step takes the moment at which the budget ends for it."""

    def __init__(self, worker: Worker, setting: Setting, seconds: float) -> None:
        self._worker, self._setting, self._seconds = worker, setting, seconds
        self._durations: dict[str, list[float]] = defaultdict(list)
        self.trials: list[Trial] = []

    @property
    def baseline(self) -> Trial | None:
        """The first trial that passed, which is normally the configuration in force."""
        return next((trial for trial in self.trials if trial.state == "complete"), None)

    @property
    def starts(self) -> list[Trial]:
        """The starting configurations that passed."""
        return [trial for trial in self.trials if trial.origin in self._setting.starts and not trial.cause]

    @property
    def ranked(self) -> list[Trial]:
        """The trials that were timed to the end, the fastest first."""
        return sorted(
            (trial for trial in self.trials if trial.state == "complete" and trial.value), key=seconds_of
        )

    @property
    def verified(self) -> list[Trial]:
        """Those of `ranked` that also passed on the data."""
        return [trial for trial in self.ranked if trial.objective is not None]

    def usual_seconds(self, step: str) -> float:
        """What a step takes. The first of each kind also compiled, and counts only while it is alone."""
        durations = self._durations[step]
        return median(durations[1:] or [duration / 10 for duration in durations] or [0.0])

    def spent_seconds(self, step: str) -> float:
        return sum(self._durations[step])

    def run(self, trial: Trial, cutoff: float) -> None:
        starting = trial.origin in self._setting.starts
        # None are allowed, unless the starting configurations spill on this GPU too.
        allowed_spills = min((start.spills or 0 for start in self.starts), default=0)
        if not trial.cause and not starting and (trial.spills or 0) > allowed_spills:
            trial.fail("spills", trial.detail or "")
        if trial.cause:
            return
        if not self._setting.timed:
            self._step("check", trial, cutoff)
            return
        best = math.inf if starting or not self.verified else seconds_of(self.verified[0])
        self._step("run", trial, cutoff, PRUNE_RATIO * best)

    def verify(self, trial: Trial, cutoff: float) -> None:
        """The best starting configuration sets the bar, so that repeated tuning cannot wear it down."""
        self._step("verify", trial, cutoff)
        bars = [other.objective for other in (self.baseline, *self.starts) if other and other.objective]
        if bars and trial.objective and (excess := trial.objective / min(bars) - 1) > OBJECTIVE_MARGIN:
            trial.fail("objective", f"{excess:.2%} above the objective of the configuration in force")

    def time(self, trial: Trial, cutoff: float) -> float:
        """A fresh timing, which leaves the trial's own as it is. Even now the trial may fail."""
        again = replace(trial)
        self._step("time", again, cutoff)
        if again.cause:
            trial.fail(again.cause, again.detail or "")
        return seconds_of(again)

    def _step(self, step: str, trial: Trial, cutoff: float, *arguments: Any) -> None:
        self._prepare(cutoff)
        began = time.monotonic()
        limit = began + self._patience(step, trial)
        try:
            vars(trial).update(vars(self._worker.call(step, trial, *arguments, deadline=min(limit, cutoff))))
        except WorkerLost as error:
            if error.cause == "timeout" and cutoff < limit:
                raise OutOfTime from None
            trial.fail(error.cause, str(error))
            return
        if not trial.cause:
            self._durations[step].append(time.monotonic() - began)
        elif trial.cause != "invalid":
            self._replace_if_poisoned(cutoff)

    def _prepare(self, cutoff: float) -> None:
        anchor = self.baseline if self._setting.timed else None
        # A first loss may be the work of a trial that Ctrl-C left behind.
        for last_try in (False, True):
            try:
                return self._worker.call("prepare", anchor and anchor.params, deadline=cutoff)
            except WorkerLost as error:
                if error.cause == "timeout":
                    raise OutOfTime from None
                if last_try:
                    raise

    def _replace_if_poisoned(self, cutoff: float) -> None:
        """A bad kernel can leave its process unable to compute anything rightly."""
        baseline = self.baseline
        with suppress(WorkerLost):
            if baseline is None or self._worker.call("check", replace(baseline), deadline=cutoff).cause:
                self._worker.stop()

    def _patience(self, step: str, trial: Trial) -> float:
        """Until a trial has passed, kernels are still being compiled or loaded, which may take any time."""
        if self.baseline is None:
            return math.inf if trial.params == self._setting.heuristic else self._seconds / 2
        durations, (least, most) = self._durations[step], HANG_SECONDS
        longest = max(durations[1:], default=sum(durations) / 2)
        return max(min(max(self._seconds / 4, least), most), HANG_RATIO * longest)


def seconds_of(trial: Trial) -> float:
    return math.inf if trial.value is None else trial.value
