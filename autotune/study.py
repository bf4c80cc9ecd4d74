"""The search of one case: trials until its time is nearly up, and then the final between the best."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, replace

import numpy as np

from tritonmf.autotune.compilers import Compilers
from tritonmf.autotune.proposals import Proposer
from tritonmf.autotune.records import OBJECTIVE_MARGIN, Params, Setting, Trial
from tritonmf.autotune.verdict import FEWEST_ROUNDS, knock_out, typical
from tritonmf.autotune.worker import Worker, WorkerLost

# A trial this many times slower than the best is not timed to the end.
PRUNE_RATIO = 1.3

CHALLENGERS = 3
MOST_ROUNDS = 25

# A gain under 1% is not worth leaving a configuration that has been in use.
LEAST_GAIN = 0.01

# A candidate has hung once it takes a quarter of the case's time, within these seconds, or 5 times any other.
HANG_SECONDS = (3.0, 60.0)
HANG_RATIO = 5


@dataclass(frozen=True)
class Final:
    winner: Trial
    seconds: float | None
    speedup: float  # over the first trial that passed, which is normally the configuration in force
    rounds: dict[int, list[float]]  # the interleaved timings, by trial number
    worth_caching: bool


class CaseStudy:
    """It aims to end at `deadline`. A trial under way and a short final may run on, until `last_moment`.

    `record` is called with each trial once it has ended.
    """

    def __init__(
        self,
        worker: Worker,
        setting: Setting,
        deadline: float,
        last_moment: float,
        record: Callable[[Trial], None],
    ) -> None:
        self._last_moment = last_moment
        self._worker, self._setting, self._record = worker, setting, record
        self._deadline, self._seconds = deadline, deadline - time.monotonic()
        self._durations: list[float] = []  # of trials that passed, after the first
        self._longest = 0.0
        self.trials: list[Trial] = []

    def search(
        self, proposer: Proposer, compilers: Compilers, most_trials: float, earlier: Sequence[Trial]
    ) -> None:
        """Run new trials. `earlier` are those of a run that was cut short, which are not run again."""
        starts = [Trial(params, origin) for origin, params in self._setting.starts.items()]
        inherited = [trial for trial in earlier if trial.params not in self._setting.starts.values()]
        for trial in (*starts, *inherited):
            proposer.reserve(trial)
        for count, trial in enumerate(self._compiled(starts, proposer, compilers, most_trials), 1):
            if (ended := self._run(trial)) is None:
                return
            self._add(ended, proposer)
            while inherited and count >= min(len(starts), most_trials):
                self._add(replace(inherited.pop(0), origin="earlier run"), proposer)

    def final(self, most_seconds: float) -> Final | None:
        """Time the finalists again, interleaved. None if no trial passed."""
        deadline = min(time.monotonic() + most_seconds, self._deadline)
        cutoff = min(time.monotonic() + HANG_RATIO * most_seconds, self._last_moment)
        finalists = self._finalists()
        if not finalists:
            return None
        rounds: list[list[float]] = []
        while len(rounds) < MOST_ROUNDS and len(finalists) > 1:
            began = time.monotonic()
            try:
                rounds.append(self._round(finalists, len(rounds), cutoff))
            except WorkerLost:
                break
            now = time.monotonic()
            if now + 1.2 * (now - began) > (deadline if len(rounds) >= FEWEST_ROUNDS else cutoff):
                break
        return self._decide(finalists, np.array(rounds).reshape(-1, len(finalists)))

    def _decide(self, finalists: list[Trial], seconds: np.ndarray) -> Final:
        scores = -np.log(seconds if len(seconds) else [[_seconds(trial) for trial in finalists]])
        winner = knock_out(scores, LEAST_GAIN)
        rivals = [at for at, trial in enumerate(finalists) if trial.origin in self._setting.starts]
        # A configuration that came with the call is not passed on to other fits if theirs seems faster.
        doubtful = (winner, self._setting.source) == (0, "given") and any(
            typical(scores[:, at] - scores[:, 0]) > 0 for at in rivals
        )
        return Final(
            finalists[winner],
            math.exp(-typical(scores[:, winner])) if self._setting.timed else None,
            math.exp(typical(scores[:, winner] - scores[:, 0])) if winner else 1.0,
            {trial.number: times for trial, times in zip(finalists, seconds.T.tolist(), strict=True)},
            worth_caching=self._setting.timed and not doubtful,
        )

    @property
    def baseline(self) -> Trial | None:
        return next((trial for trial in self.trials if trial.state == "complete"), None)

    @property
    def contenders(self) -> list[Trial]:
        """The trials that passed every check, the fastest first."""
        passed = (trial for trial in self.trials if trial.state == "complete" and trial.objective is not None)
        return sorted(passed, key=_seconds)

    def _compiled(
        self, starts: list[Trial], proposer: Proposer, compilers: Compilers, most_trials: float
    ) -> Iterator[Trial]:
        """The starting configurations in order, and then proposals as they come from the compilers."""
        waiting: list[Future[Trial]] = [compilers.submit(trial) for trial in starts]
        given = 0
        while given < most_trials:
            # Without compilers to feed, a proposal waits until every earlier trial is known.
            while len(waiting) < min(compilers.depth, most_trials - given) and (trial := proposer.ask()):
                waiting.append(compilers.submit(trial))
            left = self._last_start() - time.monotonic()
            eligible = waiting[:1] if given < len(starts) else waiting
            if left <= 0 or not (done := wait(eligible, left, FIRST_COMPLETED).done):
                return
            ready = next(future for future in waiting if future in done)
            waiting.remove(ready)
            given += 1
            yield ready.result()

    def _run(self, trial: Trial) -> Trial | None:
        """The trial, ended; or None if the time ran out first."""
        starting = trial.origin in self._setting.starts
        baseline = self.baseline
        if trial.state != "failed" and not starting and (trial.spills or 0) > self._allowed_spills():
            trial.fail("spills", trial.detail or "")
        if trial.state == "failed":
            return trial
        cutoff = self._last_moment - (self._final_seconds() / 2 if baseline else 0)
        try:
            anchor = baseline.params if baseline and self._setting.timed else None
            self._worker.call("prepare", anchor, deadline=cutoff)
        except WorkerLost:
            return None
        began = time.monotonic()
        limit = began + self._patience(trial)
        try:
            trial = self._call(trial, starting, min(limit, cutoff))
        except WorkerLost as error:
            if error.cause == "timeout" and cutoff < limit:
                return None
            trial.fail(error.cause, str(error))
            return trial
        if trial.state == "failed" and trial.cause != "invalid":
            self._replace_if_poisoned(cutoff)
        elif trial.state != "failed":
            duration = time.monotonic() - began
            self._durations += [duration] if baseline else []
            self._longest = max(self._durations, default=duration / 2)  # The first one also compiled.
        self._judge_objective(trial)
        return trial

    def _call(self, trial: Trial, starting: bool, deadline: float) -> Trial:
        if not self._setting.timed:
            return self._worker.call("check", trial, deadline=deadline)
        best = [_seconds(contender) for contender in self.contenders] + [math.inf] * CHALLENGERS
        limits = (math.inf, math.inf) if starting else (PRUNE_RATIO * best[0], best[CHALLENGERS - 1])
        return self._worker.call("run", trial, *limits, deadline=deadline)

    def _replace_if_poisoned(self, deadline: float) -> None:
        """A bad kernel can leave its process unable to compute anything rightly."""
        baseline = self.baseline
        try:
            if baseline is None or self._worker.call("check", replace(baseline), deadline=deadline).cause:
                self._worker.stop()
        except WorkerLost:
            pass

    def _judge_objective(self, trial: Trial) -> None:
        """The best starting configuration sets the bar, so that repeated tuning cannot wear it down."""
        known = [start.objective for start in self._starts() if start.objective is not None]
        if self.baseline is not None and self.baseline.objective is not None:
            known.append(self.baseline.objective)
        if known and trial.objective is not None and trial.objective > min(known) * (1 + OBJECTIVE_MARGIN):
            excess = trial.objective / min(known) - 1
            trial.fail("objective", f"{excess:.2%} above the objective of the configuration in force")

    def _add(self, trial: Trial, proposer: Proposer) -> None:
        trial.number = len(self.trials)
        self.trials.append(trial)
        self._record(trial)
        proposer.tell(trial)

    def _starts(self) -> list[Trial]:
        return [
            trial
            for trial in self.trials
            if trial.origin in self._setting.starts and trial.state == "complete"
        ]

    def _allowed_spills(self) -> int:
        """None, unless a starting configuration spills on this GPU too."""
        return min((trial.spills or 0 for trial in self._starts()), default=0)

    def _patience(self, trial: Trial) -> float:
        """Until a trial has passed, kernels are still being compiled or loaded, which may take any time."""
        if self.baseline is None:
            return math.inf if trial.params == self._setting.heuristic else self._seconds / 2
        least, most = HANG_SECONDS
        return max(min(max(self._seconds / 4, least), most), HANG_RATIO * self._longest)

    def _final_seconds(self) -> float:
        """What the final is left: enough for its rounds, within a tenth and a third of the case's time."""
        if not self._setting.timed:
            return 0.0
        usual = float(np.median(self._durations)) if self._durations else 0.0
        return min(max(MOST_ROUNDS * (CHALLENGERS + 1) * usual, self._seconds / 10), self._seconds / 3)

    def _last_start(self) -> float:
        if self.baseline is None:
            return self._deadline if self.trials else self._last_moment
        return self._deadline - self._final_seconds() - (np.median(self._durations) if self._durations else 0)

    def _finalists(self) -> list[Trial]:
        """In the order in which they hold the place: a newcomer must also beat the heuristic."""
        if (baseline := self.baseline) is None:
            return []
        faster = [trial for trial in self.contenders[:CHALLENGERS] if _seconds(trial) < _seconds(baseline)]
        challengers = self._starts() + faster if self._setting.timed else []
        return list({trial.number: trial for trial in (baseline, *challengers)}.values())

    def _round(self, finalists: list[Trial], turn: int, deadline: float) -> list[float]:
        """One timing of each. A different one goes first in each round."""
        params: list[Params] = [trial.params for trial in finalists]
        self._worker.call("prepare", params[0], deadline=deadline)
        seconds = [0.0] * len(params)
        for at in np.roll(range(len(params)), turn):
            seconds[at] = self._worker.call("time", params[at], deadline=deadline)
        return seconds


def _seconds(trial: Trial) -> float:
    return math.inf if trial.value is None else trial.value
