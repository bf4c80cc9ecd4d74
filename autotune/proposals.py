"""What to try next: Optuna's sampler, in turn with the parts' best guess. Nothing comes twice."""

from __future__ import annotations

import math

import numpy as np
import optuna
from optuna.trial import TrialState

from tritonmf.autotune.parts import PartModel
from tritonmf.autotune.records import Trial
from tritonmf.autotune.space import Grid, Point

# Trials that are drawn at random, and then those that the parts' models need.
RANDOM_TRIALS = 6
FEWEST_TIMED = 8

# The sampler's repeats are answered from memory, this many in a row.
MOST_REPEATS = 3


class Proposer:
    def __init__(self, grid: Grid, study: optuna.Study, seed: int) -> None:
        self._grid, self._study, self._random = grid, study, np.random.default_rng(seed)
        self._tried: dict[Point, Trial | None] = {}  # None while it is under way
        self._asked: dict[Point, optuna.Trial] = {}

    def reserve(self, trial: Trial) -> None:
        """Note a trial that comes from elsewhere, so that it is not proposed."""
        if (point := self._grid.point(trial.params)) is not None:
            self._tried.setdefault(point, None)

    def ask(self) -> Trial | None:
        """A new candidate, or None when the space is exhausted."""
        if len(self._tried) >= self._grid.size:
            return None
        point, origin = self._by_parts() if len(self._tried) % 2 else None, "parts"
        if point is None:
            point, origin = self._by_sampler(), "sampler"
        if point is None:
            point, origin = self._by_neighbourhood(), "neighbour"
        self._tried[point] = None
        return Trial(self._grid.params(point), origin)

    def tell(self, trial: Trial) -> None:
        point = self._grid.point(trial.params)
        if point is not None:
            self._tried[point] = trial
            if point not in self._asked:
                self._study.enqueue_trial(self._grid.encode(point))
                self._asked[point] = self._study.ask(self._grid.distributions)
            self._answer(self._asked.pop(point), trial)

    def _answer(self, asked: optuna.Trial, trial: Trial) -> None:
        """A failure is told as pruned: the sampler ignores failed trials, and would propose it again."""
        asked.set_user_attr("trial", {"number": trial.number, "cause": trial.cause, **trial.params})
        if trial.state == "complete":
            self._study.tell(asked, trial.value or 0.0)
            return
        if trial.value is not None:
            asked.report(trial.value, 0)
        self._study.tell(asked, state=TrialState.PRUNED)

    def _by_sampler(self) -> Point | None:
        for _ in range(MOST_REPEATS):
            asked = self._study.ask(self._grid.distributions)
            point = self._grid.decode(asked.params)
            if point not in self._tried:
                self._asked[point] = asked
                return point
            if (known := self._tried[point]) is not None:
                self._answer(asked, known)
            else:
                self._study.tell(asked, state=TrialState.FAIL)
        return None

    def _by_parts(self) -> Point | None:
        """Descend from the best trial, one field at a time, through points that are new."""
        timed = self._timed()
        if len(timed) < FEWEST_TIMED:
            return None
        parts = [_parts(trial) for trial in timed.values()]
        model = PartModel(self._grid.axes, np.array(list(timed)), parts)
        # Spills and other failures follow the fields too. A point that is sure to fail counts double.
        ended = {point: trial for point, trial in self._tried.items() if trial}
        outcomes = [{"risk": 2.0 if trial.cause else 1.0} for trial in ended.values()]
        risk = PartModel(self._grid.axes, np.array(list(ended)), outcomes)
        point, predicted, found = next(iter(timed)), math.inf, None
        while choices := [other for other in self._grid.variations(point) if other not in self._tried]:
            choices = [choices[at] for at in self._random.permutation(len(choices))]
            seconds = model.predict(np.array(choices)) * risk.predict(np.array(choices))
            if seconds.min() >= predicted:
                break
            found = point = choices[seconds.argmin()]
            predicted = seconds.min()
        return found

    def _by_neighbourhood(self) -> Point:
        for point in self._timed():
            if choices := [other for other in self._grid.variations(point) if other not in self._tried]:
                return choices[self._random.integers(len(choices))]
        while (point := tuple(self._random.integers(self._grid.sizes).tolist())) in self._tried:
            pass
        return point

    def _timed(self) -> dict[Point, Trial]:
        """The fastest first."""
        timed = [(point, trial) for point, trial in self._tried.items() if trial and trial.value]
        return dict(sorted(timed, key=lambda pair: pair[1].value or 0.0))


def _parts(trial: Trial) -> dict[str, float]:
    """Each kernel, and what is left of each phase."""
    parts = trial.timings | trial.kernel_timings
    for name, seconds in trial.kernel_timings.items():
        phase = name.partition("/")[0]
        parts[phase] = max(parts[phase] - seconds, 0.0)
    return parts
