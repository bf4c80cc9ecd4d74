"""`python -m benchmarks.emulation`: Hogwild with 60,000 samples in flight, and with 16-bit rows.

The interpreter runs one program after another and so shows no races. Here the Triton launcher chooses the
grid as it would on a GPU, and torch stands in for the kernel: all the samples in flight read the tables
together, and then all write. It writes benchmarks/results/emulation.json.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any
from unittest import mock

import torch
from torch import Tensor

import tritonmf as tmf
from benchmarks import harness, sets
from benchmarks.solving import Solving
from tritonmf.data.interactions import Interactions
from tritonmf.kernels.backend import TritonBackend
from tritonmf.kernels.compiling import TARGETS
from tritonmf.kernels.launching import Handler, Launch, intercepted
from tritonmf.kernels.sgd_concurrency import Crowd
from tritonmf.layout.samples import ITEM, USER, VALUE

# With 64 warps on each multiprocessor and 8 samples to a warp, this GPU holds 60,416 samples of 64 factors.
HARDWARE = replace(TARGETS["sm_90"], processors=118)
FULL_GPU = {"processor_warps": 64, "thread_elements": 16, "run_samples": 8}


def emulate(
    train: Interactions, test: Interactions, *, bounded: bool = True, **settings: Any
) -> dict[str, Any]:
    """The test RMSE of an emulated fit (None if it diverged), and its samples in flight in each epoch."""
    backend = TritonBackend("interpreter")  # for its tensors on the CPU
    backend.hardware = HARDWARE
    in_flight = []

    def stand_in(call: Launch, proceed: Handler) -> None:
        in_flight.append(call.grid[0] * call.named["lanes"])
        for places in _moments(call):
            _step_together(call.named, call.named["records"][places])

    bound = Crowd.most_in_flight if bounded else lambda *_: 1 << 30
    with backend.session(), intercepted(stand_in), mock.patch.object(Crowd, "most_in_flight", bound):
        solving = Solving.start(tmf.SGD(config=FULL_GPU, **settings), train, backend).finish()
    try:
        return {"rmse": solving.rmse(test), "in_flight": in_flight}
    except FloatingPointError:
        return {"rmse": None, "in_flight": in_flight}


def _moments(call: Launch) -> list[Tensor]:
    """The samples that are in flight together, with all programs in lockstep."""
    runs, lanes, moments = call.named["runs"], call.named["lanes"], []
    for together in runs.split(call.grid[0]):
        places = together[:, :1] + torch.arange(int(together.diff().max()))
        moments += [some[some < together[:, 1:]] for some in places.split(lanes, dim=1)]
    return moments


def _step_together(launch: dict[str, Any], records: Tensor) -> None:
    sides = [(*launch[name], records[:, field].long()) for name, field in (("users", USER), ("items", ITEM))]
    vectors = [factors[rows].float() for factors, _, _, rows in sides]
    old_biases = [biases[rows] if launch["form"].biases else 0 for _, biases, _, rows in sides]
    rates = [table[rows].T for _, _, table, rows in sides]
    errors = records[:, VALUE].view(torch.float32) - sum(old_biases) - (vectors[0] * vectors[1]).sum(dim=1)
    gains = sum(
        rate * (other.square().sum(dim=1) + errors.abs()) + bias_rate
        for (rate, _, bias_rate, _), other in zip(rates, vectors[::-1], strict=True)
    )
    errors /= (gains / launch["gain_limit"]).clamp(min=1)
    for side, (factors, biases, _, rows) in enumerate(sides):
        rate, keep, bias_rate, bias_keep = rates[side]
        moved = keep[:, None] * (vectors[side] + (rate * errors)[:, None] * vectors[1 - side])
        moved.clamp_(min=0 if launch["form"].nonnegative else -math.inf)
        _add_in_turn(factors, rows, moved - vectors[side])
        if launch["form"].biases:
            _add_in_turn(biases, rows, bias_keep * (old_biases[side] + bias_rate * errors) - old_biases[side])


def _add_in_turn(table: Tensor, rows: Tensor, changes: Tensor) -> None:
    """As atomic adds do, round after each. With an `alpha` of 1 torch would sum 16-bit changes in float32."""
    table.index_add_(0, rows, -changes.to(table.dtype), alpha=-1)


def main() -> None:
    results = {}
    for name in ("ml-latest-small", "jester", "ml-20m 1M"):
        train, test = sets.load(name, implicit=False)
        results[name] = {
            "cpu": {"rmse": tmf.SGD(device="cpu").fit(train).evaluate(test)["rmse"]},
            "unbounded": emulate(train, test, bounded=False),
            "bounded": emulate(train, test),
            "bounded, float16": emulate(train, test, precision="float16"),
        }
        print(name, results[name], flush=True)
    harness.store("emulation", {"sets": results})


if __name__ == "__main__":
    main()
