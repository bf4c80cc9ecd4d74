"""The planner for a fit that is not resident in one piece: it divides the rows, and sizes the blocks."""

from __future__ import annotations

import math
import os
import platform
from dataclasses import dataclass

import numpy as np

from tritonmf.layout.store import Store
from tritonmf.protocols.backend import Backend
from tritonmf.scale.blocked import BlockedPlacement
from tritonmf.scale.cutting import count_rows, even_bounds
from tritonmf.scale.division import SIDES, Division, cheapest_division
from tritonmf.scale.memory import HostMemory
from tritonmf.scale.peers import Peers
from tritonmf.scale.planner import USABLE, Budget, Request, memory_figures, spoken
from tritonmf.scale.shard import Shard, Sizes
from tritonmf.scale.sizing import Load

# On the CPU this much of the rows' offsets and counts is, like the program itself, outside the limit.
UNCOUNTED_BYTES = 1 << 23

COUNTING_PIECE = 1 << 16


class NotEnoughMemoryError(MemoryError, ValueError):
    """A fit does not fit its device even when streamed."""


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
        everyone = peers.gather(own)
        return cls(*(sum(theirs[part] == own[part] for theirs in everyone) for part in range(len(own))))


def blocked_placement(
    request: Request, backend: Backend, memory: HostMemory, peers: Peers
) -> BlockedPlacement:
    """All the processes take the sizes that suit the one with the least memory."""
    neighbours = Neighbours.find(backend, peers)
    budget = min(peers.gather(Budget.of(request, memory, neighbours.device)))
    divided, moved = cheapest_division(request.choice.case, peers.size)
    division, load = _divide(request, divided, peers.size)
    sizes, needed = peers.agree(lambda: _fit(load, budget, str(backend.device)))

    footprint, machine = load.footprint, neighbours.machine
    tables = {side: load.rows[side] * footprint.table for side in SIDES}
    blocks = load.entries * footprint.block * footprint.orientations + sum(tables[side] for side in sizes.far)
    entry = footprint.matrix + 4 + 8 * (request.data.times is not None)
    layout = load.entries * entry + max(request.results, 1) * sum(tables.values())
    store, link = memory.connect(sizes.streamed, layout * machine, blocks * machine)
    figures = memory_figures(needed, request.resident_bytes(), budget, peers.size, moved)
    return BlockedPlacement(Shard(division, sizes, peers, link, store), figures, neighbours.cores)


def _divide(request: Request, divided: str | None, processes: int) -> tuple[Division, Load]:
    """The rows of each process, and the load of the busiest."""
    data, bounds, shares, longest = request.data, {}, {}, 0
    for side, codes, count in zip(SIDES, (data.user_codes, data.item_codes), data.shape, strict=True):
        offsets = count_rows((codes[span] for span in Store().spans(len(codes), COUNTING_PIECE)), count)
        bounds[side] = even_bounds(offsets, processes)
        shares[side] = int(np.diff(offsets[list(bounds[side])]).max())
        if side == "user" or request.choice.case.operation != "sgd":  # whose blocks are runs of users
            longest = max(longest, min(int(np.diff(offsets).max()), data.shape[side == "user"]))
    rows = {side: int(np.diff(at).max()) if side == divided else at[-1] for side, at in bounds.items()}
    entries = max(shares.values()) if divided is None else shares[divided]
    footprint = request.footprint(reorder="none", counts=request.sums_repeats)
    load = Load(footprint, rows, entries, min(longest, entries), divided, processes, request.results)
    return Division(bounds, divided), load


def _fit(load: Load, budget: Budget, device: str) -> tuple[Sizes, int]:
    """The sizes for a budget, and the bytes that they need."""
    counted = max(0, load.host_bytes() - UNCOUNTED_BYTES)
    sizes = load.fitted_to(int(USABLE * budget.bytes) - counted)
    needed = load.needed(sizes) + counted
    if needed > int(USABLE * budget.bytes):
        least = math.ceil((needed + 1) / USABLE)
        raise NotEnoughMemoryError(
            f"even streamed, this fit needs {least:,} bytes ({spoken(least)}) on {device}, but "
            f"{'memory_limit' if budget.given else 'the free memory'} is {budget.bytes:,} bytes: "
            "use fewer factors, or allow it more memory"
        )
    return sizes, needed
