"""The object in the trial worker: one case's data on the device, and the steps of a trial."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace

from tritonmf.autotune.checking import ROW_ERROR, ReferenceCheck, Yardstick
from tritonmf.autotune.problems import FIT_ITERATIONS, Problem, State, objective_of
from tritonmf.autotune.records import HEURISTIC, IN_FORCE, Params, Rejected, Setting, Trial
from tritonmf.autotune.subjects import Samples, materialise
from tritonmf.autotune.timing import Timer, warm_state
from tritonmf.autotune.worker import describe_error
from tritonmf.configs.base import KernelConfig, config_type
from tritonmf.configs.entries import current_stamp
from tritonmf.configs.resolve import choose_config
from tritonmf.devices import training_backend
from tritonmf.models.base import Model

# Real data is worse conditioned than the small problem, so its rows may differ this many times more.
REAL_DATA_SLACK = 10


@dataclass(frozen=True)
class _Anchor:
    """What candidates are held to on the data itself, from the first configuration that passed."""

    config: KernelConfig
    states: dict[str, State]
    yardsticks: dict[str, Yardstick]


class Bench:
    def __init__(self, model: Model, samples: Samples, device: str) -> None:
        self._backend = backend = training_backend(device)
        self._kind = config_type(backend.hardware, model.operation)
        self._anchor: _Anchor | None = None
        with backend.session():
            (first, data), *others = materialise(samples, model, device).items()
            problem = Problem(model, data, backend)
            case = replace(problem.case, profile=samples.profile or problem.case.profile)
            self._in_force = choose_config(model.config, case, backend.hardware)
            self._case = case = self._in_force.case
            self._heuristic = self._kind.heuristic(case, backend.hardware)
            self._problems = {first: problem.like(case)}
            if others and others[0][0] in problem.solver(self._heuristic).phases(0):
                self._problems |= {name: Problem(model, data, backend).like(case) for name, data in others}
            self._reference = ReferenceCheck(model, case, self._heuristic, backend)

    def describe(self) -> Setting:
        case, hardware = self._case, self._backend.hardware
        stored = choose_config(None, case, hardware)
        starts: dict[str, Params] = {}
        for origin, config in (
            (IN_FORCE, self._in_force.config),
            (HEURISTIC, self._heuristic),
            (stored.source, stored.config),
        ):
            if asdict(config) not in starts.values():
                starts[origin] = asdict(config)
        heuristic = asdict(self._heuristic)
        return Setting(
            case,
            hardware,
            current_stamp(hardware.backend),
            {name: list(values) for name, values in self._kind.space(case, hardware).items()},
            heuristic,
            starts,
            self._in_force.source,
            {
                name: value
                for name, value in self._heuristic.to_dict(case, hardware).items()
                if name not in heuristic
            },
            next(iter(self._problems.values())).case.profile.entries,
        )

    def prepare(self, anchor: Params | None) -> None:
        """Do what a new process must before a trial, so that its deadline is for the candidate alone."""
        if anchor is not None:
            with self._backend.session():
                self._anchored(self._config(anchor))

    def check(self, trial: Trial) -> Trial:
        """Hold a candidate to the reference."""
        with self._trying(trial):
            trial.error = self._reference.measure(self._config(trial.params))
        return trial

    def run(self, trial: Trial, give_up_above: float = math.inf) -> Trial:
        """Check a candidate, and time it."""
        if self.check(trial).state != "failed":
            with self._trying(trial):
                timer = self._timer(trial.params)
                trial.timings = timer.measure(give_up_above)
                trial.value = sum(trial.timings.values())
                trial.state = "pruned" if trial.value > give_up_above else "complete"
                if self._backend.hardware.backend == "triton":
                    trial.kernel_timings = timer.measure_kernels()
        return trial

    def verify(self, trial: Trial) -> Trial:
        """Check a contender on the data, whose rows are longer, and take the objective of a short fit."""
        with self._trying(trial):
            config, objective = self._config(trial.params), 0.0
            anchor = self._anchored(config)
            for name, problem in self._problems.items():
                if config != anchor.config:
                    anchor.yardsticks[name].measure(problem, config)
                solver = problem.solver(config)
                for iteration in range(FIT_ITERATIONS):
                    solver.iterate(iteration)
                objective += objective_of(solver)
            if not math.isfinite(objective):
                raise Rejected("wrong", f"the objective is {objective}")
            trial.objective = objective
        return trial

    def time(self, trial: Trial) -> Trial:
        """Time a candidate that has passed, once more."""
        with self._trying(trial):
            trial.value = sum(self._timer(trial.params).measure().values())
        return trial

    @contextmanager
    def _trying(self, trial: Trial) -> Iterator[None]:
        try:
            with self._backend.session():
                yield
        except Rejected as rejection:
            trial.fail(rejection.cause, str(rejection))
        except Exception as error:
            trial.fail("wrong" if isinstance(error, FloatingPointError) else "error", describe_error(error))

    def _timer(self, params: Params) -> Timer:
        config = self._config(params)
        return Timer(self._problems, self._anchored(config).states, config)

    def _anchored(self, config: KernelConfig) -> _Anchor:
        if self._anchor is None:
            row_error = REAL_DATA_SLACK * ROW_ERROR[self._case.precision]
            states = {name: warm_state(problem, config) for name, problem in self._problems.items()}
            yardsticks = {
                name: Yardstick("the configuration in force", problem, config, row_error, states[name])
                for name, problem in self._problems.items()
            }
            self._anchor = _Anchor(config, states, yardsticks)
        return self._anchor

    def _config(self, params: Params) -> KernelConfig:
        try:
            return self._kind.from_dict(params, self._case, self._backend.hardware)
        except ValueError as error:
            raise Rejected("invalid", str(error)) from None
