"""The object in a compiling worker: it compiles a candidate's kernels for a GPU without touching one."""

from __future__ import annotations

from contextlib import AbstractContextManager
from dataclasses import replace

import torch

from tritonmf.autotune.problems import Problem
from tritonmf.autotune.records import Trial
from tritonmf.autotune.samples import staircase
from tritonmf.autotune.worker import describe_error
from tritonmf.configs.base import KernelConfig, config_type
from tritonmf.configs.case import Case, Hardware
from tritonmf.cpu.threads import one_thread_each
from tritonmf.kernels.backend import TritonBackend
from tritonmf.kernels.compiling import CompiledKernel, compiled_for
from tritonmf.models.base import Model
from tritonmf.protocols.backend import Backend

# The interpreter has an H100's memories, so its candidates are compiled for one.
INTERPRETER_TARGET = "sm_90"

# The factors of the matrix whose longest row draws out the kernels for long rows.
MOST_ELEMENTS = 1 << 23


class _HostBackend(Backend):
    """A GPU's launchers, on tensors in the host's memory."""

    package = TritonBackend.package

    def __init__(self, hardware: Hardware) -> None:
        self.device, self.hardware = torch.device("cpu"), hardware

    def session(self) -> AbstractContextManager[None]:
        return one_thread_each()


class Inspector:
    """What it compiles lands in Triton's disk cache, where the trial worker finds it."""

    def __init__(self, model: Model, case: Case, hardware: Hardware) -> None:
        if hardware.architecture == "interpreter":
            hardware = replace(hardware, architecture=INTERPRETER_TARGET)
        self._case, self._backend = case, _HostBackend(hardware)
        longest = max(case.profile.longest_user, case.profile.longest_item, 256)
        with self._backend.session():
            lengths = min(longest, MOST_ELEMENTS // case.padded_factors), 32
            self._problem = Problem.small(model, case, staircase(*lengths), self._backend)

    def inspect(self, trial: Trial) -> Trial:
        hardware = self._backend.hardware
        try:
            config = config_type(hardware, self._case.operation).from_dict(trial.params, self._case, hardware)
        except ValueError as error:
            trial.fail("invalid", str(error))
            return trial
        try:
            kernels = self._compile(config)
        except Exception as error:
            trial.fail("compile", describe_error(error))
            return trial
        trial.registers = max(kernel.registers for kernel in kernels)
        spiller = max(kernels, key=lambda kernel: kernel.spills)
        if spiller.spills:
            trial.detail = f"{spiller.name} spills {spiller.spills} bytes a thread"
        largest = max(kernels, key=lambda kernel: kernel.shared_memory)
        trial.spills, trial.shared_memory = spiller.spills, largest.shared_memory
        if largest.shared_memory > hardware.shared_memory_bytes:
            needs = f"{largest.shared_memory:,} bytes, and the limit is {hardware.shared_memory_bytes:,}"
            trial.fail("shared memory", f"{largest.name} needs {needs}")
        return trial

    def _compile(self, config: KernelConfig) -> list[CompiledKernel]:
        with self._backend.session(), compiled_for(self._backend.hardware.architecture) as kernels:
            solver = self._problem.solver(config)
            start = solver.state()
            for name in solver.phases(0):
                solver.restore(start)  # No kernel ran, so the last phase may have left anything.
                solver.phases(0)[name]()
        return kernels
