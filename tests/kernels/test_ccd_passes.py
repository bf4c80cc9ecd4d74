"""Each backend's CCD++ kernels against the reference."""

import math

import numpy as np
import pytest
import torch

from tritonmf.configs.case import Case, DataProfile
from tritonmf.configs.resolve import choose_config
from tritonmf.devices import resolve_device, training_backend
from tritonmf.layout.rows import CompressedRows
from tritonmf.protocols.backend import Side
from tritonmf.protocols.ccd import ENTERING, GAIN_ROWS, Term, Visit
from tritonmf.reference import ccd as reference

COLUMNS = 300

# On each side of every bin's border, with more short and medium rows than one program takes.
LENGTHS = [0, 1, 8, 9, 16, 17, 32, 33, 40, 41, 130, 140, 141, 290, *[3] * 14, 20, 0]
BINS = {"short_entries": 16, "medium_entries": 40, "slab_entries": 140}


class Bench:
    """A backend's kernels and the reference's, each with the same residuals."""

    def __init__(self, device, factors=4, biases=True, lengths=LENGTHS, bins=BINS):
        self.backend, self.random = training_backend(resolve_device(device)), np.random.default_rng(0)
        case = Case("ccd", factors, DataProfile(1, 1, 1, 1, 1), biases=biases)
        choice = choose_config(
            {"chunk_entries": 200} if device == "cpu" else bins, case, self.backend.hardware
        )
        self.kernels = self.backend.kernels(choice.case, choice.config), reference.Kernels(case)
        columns = torch.from_numpy(self.random.integers(COLUMNS, size=sum(lengths), dtype=np.int32))
        rows = CompressedRows(torch.tensor([0, *lengths]).cumsum(0), columns, None, COLUMNS)
        self.schedules = [kernels.schedule(rows.to(self.backend.device)) for kernels in self.kernels]
        self.start, self.rows = self.normal(rows.entry_count), len(lengths)
        for schedule in self.schedules:
            schedule.residuals.copy_(self.start)

    def normal(self, *shape):
        return torch.tensor(self.random.normal(size=shape), dtype=torch.float32, device=self.backend.device)

    def flag(self, value):
        return torch.tensor(value, device=self.backend.device)

    def sums(self, visit, active=True):
        solved, fixed = (Term(self.normal(count, 2), self.normal(count)) for count in (self.rows, COLUMNS))
        if visit is Visit.FIRST:
            fixed.current.copy_(fixed.handover[:, ENTERING])
        outputs = [self.normal(self.rows, 2).fill_(math.nan) for _ in self.kernels]
        for kernels, schedule, sums in zip(self.kernels, self.schedules, outputs, strict=True):
            kernels.sum_term(schedule, solved, fixed, visit, sums, self.flag(active))
        return outputs

    def residuals(self):
        return [schedule.residuals for schedule in self.schedules]


def assert_close(found, expected, tolerance=2e-5):
    np.testing.assert_allclose(found.cpu(), expected.cpu(), rtol=tolerance, atol=tolerance, equal_nan=False)


@pytest.mark.parametrize("visit", Visit)
def test_a_pass_hands_over_and_sums_rows_of_every_bin(device, launches, visit):
    bench = Bench(device)
    assert_close(*bench.sums(visit))
    assert_close(*bench.residuals())
    assert torch.equal(bench.residuals()[0], bench.start) == (visit is Visit.AGAIN)
    if device != "cpu":
        assert [call.name for call in launches] == ["sum_term", "add_slabs"]
        assert bench.schedules[0].bins.ends == (5, 8, 13, 33)


def test_a_row_of_many_slabs_adds_them_all(device):
    bins = {"short_entries": 0, "medium_entries": 0, "slab_entries": 128, "warps": 2, "thread_entries": 1}
    assert_close(*Bench(device, lengths=[4500, 2], bins=bins).sums(Visit.AGAIN), tolerance=1e-4)


@pytest.mark.parametrize("packed", [False, True])
def test_few_programs_take_all_the_rows_in_turn(triton_device, launches, packed):
    bench = Bench(
        triton_device,
        lengths=[130, 290] * 70 + LENGTHS,
        bins=BINS | {"processor_programs": 1, "packed": packed},
    )
    assert_close(*bench.sums(Visit.SECOND))
    assert_close(*bench.residuals())
    assert launches[0].grid == (bench.backend.hardware.processors,)


def test_an_inactive_pass_touches_nothing(device):
    bench = Bench(device)
    assert all(sums.isnan().all() for sums in bench.sums(Visit.SECOND, active=False))
    assert torch.equal(bench.residuals()[0], bench.start)


@pytest.mark.parametrize(("factors", "biases"), [(1, True), (33, False), (130, True)])
def test_scores_are_subtracted(device, factors, biases):
    bench = Bench(device, factors, biases, lengths=[0, 1, 17, 70], bins=BINS | {"slab_entries": 40})
    sides = []
    for count in (bench.rows, COLUMNS):
        table = bench.backend.zeros(count, bench.kernels[0].stride)
        table[:, :factors] = bench.normal(count, factors)
        sides.append(Side(table, bench.normal(count) if biases else None))
    for kernels, schedule in zip(bench.kernels, bench.schedules, strict=True):
        kernels.subtract_scores(schedule, *sides)
    assert_close(*bench.residuals())


@pytest.mark.parametrize("active", [True, False])
@pytest.mark.parametrize("least", [-math.inf, 0.0])
def test_a_term_is_solved_and_its_gain_reported(device, least, active):
    bench, count = Bench(device), GAIN_ROWS + 5
    sums, penalties, start = bench.normal(count, 2), bench.normal(count).abs() + 0.1, bench.normal(count)
    sums[:, 1].abs_()
    sums[0, 0] = 1e-20
    found, expected = ((start.clone(), bench.normal(2).fill_(-1)) for _ in range(2))
    for kernels, outputs in zip(bench.kernels, (found, expected), strict=True):
        kernels.solve_term(sums, penalties, least, *outputs, bench.flag(active))
    assert_close(torch.cat(found), torch.cat(expected))
    assert (found[0][0] == 0) == active
