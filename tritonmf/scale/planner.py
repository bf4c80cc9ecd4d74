"""The memory planner: before anything large is allocated, it chooses where a fit's data lives."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from tritonmf.configs.case import Hardware
from tritonmf.configs.resolve import Choice
from tritonmf.data.interactions import Interactions
from tritonmf.scale.footprint import MOST_SORTED, Footprint
from tritonmf.scale.memory import HostMemory
from tritonmf.scale.placement import Placement

# Plans fill this share of the memory. The rest is for the allocator's waste and the estimate's error.
USABLE = 0.8

# A fit this small does not ask how much memory is free.
NEGLIGIBLE_BYTES = 1 << 26


@dataclass(frozen=True)
class Request:
    """A fit as it is known before its entries are grouped."""

    data: Interactions
    choice: Choice  # with the longest rows taken to be as long as they can be
    hardware: Hardware
    limit: int | None = None
    sums_repeats: bool = False  # which gives values to entries that had none
    results: int = 0  # copies of the factors that the host has at once, beside the solver's
    laid_out: bool = False  # whether a resident layout exists, and so is missing from the free memory

    def footprint(self, reorder: str | None = None, counts: bool = False, repeats: bool = False) -> Footprint:
        """With `counts`, entries have values even if the data has none."""
        config = replace(self.choice.config, reorder=reorder or self.choice.config.reorder)
        values, times = counts or self.data.values is not None, self.data.times is not None
        return Footprint.of(
            self.choice.case, config, self.hardware, values=values, times=times, repeats=repeats
        )

    def resident_bytes(self, reorder: str | None = None, repeats: bool = False) -> int:
        return self.footprint(reorder, repeats and self.sums_repeats, repeats).resident_bytes(self.results)


@dataclass(frozen=True, order=True)
class Budget:
    """The bytes that each process may use, and whether `memory_limit` or the free memory says so."""

    bytes: int
    given: bool

    @classmethod
    def of(cls, request: Request, memory: HostMemory, sharers: int = 1) -> Budget:
        limit = request.limit
        if limit is not None and limit < NEGLIGIBLE_BYTES:
            return cls(limit, True)
        free = memory.free_bytes() // sharers
        return cls(free, False) if limit is None or free < limit else cls(limit, True)

    def __str__(self) -> str:
        return f"memory_limit is {spoken(self.bytes)}" if self.given else f"{spoken(self.bytes)} are free"


def resident_placement(request: Request, memory: HostMemory) -> Placement | None:
    """All of a fit on one device, if it fits: also if pairs repeat, which only the layout will show."""
    if request.hardware.backend != "cpu" and len(request.data) > MOST_SORTED:
        return None
    budget = None
    if request.limit is not None or not (
        request.laid_out or request.resident_bytes("both") < NEGLIGIBLE_BYTES
    ):
        budget = Budget.of(request, memory)

    def fits(reorder: str | None) -> bool:
        usual, worst = (request.resident_bytes(reorder, repeats) for repeats in (False, True))
        return budget is None or max(usual / USABLE, worst) <= budget.bytes

    def figures(repeats: bool) -> dict[str, Any]:
        needed = request.resident_bytes(repeats=repeats)
        return memory_figures(needed, needed, budget)

    return Placement(figures, reorders=fits("both")) if fits(None) else None


def memory_figures(
    needed: int, resident: int, budget: Budget | None, processes: int = 1, moved: int = 0
) -> dict[str, Any]:
    """For the plan."""
    whole = "" if needed == resident else f" ({spoken(resident)} in one piece)"
    return {
        "memory": f"about {spoken(needed)}{whole}" + ("" if budget is None else f"; {budget}"),
        "memory_needed": needed,
        "memory_resident": resident,
        "memory_available": None if budget is None else budget.bytes,
        "processes": processes,
        "bytes_moved": moved,
    }


def spoken(count: float) -> str:
    """A number of bytes in three digits."""
    for unit in ("bytes", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:.3g} TB"
