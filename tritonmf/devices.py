"""The one place where a device's name picks a backend."""

from __future__ import annotations

import os
import re
from importlib.util import find_spec
from typing import TYPE_CHECKING

from tritonmf.startup import collector_paused

if TYPE_CHECKING:
    import torch

    from tritonmf.protocols.backend import Backend
    from tritonmf.protocols.scoring import Scoring
    from tritonmf.scale.memory import HostMemory


def resolve_device(device: object) -> str:
    """One of "cpu", "interpreter" and "cuda:N". A device asked for by name is used or refused."""
    name = str(device)
    if name == "cpu":
        return name
    if not re.fullmatch(r"auto|interpreter|cuda(:\d+)?", name):
        raise ValueError(f'device must be "auto", "cpu", "cuda", "cuda:N" or "interpreter", not {device!r}')
    obstacle = _obstacle(name)
    if obstacle is not None:
        if name == "auto":
            return "cpu"
        raise ValueError(f'device="{name}" cannot be used: {obstacle}')
    if name in ("auto", "cuda"):
        import torch

        return f"cuda:{torch.cuda.current_device()}"
    return name


def _obstacle(name: str) -> str | None:
    """Why the Triton kernels cannot run on a device, if they cannot."""
    if find_spec("triton") is None:
        return "Triton is not installed (it exists for Linux only)"
    interpreting = os.environ.get("TRITON_INTERPRET") == "1"
    if name == "interpreter":
        return None if interpreting else "the process must start with TRITON_INTERPRET=1"
    with collector_paused("torch"):
        import torch

    found = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if int(name.partition(":")[2] or 0) >= found:
        return f"torch {torch.__version__} finds {found} GPUs"
    return "TRITON_INTERPRET=1 is set, so kernels would run on the CPU" if interpreting else None


def claim_local_gpu(device: object, local_rank: int, processes: int) -> torch.device | None:
    """Make a GPU current for one of a machine's processes, each its own. None if `device` is no GPU."""
    name = str(device)
    if name in ("auto", "cuda") and _obstacle("cuda") is None:
        name = f"cuda:{local_rank}"
        if (obstacle := _obstacle(f"cuda:{processes - 1}")) is not None:
            raise ValueError(f"{processes} processes on this machine need a GPU each, but {obstacle}")
    elif not resolve_device(name).startswith("cuda"):
        return None
    elif processes > 1:
        raise ValueError(f'{processes} processes cannot share device="{name}": "cuda" gives each its own GPU')
    import torch

    torch.cuda.set_device(name)
    return torch.device(name)


def training_backend(device: str) -> Backend:
    """The training backend of a resolved device."""
    if device == "cpu":
        with collector_paused("numba"):
            from tritonmf.cpu.backend import CpuBackend

        return CpuBackend()
    with collector_paused("triton"):
        from tritonmf.kernels.backend import TritonBackend

    return TritonBackend(device)


def device_memory(backend: Backend) -> HostMemory:
    """The memory of a training backend's device."""
    from tritonmf.scale.memory import GpuMemory, HostMemory

    return (GpuMemory if backend.device.type == "cuda" else HostMemory)(backend.device)


def scoring_backend(device: str) -> Scoring:
    """The scoring backend of a resolved device. The CPU's needs no torch."""
    if device == "cpu":
        from tritonmf.cpu.scoring import CpuScoring

        return CpuScoring()
    with collector_paused("triton"):
        from tritonmf.kernels.scoring import TritonScoring

    return TritonScoring(device)
