"""Compiling kernels for a GPU that need not be present, and reading what the compiler made.

    with compiled_for("sm_90") as kernels:
        ...  # launcher code, on CPU tensors, with TARGETS["sm_90"] as its hardware
    assert not any(kernel.spills for kernel in kernels)

No kernel runs, so outputs keep what they held. The process must not have TRITON_INTERPRET set.
"""

from __future__ import annotations

import re
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from types import MappingProxyType
from typing import Any

from triton import knobs
from triton.backends.compiler import GPUTarget
from triton.runtime import driver

from tritonmf.configs.case import Hardware
from tritonmf.kernels.launching import Handler, Launch, intercepted

TARGETS: Mapping[str, Hardware] = MappingProxyType(
    {
        architecture: Hardware("triton", name, processors, architecture, cache_mib << 20, shared_kib << 10)
        for architecture, name, processors, cache_mib, shared_kib in [
            ("sm_80", "A100", 108, 40, 163),
            ("sm_89", "L40S", 142, 96, 99),
            ("sm_90", "H100", 132, 50, 227),
            ("sm_100", "B200", 148, 126, 227),
            ("gfx942", "MI300X", 304, 4, 64),
        ]
    }
)


@dataclass
class _Ring:
    """A loop's buffers for one prefetched tile."""

    spare: int = 0  # those that no prefetch has yet taken
    in_use: bool = False


class CompiledKernel:
    """What the compiler made of one launch."""

    def __init__(self, call: Launch, binary: Any) -> None:
        self.name = call.name
        self.parameters: list[str] = call.kernel.arg_names
        # The compile-time arguments and Triton's options.
        self.constants = {
            name: value
            for name, value in call.named.items()
            if name not in call.kernel.arg_names
            or call.kernel.arg_names.index(name) in call.kernel.constexprs
        }
        self.shared_memory: int = binary.metadata.shared  # bytes for each program
        self.stages: Mapping[str, Any] = binary.asm  # "ttgir", "ptx" and so on
        self._amd = binary.metadata.target.backend == "hip"

    @property
    def registers(self) -> int:
        """For each thread."""
        return self._usage(r"\.vgpr_count:\s+(\d+)" if self._amd else r"REG:(\d+)")

    @property
    def spills(self) -> int:
        """Bytes of each thread's stack, which is where spilled registers go."""
        return self._usage(r"\.private_segment_fixed_size:\s+(\d+)" if self._amd else r"STACK:(\d+)")

    @cached_property
    def disassembly(self) -> str:
        return self.stages["amdgcn"] if self._amd else self._read_cubin(knobs.nvidia.nvdisasm.path, "-c")

    @property
    def matrix_instructions(self) -> list[str]:
        """The kinds of tensor-core instruction in the code, such as HGMMA."""
        return sorted(set(re.findall(r"\b(?:[A-Z]+MMA|v_mfma)", self.disassembly)))

    @property
    def widest_load(self) -> int:
        """The bits of the widest load from global memory, from 32."""
        if self._amd:
            words = re.findall(r"(?:global|buffer)_load_dwordx(\d)", self.disassembly)
            return 32 * max(map(int, words), default=1)
        return max(map(int, re.findall(r"\bLDG\S*\.(64|128|256)\b", self.disassembly)), default=32)

    @property
    def overwrites_operand(self) -> bool:
        """Whether a prefetch may land in shared memory that a tensor-core product is still reading.

        On sm_90 Triton lets a loop's last product run on into the next tile, and keeps a spare buffer for
        that only if the tile feeds products alone. A tile that is also read into registers gets none, and is
        refilled at once. Neither the interpreter nor the compiler objects.
        """
        rings: dict[str, _Ring] = {}  # for each name of a ring of buffers, or of a view of one
        for line in self.stages["ttgir"].splitlines():
            if found := re.search(r"(%\w+) = ttg\.local_alloc : \(\) -> !ttg\.memdesc<(\d+)x", line):
                rings[found[1]] = _Ring(spare=int(found[2]))
            elif found := re.search(r"(%\w+) = ttg\.memdesc_(?:index|trans) (%\w+)", line):
                rings[found[1]] = rings.get(found[2], _Ring())
            elif found := re.search(r"warp_group_dot_wait (.*) \{pendings = [1-9]", line):
                for name in found[1].split(", "):
                    rings.get(name, _Ring()).in_use = True
            elif found := re.search(r"async_copy_global_to_local %\w+, (%\w+)", line):
                ring = rings.get(found[1], _Ring())
                ring.spare -= 1
                if ring.in_use and ring.spare < 0:
                    return True
        return False

    @cached_property
    def _resources(self) -> str:
        return self.disassembly if self._amd else self._read_cubin(knobs.nvidia.cuobjdump.path, "-res-usage")

    def _usage(self, pattern: str) -> int:
        return int(re.findall(pattern, self._resources)[0])

    def _read_cubin(self, *command: str) -> str:
        with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
            file.write(self.stages["cubin"])
            file.flush()
            return subprocess.run([*command, file.name], check=True, capture_output=True, text=True).stdout


@dataclass(frozen=True)
class _AbsentGpu:
    """As much of a Triton driver as compiling needs."""

    architecture: str

    def get_current_target(self) -> GPUTarget:
        if self.architecture.startswith("gfx"):
            return GPUTarget("hip", self.architecture, 64)
        return GPUTarget("cuda", int(self.architecture.removeprefix("sm_")), 32)

    def get_current_device(self) -> str:
        """Triton keeps a cache of kernels for each device, so each target is a device of its own."""
        return self.architecture

    def get_current_stream(self, device: str) -> int:
        return 0


@contextmanager
def _driving(architecture: str) -> Iterator[None]:
    before = driver._active  # `driver.active` raises where there is no GPU
    driver.set_active(_AbsentGpu(architecture))
    try:
        yield
    finally:
        driver.set_active(before)


@contextmanager
def compiled_for(target: str | None = None) -> Iterator[list[CompiledKernel]]:
    """Compile each launch instead of running it, and list each distinct kernel.

    `target` is an architecture such as those of TARGETS, or None for the current GPU.
    """
    if knobs.runtime.interpret:
        raise RuntimeError("kernels cannot be compiled in a process that has TRITON_INTERPRET=1")
    kernels: list[CompiledKernel] = []
    seen: set[str] = set()

    def compile_only(call: Launch, proceed: Handler) -> None:
        binary = call.run(compile_only=True, hip=driver.active.get_current_target().backend == "hip")
        if binary.hash not in seen:
            seen.add(binary.hash)
            kernels.append(CompiledKernel(call, binary))

    with nullcontext() if target is None else _driving(target), intercepted(compile_only):
        yield kernels
