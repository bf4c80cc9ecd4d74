"""The memory planner: before anything large is allocated, it chooses where a fit's data lives."""

from __future__ import annotations

import math
import os
import platform
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tritonmf.configs.resolve import Choice
from tritonmf.data.interactions import Interactions
from tritonmf.protocols.backend import Backend
from tritonmf.scale.footprint import Footprint
from tritonmf.scale.memory import HostMemory
from tritonmf.scale.peers import Peers
from tritonmf.scale.placement import Placement

# Plans fill this share of the memory. The rest is for the allocator's waste and the estimate's error.
USABLE = 0.8

# A fit this small does not ask how much memory is free.
NEGLIGIBLE_BYTES = 1 << 26

# On the CPU this much of the rows' offsets and counts is, like the program itself, outside the limit.
UNCOUNTED_BYTES = 1 << 23


class NotEnoughMemoryError(MemoryError, ValueError):
    """A fit does not fit its device even when streamed."""


@dataclass(frozen=True)
class Request:
    """A fit as it is known before its entries are grouped."""

    data: Interactions
    choice: Choice  # with the longest rows taken to be as long as they can be
    limit: int | None
    results: int  # copies of the factors that are alive on the host at once
    laid_out: bool  # whether a resident layout exists already, and so is missing from the free memory

    def footprint(self, backend: Backend, **changes: Any) -> Footprint:
        config = replace(self.choice.config, **changes)
        valued, timed = self.data.values is not None, self.data.times is not None
        return Footprint.of(self.choice.case, config, backend.hardware, values=valued, times=timed)


@dataclass(frozen=True)
class Budget:
    """The bytes that each process may use, and whether `memory_limit` or the free memory says so."""

    bytes: int
    given: bool

    def __str__(self) -> str:
        return f"memory_limit is {spoken(self.bytes)}" if self.given else f"{spoken(self.bytes)} are free"


def choose_placement(request: Request, backend: Backend, memory: HostMemory, peers: Peers) -> Placement:
    """Resident if that fits, else in blocks. Raises `NotEnoughMemoryError` if nothing fits."""
    resident = request.footprint(backend).resident_bytes(request.results)
    reordered = request.footprint(backend, reorder="both").resident_bytes(request.results)
    if peers.size > 1:
        return _in_blocks(request, resident, backend, memory, peers)
    if request.limit is None and (request.laid_out or reordered < NEGLIGIBLE_BYTES):
        return Placement(_figures(resident, resident, None))
    budget = _budget(request, reordered, memory, 1)
    if resident <= USABLE * budget.bytes:
        return Placement(_figures(resident, resident, budget), reordered <= USABLE * budget.bytes)
    return _in_blocks(request, resident, backend, memory, peers)


def _budget(request: Request, most: int, memory: HostMemory, sharers: int) -> Budget:
    if request.limit is not None and min(request.limit, most) < NEGLIGIBLE_BYTES:
        return Budget(request.limit, True)
    free = memory.free_bytes() // sharers
    return (
        Budget(free, False) if request.limit is None or free < request.limit else Budget(request.limit, True)
    )


def _in_blocks(
    request: Request, resident: int, backend: Backend, memory: HostMemory, peers: Peers
) -> Placement:
    from tritonmf.scale.blocked import BlockedPlacement
    from tritonmf.scale.division import cheapest_division
    from tritonmf.scale.shard import Shard

    neighbours = Neighbours.find(backend, peers)
    budget = min(peers.gather(_budget(request, resident, memory, neighbours.device)), key=lambda b: b.bytes)
    divided, moved = cheapest_division(request.choice.case, peers.size)
    division, load = _divide(request, request.footprint(backend, reorder="none"), divided, peers.size)
    host = load.host_bytes()
    counted = max(0, host - UNCOUNTED_BYTES)
    usable = int(USABLE * budget.bytes) - counted
    sizes = peers.agree(lambda: load.fitted_to(usable))
    if (needed := peers.agree(lambda: load.needed(sizes))) > usable:
        least = math.ceil((needed + counted + 1) / USABLE)
        raise NotEnoughMemoryError(
            f"even streamed, this fit needs {least:,} bytes ({spoken(least)}) on {backend.device}, but "
            f"{'memory_limit is' if budget.given else 'the free memory is'} {budget.bytes:,} bytes: "
            "use fewer factors, or allow it more memory"
        )

    footprint = load.footprint
    tables = sum(load.rows[side] for side in sizes.far) * footprint.table
    blocks = load.entries * footprint.block * footprint.orientations + tables
    layout = (
        load.entries * (footprint.matrix + 4) + request.results * sum(load.rows.values()) * footprint.table
    )
    store, link = memory.connect(sizes.streamed, layout * neighbours.machine, blocks * neighbours.machine)
    figures = _figures(needed + counted, resident, budget) | {"processes": peers.size, "bytes_moved": moved}
    return BlockedPlacement(Shard(division, sizes, peers, link, store), figures, neighbours.cores)


def _divide(request: Request, footprint: Footprint, divided: str | None, processes: int) -> tuple[Any, Any]:
    """The rows of each process, and the load of the busiest."""
    from tritonmf.scale.cutting import count_rows, even_bounds
    from tritonmf.scale.division import Division
    from tritonmf.scale.sizing import Load

    data, bounds, shares, longest = request.data, {}, {}, 0
    for side, codes, count in zip(
        ("user", "item"), (data.user_codes, data.item_codes), data.shape, strict=True
    ):
        offsets = count_rows(
            (codes[first : first + (1 << 16)] for first in range(0, len(codes), 1 << 16)), count
        )
        bounds[side] = even_bounds(offsets, processes)
        shares[side] = int(np.diff(offsets[list(bounds[side])]).max())
        if side == "user" or request.choice.case.operation != "sgd":
            longest = max(longest, min(int(np.diff(offsets).max()), data.shape[side == "user"]))
    rows = {side: int(np.diff(at).max()) if side == divided else at[-1] for side, at in bounds.items()}
    entries = max(shares.values()) if divided is None else shares[divided]
    load = Load(footprint, rows, entries, min(longest, entries), divided, processes, request.results)
    return Division(bounds, divided), load


@dataclass(frozen=True)
class Neighbours:
    """How many of a fit's processes share this one's machine, its device and its cores."""

    machine: int
    device: int
    cores: int

    @classmethod
    def find(cls, backend: Backend, peers: Peers) -> Neighbours:
        machine = platform.node()
        cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None
        visible = None if backend.device.index is None else os.environ.get("CUDA_VISIBLE_DEVICES")
        own = machine, (machine, str(backend.device), visible), (machine, cores)
        return cls(
            *(
                others.count(mine)
                for mine, others in zip(own, zip(*peers.gather(own), strict=True), strict=True)
            )
        )


def _figures(needed: int, resident: int, budget: Budget | None) -> dict[str, Any]:
    """For the plan."""
    whole = "" if needed == resident else f" ({spoken(resident)} in one piece)"
    return {
        "memory": f"about {spoken(needed)}{whole}" + ("" if budget is None else f"; {budget}"),
        "memory_needed": needed,
        "memory_resident": resident,
        "memory_available": None if budget is None else budget.bytes,
        "processes": 1,
        "bytes_moved": 0,
    }


def spoken(count: float) -> str:
    """A number of bytes in three digits."""
    for unit in ("bytes", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:.3g} TB"
