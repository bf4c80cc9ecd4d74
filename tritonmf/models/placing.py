"""Settling where a fit runs: among which processes, and with its entries where."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from tritonmf.configs.resolve import choose_config
from tritonmf.data.interactions import Interactions
from tritonmf.devices import device_memory
from tritonmf.models.checkpoint import digest, id_arrays
from tritonmf.models.workload import expected_case
from tritonmf.protocols.backend import Backend
from tritonmf.scale.peers import Peers
from tritonmf.scale.placement import Placement
from tritonmf.scale.planner import Request, resident_placement

if TYPE_CHECKING:
    from tritonmf.models.base import Model


def peers_of(group: Any, backend: Backend) -> Peers:
    if group is None:
        return Peers()
    from tritonmf.scale.group import Group

    peers = Group(group, backend.device)
    return peers if peers.size > 1 else Peers()


def require_same_fit(
    model: Model, data: Interactions, others: Mapping[str, Any], backend: Backend, peers: Peers
) -> None:
    """Refuse, on every process, a fit that the processes were not all given alike."""
    columns = data.user_codes, data.item_codes, data.values, data.times
    own = model.get_params() | {
        "model": model.name,
        "data": digest(*id_arrays(data.user_index, data.item_index), *columns),
        "device": backend.hardware.backend,
        "memory_limit": None,  # The least of them holds.
        **others,
    }
    first, *rest = peers.gather(own)
    for rank, theirs in enumerate(rest, 1):
        if changed := [name for name in first | theirs if first.get(name) != theirs.get(name)]:
            raise ValueError(
                f"process {rank} was given other {', '.join(changed)} than process 0: every process of a "
                "group passes the same settings and all of the data, and keeps its own shard of it"
            )


def place(
    model: Model, data: Interactions, results: int, backend: Backend, peers: Peers, laid_out: bool
) -> Placement:
    """Plan the fit's memory, before anything large is allocated. See `Request` for the arguments."""
    given = "heuristic" if model.config is None else model.config
    choice = peers.agree(lambda: choose_config(given, expected_case(model, data), backend.hardware))
    limit = None if model.memory_limit is None else int(model.memory_limit)
    request = Request(data, choice, backend.hardware, limit, model.duplicates == "sum", results, laid_out)
    memory = device_memory(backend)
    placement = resident_placement(request, memory) if peers.size == 1 else None
    if placement is None:
        from tritonmf.scale.block_planner import blocked_placement

        placement = blocked_placement(request, backend, memory, peers)
    placement.admit(choice)
    return placement
