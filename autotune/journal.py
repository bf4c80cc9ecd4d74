"""Optuna studies that are kept in a run's journal, which optuna-dashboard opens."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution
from optuna.exceptions import ExperimentalWarning
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock, JournalStorage
from optuna.trial import TrialState


def distribution(axis: list[Any] | dict[str, Any]) -> BaseDistribution:
    """Of an axis as a log holds it: a list of choices, or a range's `low`, `high` and `log`."""
    return CategoricalDistribution(axis) if isinstance(axis, list) else FloatDistribution(**axis)


def tpe(seed: int, random_trials: int) -> optuna.samplers.BaseSampler:
    """Fields act together, and trials are asked for before earlier ones end."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ExperimentalWarning)
        return optuna.samplers.TPESampler(
            seed=seed % 2**32, n_startup_trials=random_trials, multivariate=True, constant_liar=True
        )


@contextmanager
def open_study(journal: Path | None, name: str, **options: Any) -> Iterator[optuna.Study]:
    """A new study, in memory if there is no journal. Optuna is quiet, and no trial is left running."""
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        storage = None
        if journal is not None:
            storage = JournalStorage(JournalFileBackend(str(journal), JournalFileOpenLock(str(journal))))
        study = optuna.create_study(storage=storage, study_name=name, **options)
        try:
            yield study
        finally:
            for trial in study.get_trials(deepcopy=False, states=[TrialState.RUNNING]):
                study.tell(trial.number, state=TrialState.FAIL, skip_if_finished=True)
    finally:
        optuna.logging.set_verbosity(verbosity)
