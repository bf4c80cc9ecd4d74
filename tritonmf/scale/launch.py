"""Joining the processes that torchrun has started."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tritonmf.devices import claim_local_gpu


@contextmanager
def torchrun_group(device: str = "auto") -> Iterator[Any]:
    """Yield the group of all torchrun's processes for `fit(group=)`, or None if torchrun started none.

    On GPUs each process takes its local rank's as the current one, and the group runs on NCCL; else on Gloo.
    """
    if "TORCHELASTIC_RUN_ID" not in os.environ:
        yield None
        return

    import torch.distributed as dist

    gpu = claim_local_gpu(device, int(os.environ["LOCAL_RANK"]), int(os.environ["LOCAL_WORLD_SIZE"]))
    store, rank, size = next(dist.rendezvous("env://"))
    # torchrun's store outlives a restart, and still lists the addresses of the workers that died.
    store = dist.PrefixStore(f"tritonmf/{os.environ['TORCHELASTIC_RESTART_COUNT']}", store)
    dist.init_process_group("nccl" if gpu else "gloo", store=store, rank=rank, world_size=size, device_id=gpu)
    try:
        yield dist.group.WORLD
    finally:
        dist.destroy_process_group()


def writes(group: Any) -> bool:
    """Whether this is the one process of a group (or of None) that should write the model and the output."""
    return group is None or group.rank() == 0
