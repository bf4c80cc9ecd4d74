"""Timing a configuration: its layout once, and each phase apart, always from the same state."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Mapping

from tritonmf.autotune.problems import Problem, State
from tritonmf.configs.base import KernelConfig
from tritonmf.kernels.launching import Handler, Launch, intercepted
from tritonmf.models.training import Stopwatch

# A timing starts this many iterations into a fit, where CG takes its usual number of steps.
WARM_ITERATIONS = 2

# Iterations are repeated until there are enough of them, and enough of their time.
FEWEST_REPEATS, MOST_REPEATS, LEAST_SECONDS = 3, 20, 0.02


def warm_state(problem: Problem, config: KernelConfig) -> State:
    solver = problem.solver(config)
    for iteration in range(WARM_ITERATIONS):
        solver.iterate(iteration)
    return solver.state()


class _Stage:
    """A solver on one sample, which can be wound back."""

    def __init__(self, problem: Problem, config: KernelConfig, state: State) -> None:
        self.backend, self.entries = problem.backend, problem.case.profile.entries
        watch = Stopwatch(self.backend)
        self.solver = problem.solver(config)
        self.layout_seconds = watch.seconds()
        self.solver.restore(state)
        self._saved = {name: table.clone() for name, table in self.solver.row_tables().items()}

    def rewound_phases(self) -> Mapping[str, Callable[[], None]]:
        for name, table in self.solver.row_tables().items():
            table.copy_(self._saved[name])
        self.solver.refresh()
        return self.solver.phases(WARM_ITERATIONS)


class Timer:
    """`problems` and `states` are by sample. Seconds are scaled to the entries of the first."""

    def __init__(
        self, problems: Mapping[str, Problem], states: Mapping[str, State], config: KernelConfig
    ) -> None:
        self._stages = {name: _Stage(problem, config, states[name]) for name, problem in problems.items()}
        self._first = next(iter(self._stages.values()))
        iterations = next(iter(problems.values())).model.iterations
        self._layout_share = self._first.layout_seconds / iterations

    def measure(self, give_up_above: float = math.inf) -> dict[str, float]:
        """Each phase's least time, since interference only adds; and an iteration's share of the layout."""
        best: dict[str, float] = {}
        spent = 0.0
        for repeat in range(1, MOST_REPEATS + 1):
            for name, seconds in self._iterate(lambda name, phase: phase()).items():
                best[name], spent = min(seconds, best.get(name, math.inf)), spent + seconds
            # The first iteration meets cold caches, so it is given more room.
            if sum(best.values()) + self._layout_share > give_up_above * (2 if repeat == 1 else 1):
                break
            if repeat >= FEWEST_REPEATS and spent >= LEAST_SECONDS:
                break
        return best | {"layout": self._layout_share}

    def measure_kernels(self) -> dict[str, float]:
        """The seconds of each Triton kernel in each phase."""
        seconds: dict[str, float] = defaultdict(float)

        def run(name: str, phase: Callable[[], None]) -> None:
            def wait_for(call: Launch, proceed: Handler) -> None:
                watch = Stopwatch(self._first.backend)
                proceed(call)
                seconds[f"{name}/{call.name}"] += watch.seconds()

            with intercepted(wait_for):
                phase()

        self._iterate(run)
        return dict(seconds)

    def _iterate(self, run: Callable[[str, Callable[[], None]], None]) -> dict[str, float]:
        seconds = {}
        for stage in self._stages.values():
            for name, phase in stage.rewound_phases().items():
                if self._stages.get(name, self._first) is stage:
                    watch = Stopwatch(stage.backend)
                    run(name, phase)
                    seconds[name] = watch.seconds() * self._first.entries / stage.entries
        return seconds
