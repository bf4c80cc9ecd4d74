"""Finding out whether ratings are nearly free of noise, in which case the usual penalty is far too large.

A small model is fitted to the matrix's densest corner under ever smaller penalties, for as long as it
predicts held-out entries better. Real ratings stop at the first rung. The training error alone cannot
tell: spare factors drive it towards zero on any data.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import torch

from tritonmf.configs.case import Case, DataProfile
from tritonmf.configs.resolve import choose_config
from tritonmf.cpu.backend import CpuBackend
from tritonmf.layout.reorder import Ordering
from tritonmf.layout.rows import CompressedRows, Matrix
from tritonmf.objective import Objective
from tritonmf.scale.placement import Placement
from tritonmf.solvers.als import AlsSolver
from tritonmf.solvers.base import Task

CORE_ENTRIES = 20_000
FACTORS = 32
HELD_OUT = 0.1
LADDER = (1.0, 0.25, 0.06, 0.015, 0.004, 0.001)
ITERATIONS_PER_RUNG = 2

# A smaller penalty must cut the held-out error to this share. Chance, on real ratings, never does.
CLEAR_GAIN = 0.8


def penalty_share(core: CompressedRows, objective: Objective, factors: int) -> float:
    """The share of the objective's penalties that suits `core`, a host matrix of the user's values."""
    assert core.values is not None
    backend = CpuBackend()
    with backend.session():
        entries = core.row_of_entries(), core.columns, objective.targets(core.values, torch)
        draws = np.random.default_rng(0).permutation(core.entry_count)
        held = torch.from_numpy(draws < int(HELD_OUT * core.entry_count))
        if not held.any():
            return 1.0
        users, items, values = (column[~held] for column in entries)
        by_user = backend.compress(users, items, values, (core.row_count, core.column_count))
        solver = _solver(
            Matrix(by_user, backend.transpose(by_user)), objective, min(factors, FACTORS), backend
        )
        users, items, values = (column[held] for column in entries)
        errors: list[float] = []
        for share in LADDER:
            for iteration in range(ITERATIONS_PER_RUNG):
                solver.conclude(iteration, share)
            errors.append(_error(solver, users, items, values))
            if len(errors) > 1 and errors[-1] > errors[-2]:
                break
    best = int(np.argmin(errors))
    return LADDER[best] if errors[best] < CLEAR_GAIN * errors[0] else 1.0


def _solver(matrix: Matrix, objective: Objective, factors: int, backend: CpuBackend) -> AlsSolver:
    profile = DataProfile(*matrix.shape, matrix.entry_count, *reversed(matrix.shape))
    case = Case("als", factors, profile, biases=objective.biases)
    choice = choose_config("heuristic", case, backend.hardware)
    config = replace(choice.config, reorder="none")
    return AlsSolver(Task(matrix, 1.0, Ordering(), objective, choice.case, config, backend, Placement(), 0))


def _error(solver: AlsSolver, users: torch.Tensor, items: torch.Tensor, values: torch.Tensor) -> float:
    scores = (solver.users.factors[users] * solver.items.factors[items]).sum(1)
    if solver.users.biases is not None and solver.items.biases is not None:
        scores += solver.users.biases[users] + solver.items.biases[items]
    return float((scores - values).norm())
