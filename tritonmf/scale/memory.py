"""How much memory a device has free, and where the host keeps what does not fit it."""

from __future__ import annotations

from pathlib import Path

import torch

from tritonmf.layout.store import DiskStore, PinnedStore, Store
from tritonmf.scale.transfer import CudaLink, Link

CGROUPS = Path("/sys/fs/cgroup")
OWN_CGROUPS = Path("/proc/self/cgroup")


def free_host_bytes() -> int:
    """What the system can give without swapping, within the limits of this process's control groups."""
    import psutil

    return max(0, min([psutil.virtual_memory().available, *_cgroup_room()]))


def _cgroup_room() -> list[int]:
    """For each enclosing group with a limit, that limit less what cannot be reclaimed."""
    rooms = []
    for line in OWN_CGROUPS.read_text().splitlines() if OWN_CGROUPS.exists() else ():
        _, controllers, path = line.split(":", 2)
        if controllers not in ("", "memory"):
            continue
        limit_name, used = ("memory.limit_in_bytes", "total_rss") if controllers else ("memory.max", "anon")
        for group in (Path(path), *Path(path).parents):
            folder = CGROUPS / controllers / group.relative_to("/")
            try:
                counters = dict(entry.split() for entry in (folder / "memory.stat").read_text().splitlines())
                rooms.append(int((folder / limit_name).read_text()) - int(counters[used]))
            except (OSError, KeyError, ValueError):
                continue  # The group has no limit, or is not visible from inside a container.
    return rooms


class HostMemory:
    """The memory of a fit that computes on the CPU. What does not fit it goes to disk."""

    def __init__(self, device: torch.device) -> None:
        self.device = device

    def free_bytes(self) -> int:
        return free_host_bytes()

    def connect(self, streamed: bool, layout_bytes: int, block_bytes: int) -> tuple[Store, Link]:
        """The store for a layout, and the link to that of its blocks. Sizes are the whole machine's."""
        store = DiskStore() if streamed else Store()
        return store, Link(self.device, store)


class GpuMemory(HostMemory):
    def free_bytes(self) -> int:
        cached = torch.cuda.memory_reserved(self.device) - torch.cuda.memory_allocated(self.device)
        return torch.cuda.mem_get_info(self.device)[0] + cached

    def connect(self, streamed: bool, layout_bytes: int, block_bytes: int) -> tuple[Store, Link]:
        room = free_host_bytes() * 3 // 4
        # torch rounds each pinned allocation up to a power of two.
        pinned = 2 * block_bytes if streamed else 0
        store = Store() if layout_bytes + pinned <= room else DiskStore()
        return store, CudaLink(self.device, PinnedStore() if 0 < pinned <= room else store)
