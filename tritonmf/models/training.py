"""The fit loop, for every model and device."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from tritonmf.configs.resolve import Choice, choose_config
from tritonmf.data.interactions import Interactions, as_interactions
from tritonmf.devices import resolve_device, training_backend
from tritonmf.models import arguments
from tritonmf.models.checkpoint import Checkpoint, Standing, digest, validation_digest
from tritonmf.models.placing import peers_of, place, require_same_fit
from tritonmf.models.plan import Plan, Record
from tritonmf.models.progress import progress_bar
from tritonmf.models.validation import Validation
from tritonmf.models.workload import Workload
from tritonmf.objective import Objective
from tritonmf.protocols.backend import Backend
from tritonmf.scale.peers import Peers
from tritonmf.scale.placement import Placement
from tritonmf.serving.state import Fitted
from tritonmf.solvers.base import Solver

if TYPE_CHECKING:
    from tritonmf.models.base import Model

# In a warm start, new rows keep this much of their random start: enough to break symmetry.
NEW_ROW_SHARE = 0.1

Outcome = tuple[Fitted, str, Plan, list[Record]]


@dataclass(frozen=True)
class FitOptions:
    """The arguments of `fit` other than the data."""

    validation: Any = None
    metric: str | None = None
    patience: int | None = None
    warm_start: bool = False
    checkpoint: str | os.PathLike[str] | None = None
    callback: Callable[[Record], bool | None] | None = None
    progress: bool | str = False
    group: Any = None

    def __post_init__(self) -> None:
        if self.patience is not None:
            arguments.whole("patience", self.patience, 1)
        for name in ("patience", "metric"):
            if getattr(self, name) is not None and self.validation is None:
                raise ValueError(f"{name} needs validation data")
        arguments.flag("warm_start", self.warm_start)
        if self.progress != "auto":
            arguments.flag("progress", self.progress)
        if self.callback is not None and not callable(self.callback):
            raise TypeError(f"callback must be a function of one history record, not {self.callback!r}")

    @property
    def state_copies(self) -> int:
        """How many copies of the factors are on the host at once while the solver still has its own."""
        copied = self.warm_start or self.validation is not None or self.checkpoint is not None
        return int(copied) + (self.patience is not None)


class Stopwatch:
    """Seconds of a backend's work, without those that it spent compiling."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._started = self._now()

    def _now(self) -> float:
        self._backend.synchronize()
        return time.perf_counter() - self._backend.compile_seconds

    def seconds(self) -> float:
        return max(self._now() - self._started, 0.0)


def train(model: Model, data: Any, options: FitOptions, workload: Workload | None = None) -> Outcome:
    """Fit `data`, or a workload already built from it, and return what `Model._adopt` takes.

    A given workload is resident, so it serves only where the fit is.
    """
    device = resolve_device(model.device)
    backend = training_backend(device)
    with ExitStack() as stack:
        peers = peers_of(options.group, backend)
        data, validation, previous = _inputs(model, data, options, device, backend, peers)
        stack.enter_context(backend.session())
        setup = Stopwatch(backend)
        placement = place(model, data, options.state_copies, backend, peers, laid_out=workload is not None)
        stack.enter_context(placement.session())
        shared = workload is not None and placement.in_one_piece
        if workload is None or not shared:
            workload = Workload.build(model, data, backend, placement)
        if validation is not None:
            validation.require_overlap(workload.users, workload.items)
            if placement.streamed:  # Scoring on the device would need all the factors there.
                validation = Validation(validation.data, options.metric, model.implicit, "cpu")
        objective = model._objective(workload.statistics)
        choice = _choose(model, workload, objective, backend, placement)
        solver = workload.solver(model, objective, choice, backend, placement, last_use=not shared)
        if previous is not None:
            _start_from(previous, solver, workload)
        plan = _plan(device, workload, choice, solver) | {"setup_seconds": setup.seconds()}
        standing = _iterate(model, workload, solver, options, validation)
        fitted = workload.fitted(model, objective, standing.best_state or solver.state(last_use=True))
        if options.checkpoint is not None:
            peers.agree(partial(os.remove, options.checkpoint))
    if standing.best_state is not None:
        plan["best_iteration"] = standing.best_iteration
    return fitted, device, Plan(plan, compile_seconds=backend.compile_seconds), standing.history


def _inputs(
    model: Model, data: Any, options: FitOptions, device: str, backend: Backend, peers: Peers
) -> tuple[Interactions, Validation | None, Fitted | None]:
    """The data, the validation and the warm start, checked."""

    def read() -> tuple[Interactions, Validation | None, Fitted | None]:
        validation = None
        if options.validation is not None:
            validation = Validation(options.validation, options.metric, model.implicit, device)
        previous = _previous(model) if options.warm_start else None
        return as_interactions(data), validation, previous

    interactions, validation, previous = inputs = peers.together(read)
    if peers.size > 1:
        others = {
            "validation": validation and validation_digest(validation),
            "metric": validation and validation.metric,
            "patience": options.patience,
            "checkpoint": options.checkpoint is not None,
            "warm_start": previous and digest(previous.user_factors, previous.item_factors),
        }
        require_same_fit(model, interactions, others, backend, peers)
    return inputs


def _choose(
    model: Model, workload: Workload, objective: Objective, backend: Backend, placement: Placement
) -> Choice:
    """The leader's configuration, since each machine has a tuning cache of its own."""

    def attempt(choice: Choice) -> None:
        if not placement.in_one_piece:
            raise ValueError("it is stale, and only a resident fit tries such an entry out")
        workload.solver(model, objective, placement.admit(choice), backend, placement).iterate(0)
        backend.synchronize()

    choose = partial(choose_config, model.config, workload.case(model), backend.hardware, attempt)
    return placement.admit(placement.peers.agree(choose))


def _iterate(
    model: Model, workload: Workload, solver: Solver, options: FitOptions, validation: Validation | None
) -> Standing:
    objective, iterations, peers = solver.task.objective, int(model.iterations), solver.task.placement.peers
    standing, checkpoint = Standing(), None
    if options.checkpoint is not None:
        checkpoint = Checkpoint(options.checkpoint, model, workload, objective, validation, options.patience)
        standing = checkpoint.resume(solver)

    def measured(seconds: float) -> dict[str, float]:
        figures = {"seconds": seconds}
        if validation is not None:
            fitted = workload.fitted(model, objective, solver.state())
            figures[validation.metric] = peers.agree(partial(validation.measure, fitted))
        return figures

    shown = options.progress if peers.rank == 0 else False
    with progress_bar(shown, type(model).__name__, iterations, len(standing.history)) as show:
        for iteration in range(len(standing.history), iterations):
            if options.patience is not None and iteration - standing.best_iteration >= options.patience:
                break
            watch = Stopwatch(solver.task.backend)
            # Under patience, any iteration may turn out to be the one that is kept.
            kept = iteration == iterations - 1 or options.patience is not None
            advance = solver.conclude if kept else solver.iterate
            advance(iteration, objective.penalty_factor(iteration, iterations))
            record = Record(iteration=iteration + 1, **measured(peers.agree(watch.seconds)))
            if validation is not None and options.patience is not None:
                best = standing.history[standing.best_iteration - 1] if standing.history else None
                if validation.improves(record, best):
                    standing.best_iteration, standing.best_state = iteration + 1, solver.state()
            standing.history.append(record)
            if checkpoint is not None:
                checkpoint.write(solver, standing)
            show(record)
            if any(peers.gather(peers.together(partial(_stops, options, record)))):
                watch = Stopwatch(solver.task.backend)
                if not kept and solver.settle(iteration):
                    record.update(measured(record.seconds + peers.agree(watch.seconds)))
                break
    return standing


def _stops(options: FitOptions, record: Record) -> bool:
    return options.callback is not None and bool(options.callback(Record(record)))


def _previous(model: Model) -> Fitted | None:
    """What a warm start begins from: nothing, if the model has not been fitted yet."""
    previous = getattr(model, "_fitted", None)
    if previous is not None and previous.user_factors.shape[1] != model.factors:
        rank = previous.user_factors.shape[1]
        raise ValueError(f"warm_start needs the fitted model's {rank} factors, not {model.factors}")
    return previous


def _start_from(previous: Fitted, solver: Solver, workload: Workload) -> None:
    state, scale = solver.state(), solver.task.objective.scale
    for side, ids, old_ids in (
        ("user", workload.users, previous.users),
        ("item", workload.items, previous.items),
    ):
        found = old_ids.find(ids)
        state[f"{side}_factors"] *= NEW_ROW_SHARE
        for name, unit in ((f"{side}_factors", np.sqrt(scale)), (f"{side}_biases", scale)):
            for run in solver.task.placement.runs(len(found)) if name in state else ():
                known = found[run] >= 0
                state[name][run][known] = getattr(previous, name)[found[run][known]] / unit
    solver.restore(state)


def _plan(device: str, workload: Workload, choice: Choice, solver: Solver) -> dict[str, Any]:
    task, profile = solver.task, choice.case.profile
    return {
        "device": device,
        "hardware": task.backend.hardware.name,
        "user_count": profile.users,
        "item_count": profile.items,
        "entry_count": profile.entries,
        "merged": len(workload.events) - profile.entries,
        "placement": task.placement.description,
        **task.placement.figures(len(workload.events) > profile.entries),
        "precision": choice.case.precision,
        "config": choice.config.to_dict(choice.case, task.backend.hardware),
        "config_source": choice.source,
        "config_reason": choice.reason,
        "config_stale": choice.stale,
        **task.objective.summary(),
        **solver.resolved(),
    }
