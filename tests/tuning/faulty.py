"""A family of kernels that the tuner has never heard of, whose configurations misbehave on purpose.

It joins as any family does: by a configuration class with a space, its kernels, and their reference.
The worker imports this module when it unpickles the model.
"""

import ctypes
import os
import sys
import time
from dataclasses import dataclass
from types import SimpleNamespace
from typing import ClassVar

import torch

import tritonmf as tmf
from tritonmf.configs import cpu_als
from tritonmf.cpu import als as cpu_kernels
from tritonmf.reference import als as reference_kernels

# Far more than a half-step of the tests' data takes, so that "honest" loses to every other behaviour.
DELAY_SECONDS = 0.02
LONGER_THAN_THE_SMALL_CHECK = 700

process = SimpleNamespace(poisoned=False)


@dataclass(frozen=True)
class Config(cpu_als.Config):
    behaviour: str = "honest"

    @classmethod
    def space(cls, case, hardware):
        return {"behaviour": os.environ["FAULTY_BEHAVIOURS"].split()}


class Kernels(cpu_kernels.Kernels):
    def solve_rows(self, schedule, staged, unknowns):
        behaviour, out = self.config.behaviour, unknowns.out.factors
        before = out.clone()
        if behaviour == "honest":
            time.sleep(DELAY_SECONDS)
        elif behaviour == "raises":
            raise RuntimeError("no such <b>instruction</b>")
        elif behaviour == "poisons":
            process.poisoned = True
        elif behaviour == "hangs":
            time.sleep(3600)
        elif behaviour == "crashes":
            ctypes.string_at(0)
        if process.poisoned:
            raise RuntimeError("an illegal memory access was encountered")
        super().solve_rows(schedule, staged, unknowns)
        if behaviour == "skips_a_row":
            out[1] = before[1]
        elif behaviour == "one_percent_off":
            out[1:-1] *= 1.01
        elif behaviour == "wrong_on_long_rows":
            out[schedule.rows.lengths() > LONGER_THAN_THE_SMALL_CHECK] *= 0.9
        elif behaviour == "sloppy_unless_checked" and staged.tolerance > 1e-3:
            out *= torch.linspace(0.5, 1, out.shape[1])


@dataclass(kw_only=True, eq=False, repr=False)
class Faulty(tmf.ALS):
    operation: ClassVar[str] = "faulty"


sys.modules["tritonmf.configs.cpu_faulty"] = sys.modules["tritonmf.cpu.faulty"] = sys.modules[__name__]
sys.modules["tritonmf.reference.faulty"] = reference_kernels
