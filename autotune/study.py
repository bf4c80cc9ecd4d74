"""The search of one case: trials until its time is nearly up, and then the final between the best."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from tritonmf.autotune.compilers import Compilers
from tritonmf.autotune.proposals import Proposer
from tritonmf.autotune.records import Setting, Trial
from tritonmf.autotune.trials import OutOfTime, Runner, seconds_of
from tritonmf.autotune.verdict import FEWEST_ROUNDS, knock_out, typical
from tritonmf.autotune.worker import Worker

CHALLENGERS = 3
USEFUL_ROUNDS, MOST_ROUNDS = 6, 25

# A gain under 1% is not worth leaving a configuration that has been in use.
LEAST_GAIN = 0.01

# A check on the data costs several timings. A new best gets one at once while they take under this share
# of the search; the other finalists get theirs before the final.
VERIFYING_SHARE = 0.2

# A final that is asked to be short may take this many times as long to finish its fewest rounds.
OVERTIME = 5


@dataclass(frozen=True)
class Final:
    winner: Trial
    seconds: float | None
    speedup: float  # over the first trial that passed, which is normally the configuration in force
    rounds: dict[int, list[float]]  # the interleaved timings, by trial number
    worth_caching: bool


class CaseStudy:
    """It aims to end at `deadline`. A trial under way and a short final may run on, until `last_moment`.

    `record` is called with each trial once it has ended, and again if a later check changes it.
    """

    def __init__(
        self,
        worker: Worker,
        setting: Setting,
        deadline: float,
        last_moment: float,
        record: Callable[[Trial], None],
    ) -> None:
        self._setting, self._record = setting, record
        self._began, self._deadline, self._last_moment = time.monotonic(), deadline, last_moment
        self.runner = Runner(worker, setting, deadline - self._began)

    def search(
        self, proposer: Proposer, compilers: Compilers, most_trials: float, earlier: Sequence[Trial]
    ) -> None:
        """Run new trials. `earlier` are those of a run that was cut short, which are not run again."""
        starts = [Trial(params, origin) for origin, params in self._setting.starts.items()]
        inherited = [trial for trial in earlier if trial.params not in self._setting.starts.values()]
        for trial in (*starts, *inherited):
            proposer.reserve(trial)
        with suppress(OutOfTime):
            for count, trial in enumerate(self._compiled(starts, proposer, compilers, most_trials), 1):
                cutoff = self._last_moment - (self._final_seconds() / 2 if self.runner.baseline else 0)
                self.runner.run(trial, cutoff)
                if self._verifies_now(trial):
                    self.runner.verify(trial, cutoff)
                self._add(trial, proposer)
                while inherited and self.runner.baseline and count >= min(len(starts), most_trials):
                    self._add(replace(inherited.pop(0), origin="earlier run", elapsed=0.0), proposer)

    def final(self, most_seconds: float) -> Final | None:
        """Time the finalists again, interleaved. None if no trial passed."""
        now = time.monotonic()
        deadline = min(now + most_seconds, self._deadline)
        cutoff = min(now + OVERTIME * most_seconds, self._last_moment)
        # Many rounds between few finalists tell more than few between many.
        each = USEFUL_ROUNDS * self.runner.usual_seconds("run") + self.runner.usual_seconds("verify")
        places = int(min(max((deadline - now) / (each or 1e-9) - 1, 1), CHALLENGERS))
        while (baseline := self.runner.baseline) is not None:
            with suppress(OutOfTime):
                self._verify_leaders(places, (now + cutoff) / 2, cutoff)
            finalists = self._finalists(baseline, places)
            rounds = self._rounds(finalists, deadline, cutoff)
            if not (fallen := [trial for trial in finalists if trial.cause]):
                return self._decide(finalists, np.array(rounds).reshape(-1, len(finalists)))
            for trial in fallen:  # It fails only now and then, and the final starts again without it.
                self._record(trial)
        return None

    def _rounds(self, finalists: list[Trial], deadline: float, cutoff: float) -> list[list[float]]:
        """Each finalist's seconds in each round. A different one goes first each time."""
        rounds: list[list[float]] = []
        with suppress(OutOfTime):
            while (
                len(rounds) < MOST_ROUNDS and len(finalists) > 1 and not any(each.cause for each in finalists)
            ):
                began, order = time.monotonic(), np.roll(range(len(finalists)), len(rounds))
                seconds = {at: self.runner.time(finalists[at], cutoff) for at in order}
                rounds.append([seconds[at] for at in sorted(seconds)])
                now = time.monotonic()
                if now + 1.2 * (now - began) > (deadline if len(rounds) >= FEWEST_ROUNDS else cutoff):
                    break
        return rounds

    def _compiled(
        self, starts: list[Trial], proposer: Proposer, compilers: Compilers, most_trials: float
    ) -> Iterator[Trial]:
        """The starting configurations in order, and then proposals as they come from the compilers."""
        waiting: list[Future[Trial]] = [compilers.submit(trial) for trial in starts]
        given = 0
        while given < most_trials:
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

    def _add(self, trial: Trial, proposer: Proposer) -> None:
        trial.number = len(self.runner.trials)
        self.runner.trials.append(trial)
        self._record(trial)
        proposer.tell(trial)

    def _verifies_now(self, trial: Trial) -> bool:
        runner = self.runner
        if trial.state != "complete" or trial.value is None:
            return False
        if trial.origin in self._setting.starts or not runner.verified:
            return True
        affordable = runner.spent_seconds("verify") < VERIFYING_SHARE * (time.monotonic() - self._began)
        return affordable and trial.value < seconds_of(runner.verified[0])

    def _verify_leaders(self, places: int, last_start: float, cutoff: float) -> None:
        while time.monotonic() < last_start:
            trial = next(
                (trial for trial in self._leaders(self.runner.ranked[:places]) if trial.objective is None),
                None,
            )
            if trial is None:
                return
            self.runner.verify(trial, cutoff)
            self._record(trial)

    def _leaders(self, ranked: list[Trial]) -> list[Trial]:
        """Those that were faster than the configuration in force."""
        baseline = self.runner.baseline
        return [trial for trial in ranked if baseline and seconds_of(trial) < seconds_of(baseline)]

    def _finalists(self, baseline: Trial, places: int) -> list[Trial]:
        """In the order in which they hold the place: a newcomer must also beat the heuristic."""
        challengers = (
            self.runner.starts + self._leaders(self.runner.verified[:places]) if self._setting.timed else []
        )
        return list({trial.number: trial for trial in (baseline, *challengers)}.values())

    def _final_seconds(self) -> float:
        """What the final is left: enough for its work, within a tenth and two fifths of the case's time."""
        if not self._setting.timed:
            return 0.0
        seconds, usual = self._deadline - self._began, self.runner.usual_seconds
        work = CHALLENGERS * usual("verify") + MOST_ROUNDS * (CHALLENGERS + 1) * usual("run") / 2
        return min(max(work, 0.1 * seconds), 0.4 * seconds)

    def _last_start(self) -> float:
        if self.runner.baseline is None:
            return self._deadline if self.runner.trials else self._last_moment
        step = "run" if self._setting.timed else "check"
        return self._deadline - self._final_seconds() - self.runner.usual_seconds(step)

    def _decide(self, finalists: list[Trial], seconds: np.ndarray) -> Final:
        if not self._setting.timed:
            return Final(finalists[0], None, 1.0, {}, worth_caching=False)
        scores = -np.log(seconds if len(seconds) else [[seconds_of(trial) for trial in finalists]])
        winner = knock_out(scores, LEAST_GAIN)
        rivals = [at for at, trial in enumerate(finalists) if at and trial.origin in self._setting.starts]
        # A configuration that came with the call goes to other fits only if it seems as fast as theirs.
        doubtful = (winner, self._setting.source) == (0, "given") and (
            len(self.runner.trials) < len(self._setting.starts)
            or any(typical(scores[:, at] - scores[:, 0]) > 0 for at in rivals)
        )
        return Final(
            finalists[winner],
            math.exp(-typical(scores[:, winner])),
            math.exp(typical(scores[:, winner] - scores[:, 0])),
            {trial.number: times for trial, times in zip(finalists, seconds.T.tolist(), strict=True)},
            worth_caching=not doubtful,
        )
