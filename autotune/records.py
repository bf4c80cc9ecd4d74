"""What passes between the tuner, its workers and its log."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from tritonmf.configs.case import Case, Hardware
from tritonmf.configs.entries import Stamp

# Every field of a kernel configuration, or a model's searched settings.
Params = dict[str, Any]

IN_FORCE, HEURISTIC = "in force", "heuristic"

# A candidate's objective on the data may be this much above that of the configuration in force.
OBJECTIVE_MARGIN = 0.005


@dataclass
class Trial:
    """One candidate, and what became of it."""

    params: Params
    origin: str  # who proposed it
    number: int = 0
    state: str = "complete"  # or "pruned", when far behind, or "failed"
    cause: str | None = (
        None  # invalid, compile, shared memory, spills, wrong, objective, error, timeout, crash
    )
    detail: str | None = None
    value: float | None = None  # seconds for an iteration and its share of the layout; or a search's metric
    timings: dict[str, float] = field(default_factory=dict)  # the parts of `value`
    kernel_timings: dict[str, float] = field(default_factory=dict)  # each Triton kernel, waited for alone
    error: float | None = None  # the worst row's, relative to the float64 reference
    objective: float | None = None  # on the data; only contenders have one
    registers: int | None = None  # these three are the most of any kernel
    spills: int | None = None
    shared_memory: int | None = None
    elapsed: float = 0.0  # since the run began

    def fail(self, cause: str, detail: str) -> None:
        self.state, self.cause, self.detail, self.value = "failed", cause, detail, None


@dataclass(frozen=True)
class Setting:
    """One case on one device, as the worker found it."""

    case: Case
    hardware: Hardware
    stamp: Stamp
    space: dict[str, list[Any]]
    heuristic: Params
    starts: dict[str, Params]  # by origin, without repeats: the configuration in force comes first
    source: str  # where that one came from
    purpose: dict[str, Any]  # what `KernelConfig.to_dict` adds to the fields
    sampled_entries: int

    @property
    def timed(self) -> bool:
        """The interpreter's times say nothing about any device."""
        return self.hardware.architecture != "interpreter"


class Rejected(Exception):
    """A candidate must not win."""

    def __init__(self, cause: str, detail: str) -> None:
        super().__init__(detail)
        self.cause = cause
