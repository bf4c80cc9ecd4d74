"""The CPU kernels at entry offsets and factor offsets past 2^31, on sparse files.

Each test works a small problem twice: as it is, and moved to the far ends of huge arrays that are holes but
for those ends. An offset that wrapped would read zeros, or crash.
"""

import sys
import tempfile
from dataclasses import replace

import numpy as np
import pytest
import torch

from tritonmf.configs.case import Case, DataProfile
from tritonmf.configs.resolve import choose_config
from tritonmf.cpu import ccd, grouping
from tritonmf.cpu.backend import CpuBackend
from tritonmf.layout.rows import CompressedRows
from tritonmf.layout.samples import Grid, Samples
from tritonmf.protocols.als import HalfStep, Unknowns
from tritonmf.protocols.backend import Side
from tritonmf.protocols.ccd import Term, Visit
from tritonmf.protocols.sgd import Epoch, Learner
from tritonmf.scale.cutting import Strip

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs sparse files")

RANK, ROWS, COLUMNS, LENGTH = 64, 6, 9, 5
FAR_ENTRY = 2**31 + 11
FAR_ROW = 2**31 // RANK + 11


def after_hole(hole, tensor):
    """The tensor, after so many rows that take no space."""
    array = tensor.numpy()
    with tempfile.TemporaryFile() as file:
        mapped = np.memmap(file, array.dtype, "w+", shape=(hole + len(array), *array.shape[1:]))
    mapped[hole:] = array
    return torch.from_numpy(mapped)


class Problem:
    """The same numbers, `far` or not."""

    def __init__(self, far):
        self.entry, self.row = (FAR_ENTRY, FAR_ROW) if far else (0, 0)
        self.random = torch.Generator().manual_seed(0)
        columns = torch.cat([torch.arange(LENGTH) + row % 5 for row in range(ROWS)]).int()
        self.own_rows = CompressedRows(
            torch.arange(ROWS + 1) * LENGTH + self.entry,
            after_hole(self.entry, columns + self.row),
            after_hole(self.entry, torch.rand(len(columns), generator=self.random) + 1),
            self.row + COLUMNS,
        )
        self.rows = replace(self.own_rows, offsets=after_hole(self.row, self.own_rows.offsets))
        self.solved, self.fixed = (
            Side(self.table(count, RANK), self.table(count)) for count in (ROWS, COLUMNS)
        )

    def table(self, *shape):
        return after_hole(self.row, torch.rand(shape, generator=self.random) / 4)

    def kernels(self, operation, method="auto"):
        backend, case = (
            CpuBackend(),
            Case(operation, RANK, DataProfile(9, 9, 9, 9, 9), method=method, biases=True),
        )
        choice = choose_config("heuristic", case, backend.hardware)
        return backend.kernels(choice.case, choice.config)

    def ends(self, *sides):
        return [table[self.row :] for side in sides for table in (side.factors, side.biases)]


def assert_same_far_and_near(work):
    near, far = work(Problem(False)), work(Problem(True))
    assert all(tensor.any() for tensor in near)
    torch.testing.assert_close(far, near, rtol=0, atol=0)


@pytest.mark.parametrize("method", ["cg", "exact"])
def test_als(method):
    def work(problem):
        kernels, start = problem.kernels("als", method), problem.solved.factors[problem.row :].clone()
        step = kernels.stage(HalfStep(problem.fixed, torch.zeros(RANK), torch.ones(RANK) / 50, 1.0, 1e-3))
        schedule = kernels.schedule(
            replace(problem.own_rows, offsets=torch.zeros(ROWS + 1, dtype=torch.int64))
        )
        # Only the last rows are scheduled, since the kernels would write zeros to all the others.
        last_rows = replace(schedule, rows=problem.rows, chunks=((problem.row, problem.row + ROWS, LENGTH),))
        kernels.solve_rows(
            last_rows, step, Unknowns(problem.solved, problem.solved, *(problem.table(ROWS) for _ in "ab"))
        )
        grams, right = torch.zeros(ROWS, RANK + 1, RANK + 1), torch.zeros(ROWS, RANK + 1)
        kernels.accumulate_grams(kernels.schedule(problem.own_rows), step, grams, right)
        return [*problem.ends(problem.solved), problem.solved.factors[problem.row :] - start, grams, right]

    assert_same_far_and_near(work)


def test_sgd():
    def work(problem):
        start = problem.fixed.factors[problem.row :].clone()
        users = torch.arange(ROWS).repeat_interleave(LENGTH).int() + problem.row
        items, values = problem.rows.columns[problem.entry :], problem.rows.values[problem.entry :]
        records = after_hole(problem.entry, torch.column_stack([users, items, values.view(torch.int32)]))
        samples = Samples(records, torch.tensor([problem.entry, len(records)]), Grid(1))
        learners = [
            Learner(side.factors, side.biases, problem.table(count, 4))
            for side, count in ((problem.solved, ROWS), (problem.fixed, COLUMNS))
        ]
        problem.kernels("sgd", "wavefront").run_epoch(samples, *learners, Epoch(0, 0, 2.0))
        return [*problem.ends(problem.solved, problem.fixed), problem.fixed.factors[problem.row :] - start]

    assert_same_far_and_near(work)


def test_ccd():
    def work(problem):
        kernels, rows, start = (
            problem.kernels("ccd"),
            problem.rows,
            problem.rows.values[problem.entry :].clone(),
        )
        schedule = ccd.Schedule(rows.offsets, rows.columns, rows.values, ((problem.row, problem.row + ROWS),))
        kernels.subtract_scores(schedule, problem.solved, problem.fixed)
        terms = [Term(problem.table(count, 2), problem.table(count)) for count in (ROWS, COLUMNS)]
        sums = after_hole(problem.row, torch.zeros(ROWS, 2))
        kernels.sum_term(schedule, *terms, Visit.SECOND, sums, torch.tensor(True))
        return [rows.values[problem.entry :] - start, sums[problem.row :]]

    assert_same_far_and_near(work)


def test_layout_operations():
    def work(problem):
        rows, vector = problem.own_rows, after_hole(problem.row, torch.arange(COLUMNS).double())
        strip = Strip.of(rows, problem.row + 2, problem.row + 6).take(1, 5)
        block = rows.slice(2, 4)
        return [
            CpuBackend().sum_columns(rows, vector),
            strip.offsets,
            strip.columns,
            strip.values,
            block.columns - problem.row,
        ]

    assert_same_far_and_near(work)


def test_the_counting_sort_reads_and_writes_past_the_limit():
    rows, columns, values = (
        grouping.read_only(after_hole(FAR_ENTRY, torch.tensor(numbers).int()).numpy())
        for numbers in ([1, 0, 1], [7, 8, 9], [4, 5, 6])
    )
    outputs = [after_hole(FAR_ENTRY, torch.zeros(3).int()).numpy() for _ in range(2)]
    cursors, no_offsets = np.array([FAR_ENTRY, FAR_ENTRY + 1]), grouping.read_only(np.empty(0, np.int64))
    grouping._scatter(rows, columns, no_offsets, values, cursors, *outputs, 0, FAR_ENTRY, FAR_ENTRY + 3)
    assert [output[FAR_ENTRY:].tolist() for output in outputs] == [[8, 7, 9], [5, 4, 6]]
