"""`search`: Optuna over a model's hyperparameters, judged on held-out training entries."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any, TypeVar

import numpy as np
import optuna
from optuna.trial import TrialState

from tritonmf.autotune import knobs
from tritonmf.autotune.folds import Fold, LaidOut
from tritonmf.autotune.journal import distribution, open_study, tpe
from tritonmf.autotune.log import RunLog
from tritonmf.autotune.records import Trial
from tritonmf.autotune.tuning import check_limits
from tritonmf.autotune.verdict import FEWEST_ROUNDS, knock_out, typical
from tritonmf.data.interactions import Interactions, as_interactions
from tritonmf.models.base import Model
from tritonmf.models.plan import Plan, Record
from tritonmf.models.progress import progress_bar
from tritonmf.models.training import FitOptions

AnyModel = TypeVar("AnyModel", bound=Model)

RANDOM_TRIALS = 10
CHALLENGERS = 3
MOST_ROUNDS = 10

# With five knobs at most, the sampler has long settled by then.
USUAL_TRIALS = 300

# The given settings stay unless they lose by this share over several rounds, or by the larger on one split.
LEAST_GAIN = 0.001
LEAST_SINGLE_GAIN = 0.01

# The last fit has more entries than a trial's, and its settings may take more CG steps.
LAST_FIT_RATIO = 1.5


def search(
    model: AnyModel,
    data: Any,
    budget: float = 60,
    validation: Any = None,
    metric: str | None = None,
    *,
    trials: int | None = None,
    progress: bool | str = "auto",
) -> AnyModel:
    """Look for the best hyperparameters, and return a new model with them, fitted on all of `data`.

    Only settings that are "auto" move: `regularization`, `alpha`, `confidence` and `learning_rate`. They stay
    "auto" unless others clearly do better. `tritonmf logs` shows the trials.

    Args:
        model: The model and its fixed settings. It is not changed.
        data: The training data, in any form that `fit` takes.
        budget: Seconds for the whole call. The last fit always runs to its end.
        validation: Data to judge by. None holds out 15% of each user's entries.
        metric: As for `fit`: "rmse" or "ndcg@10" by default.
        trials: The most settings to try; 300 by default.
        progress: Whether to show a bar on standard error; "auto" shows one on a terminal.
    """
    began = time.monotonic()
    if not isinstance(model, Model):
        raise TypeError(f"model must be a model such as tmf.ALS(), not {model!r}")
    check_limits(budget, trials, progress)
    whole = LaidOut(replace(model), as_interactions(data))
    hunt = _Hunt(whole, None if validation is None else as_interactions(validation), metric, began + budget)
    header = {"device": whole.device, "hardware": asdict(whole.backend.hardware), "budget": budget}
    with RunLog("search", began, **header, seed=model.seed) as log:
        hunt.describe(log)
        with progress_bar(progress, f"search {model.name}", math.ceil(budget), 0) as show:
            hunt.explore(log, trials or USUAL_TRIALS, show)
            winner, rounds = hunt.final()
            found = whole.model_at(winner.params if winner.number else None, hunt.usual_rate)
            fitted, device, plan, history = whole.train(found, FitOptions())
            found._adopt(fitted, device, Plan(plan, search_run=log.id), history)
        values = {number: float(np.mean(series)) for number, series in rounds.items()}
        changed = {name: value for name, value in found.get_params().items() if value != getattr(model, name)}
        figures = {"value": values.get(winner.number), "default_value": values.get(0)}
        log.result(settings=changed, trial=winner.number, rounds=rounds, **figures)
    return found  # type: ignore[return-value]


class _Hunt:
    """The trials on one fold, and then the final on fresh ones."""

    def __init__(
        self, whole: LaidOut, given: Interactions | None, metric: str | None, deadline: float
    ) -> None:
        self._whole, self._given, self._metric, self._deadline = whole, given, metric, deadline
        self._model, self._knobs = whole.model, knobs.searched(whole.model)
        self._fold = self._draw_fold(0)
        self._sign = 1 if self._fold.judge.higher_is_better else -1
        self._seconds = deadline - time.monotonic()
        self._durations: list[float] = []  # of whole fits
        self._last_fit_seconds = 0.0
        self.trials: list[Trial] = []
        self.usual_rate: float | None = None

    def describe(self, log: RunLog) -> None:
        log.case(
            f"{self._model.name}, {self._model.factors} factors",
            metric=self._fold.judge.metric,
            higher_is_better=self._fold.judge.higher_is_better,
            model=repr(self._model),
            profile=asdict(self._whole.workload.statistics.profile),
            sampled_entries=self._fold.training.workload.statistics.profile.entries,
            space=self._knobs,
        )

    def explore(self, log: RunLog, most_trials: int, show: Callable[[Record], None]) -> None:
        options = {
            "sampler": tpe(self._model.seed, RANDOM_TRIALS),
            "pruner": optuna.pruners.MedianPruner(n_warmup_steps=max(self._model.iterations // 3, 1)),
            "direction": "maximize" if self._sign > 0 else "minimize",
        }
        distributions = {name: distribution(axis) for name, axis in self._knobs.items()}
        with open_study(log.journal, self._model.name, **options) as study:
            study.enqueue_trial(knobs.neutral(self._knobs))
            while len(self.trials) < (most_trials if self._knobs else 1):
                trial = self._run(study, study.ask(distributions))
                self.trials.append(trial)
                log.trial(trial)
                best = {self._fold.judge.metric: self._ranked()[0].value} if self._ranked() else {}
                show(Record(iteration=int(log.elapsed), trials=len(self.trials), **best))
                if not self._durations or self._left() < self._final_seconds() + self._usual_duration():
                    return

    def final(self) -> tuple[Trial, dict[int, list[float]]]:
        """The winner, and each finalist's metric in each round."""
        default = self.trials[0]
        if default.value is None:
            return default, {}
        finalists = [default, *[trial for trial in self._ranked() if trial is not default][:CHALLENGERS]]
        rounds: list[list[float]] = []
        while len(finalists) > 1 and len(rounds) < MOST_ROUNDS:
            # A fit without the glances takes about half as long.
            needed = max(FEWEST_ROUNDS - len(rounds), 1) * len(finalists) * self._usual_duration() / 2
            if self._left() < needed or (values := self._round(finalists, len(rounds) + 1)) is None:
                break
            rounds.append(values)
        if len(rounds) < FEWEST_ROUNDS:
            rounds = [[trial.value or 0.0 for trial in finalists]]
        table = np.array(rounds)
        gains = self._sign * (table - table[:, :1]) / (abs(table[:, 0].mean()) or 1.0)
        order = [0, *sorted(range(1, len(finalists)), key=lambda at: -typical(gains[:, at]))]
        if len(rounds) > 1:
            winner = order[knock_out(gains[:, order], LEAST_GAIN)]
        else:
            winner = int(gains.argmax()) if gains.max() > LEAST_SINGLE_GAIN else 0
        series = zip(finalists, table.T.tolist(), strict=True)
        return finalists[winner], {trial.number: values for trial, values in series}

    def _run(self, study: optuna.Study, asked: optuna.Trial) -> Trial:
        first = not self.trials
        trial = Trial(dict(asked.params), "given" if first else "sampler", len(self.trials))

        def stop(record: Record) -> bool:
            asked.report(record[self._fold.judge.metric], record.iteration)
            trial.state, trial.detail = "pruned", f"stopped after iteration {record.iteration}"
            if first:
                self._last_fit_seconds = LAST_FIT_RATIO * self._model.iterations * record.seconds
            # A ranking that is late in a fit is better settled by the full measure.
            early = 3 * record.iteration <= 2 * self._model.iterations
            return self._left() < 0 or (early and asked.should_prune())

        began = time.monotonic()
        try:
            model = self._fold.training.model_at(None if first else trial.params, self.usual_rate)
            trial.value, plan = self._fold.measure(model, stop, glance=True)
        except (ValueError, FloatingPointError) as error:
            if first:
                raise
            trial.fail("diverged" if isinstance(error, FloatingPointError) else "error", str(error))
        if trial.value is None:
            study.tell(asked, state=TrialState.PRUNED)
            return trial
        trial.state, trial.detail = "complete", None
        self._durations.append(time.monotonic() - began - plan.compile_seconds)
        if first:
            self.usual_rate = plan.get("learning_rate")
            self._last_fit_seconds += LAST_FIT_RATIO * plan.setup_seconds
        study.tell(asked, trial.value)
        return trial

    def _round(self, finalists: list[Trial], turn: int) -> list[float] | None:
        """Each finalist on a fresh split and from a fresh start. None if that cannot be done in time."""
        try:
            fold = self._draw_fold(turn)
        except ValueError:  # A split of very little data may leave nothing to judge by.
            return None
        values: list[float] = []
        for trial in finalists:
            model = fold.training.model_at(trial.params if trial.number else None, self.usual_rate)
            model.seed += turn
            try:
                value, _ = fold.measure(model, lambda record: self._left() < 0, glance=False)
            except (ValueError, FloatingPointError):
                if not trial.number:
                    return None
                value = 0.0 if self._sign > 0 else 2 * values[0]  # What can diverge must lose.
            if value is None:
                return None
            values.append(value)
        return values

    def _draw_fold(self, turn: int) -> Fold:
        if self._given is None:
            return Fold.split(self._model, self._whole.data, self._metric, self._model.seed + turn)
        return self._fold if turn else Fold(self._whole, self._given, self._metric)

    def _ranked(self) -> list[Trial]:
        measured = (trial for trial in self.trials if trial.value is not None)
        return sorted(measured, key=lambda trial: -self._sign * (trial.value or 0.0))

    def _left(self) -> float:
        """Seconds until the last fit must begin."""
        return self._deadline - self._last_fit_seconds - time.monotonic()

    def _usual_duration(self) -> float:
        return float(np.median(self._durations))

    def _final_seconds(self) -> float:
        """Up to a third of the budget, or nothing if that would not pay for the fewest rounds."""
        one_round = (CHALLENGERS + 1) * self._usual_duration()
        affordable = min(MOST_ROUNDS, self._seconds / 3 // one_round)
        return affordable * one_round if affordable >= FEWEST_ROUNDS else 0.0
