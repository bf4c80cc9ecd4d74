"""The CPU's ALS kernels against the float64 reference."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from tritonmf.configs.case import Case, DataProfile
from tritonmf.configs.cpu_als import Config
from tritonmf.cpu import claims
from tritonmf.cpu.backend import CpuBackend
from tritonmf.cpu.exact import PIECE
from tritonmf.cpu.simd import padded
from tritonmf.layout.rows import CompressedRows
from tritonmf.protocols.als import HalfStep, Unknowns
from tritonmf.protocols.backend import Side
from tritonmf.reference import als as reference

COLUMNS = 700
VARIANTS = {
    "ratings": {},
    "biases": {"biases": True},
    "binary": {"implicit": True},
    "weighted": {"implicit": True, "weighted": True},
}


class Problem:
    """Rows of awkward lengths: around the groups of four, the rank, and a piece of an exact solve."""

    def __init__(self, rank, method, variant, lengths=None):
        self.random = np.random.default_rng(rank)
        edge = min(rank, 200)
        lengths = lengths or [0, 1, 3, 4, 5, edge - 1, edge, edge + 1, edge + 2, PIECE, PIECE + 1, 0, 600]
        self.case = Case("als", rank, DataProfile(1, 1, 1, 1, 1), "float32", method, **VARIANTS[variant])
        columns = np.concatenate([np.sort(self.random.permutation(COLUMNS)[:n]) for n in lengths])
        values = self.random.normal(size=len(columns))
        if self.case.implicit:
            values = np.sign(values + 1) * (1 + 5 * np.abs(values))
        offsets = torch.tensor([0, *np.cumsum(lengths)])
        values = None if variant == "binary" else torch.tensor(values).float()
        self.rows = CompressedRows(offsets, torch.tensor(columns).int(), values, COLUMNS)
        base, spread = torch.ones(padded(rank)), torch.zeros(padded(rank))
        base[:rank] = torch.linspace(0, 3, rank) * self.case.implicit
        spread[:rank] = 1 / rank
        self.step = HalfStep(self.side(COLUMNS), base, spread, 4.0, 1e-5)
        self.start = self.side(len(lengths))
        self.penalties = torch.linspace(0.5, 2, len(lengths))
        self.kernels = CpuBackend().kernels(self.case, Config(chunk_entries=300))

    def side(self, count):
        rank = self.case.factors
        factors = torch.zeros(count, padded(rank))
        factors[:, :rank] = torch.tensor(self.random.normal(size=(count, rank)) / rank**0.5)
        return Side(
            factors, torch.tensor(self.random.normal(size=count)).float() if self.case.biases else None
        )

    def solve(self, kernels):
        biases = torch.full_like(self.penalties, np.nan) if self.case.biases else None
        out = Side(torch.full_like(self.start.factors, np.nan), biases)
        unknowns = Unknowns(self.start, out, self.penalties, self.penalties * 3 if self.case.biases else None)
        kernels.solve_rows(kernels.schedule(self.rows), kernels.stage(self.step), unknowns)
        return out

    def check(self, tolerance):
        found, expected = self.solve(self.kernels), self.solve(reference.Kernels(self.case))
        torch.testing.assert_close(found.factors, expected.factors, atol=tolerance, rtol=0)
        torch.testing.assert_close(found.biases, expected.biases, atol=tolerance, rtol=0)
        assert not found.factors[:, self.case.factors :].any()


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("method", ["cg", "exact", "subspace"])
@pytest.mark.parametrize("rank", [1, 31, 33, 70, 100, 130])
def test_solve_rows_matches_the_reference(rank, method, variant):
    Problem(rank, method, variant).check(1e-4 if method == "cg" else 2e-6)


@pytest.mark.parametrize("method", ["cg", "exact", "subspace"])
def test_1024_factors(method):
    Problem(1024, method, "weighted", lengths=[0, 5, 70, 600]).check(1e-4)


@pytest.mark.parametrize("variant", VARIANTS)
def test_relaxation_carries_rows_past_their_solution(variant):
    problem = Problem(31, "cg", variant)
    start, solution = problem.start.factors, problem.solve(reference.Kernels(problem.case)).factors
    problem.step = replace(problem.step, relaxation=1.6)
    expected = (start + 1.6 * (solution - start)) * (problem.rows.lengths() > 0)[:, None]
    torch.testing.assert_close(problem.solve(problem.kernels).factors, expected, atol=2e-4, rtol=0)
    problem.check(2e-4)


@pytest.mark.parametrize("variant", VARIANTS)
def test_cg_leaves_a_solved_row_alone(variant):
    problem = Problem(31, "cg", variant)
    problem.start = problem.solve(reference.Kernels(problem.case))
    problem.check(1e-5)


def test_cg_takes_every_chunk_when_calls_are_short(monkeypatch):
    monkeypatch.setattr(claims, "CALL_WORK", 1)
    Problem(31, "cg", "biases").check(1e-4)


def test_cg_on_all_zeros_divides_nothing_by_zero():
    problem = Problem(31, "cg", "ratings")
    problem.rows = replace(problem.rows, values=torch.zeros(problem.rows.entry_count))
    problem.start.factors.zero_()
    assert not problem.solve(problem.kernels).factors.any()


@pytest.mark.parametrize("variant", VARIANTS)
def test_accumulate_grams_adds_to_what_is_there(variant):
    problem = Problem(33, "cg", variant)
    count, width = problem.rows.row_count, 33 + problem.case.biases
    results = []
    for kernels in (problem.kernels, reference.Kernels(problem.case)):
        sums = torch.ones(count, width, width), torch.ones(count, width)
        kernels.accumulate_grams(kernels.schedule(problem.rows), kernels.stage(problem.step), *sums)
        results.append(sums)
    torch.testing.assert_close(*results)
