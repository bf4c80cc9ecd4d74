"""The fold-in kernel against NumPy's solves, and CSR matrices read in place against `Interactions`."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse

import tritonmf as tmf
from tritonmf.objective import Confidence, Objective, Penalty
from tritonmf.serving import history, matching

OBJECTIVES = {
    "biases": Objective(Penalty(0.5, 0.1), Penalty(2, 0.05), mean=3.0),
    "plain": Objective(Penalty(0, 0.2)),
    "log": Objective(Penalty(1.5, 0.01), confidence=Confidence("log", 9.0)),
    "linear": Objective(Penalty(1.5), confidence=Confidence("linear", 4.0)),
    "scaled": Objective(Penalty(0.1), confidence=Confidence("scaled", 1.0)),
}


def rows_of_every_length(objective, with_values):
    """Rows of 0 to 139 events on 150 items, with repeats, and with dislikes or a confidence of exactly 1."""
    random = np.random.default_rng(0)
    rows = np.arange(140).repeat(np.arange(140))
    values = random.integers(1, 4, len(rows)).astype(np.float32)
    if objective != "scaled":
        values -= 2
    return history.grouped(rows, random.integers(0, 150, len(rows)), 140, values if with_values else None)


@pytest.fixture
def solver_of(build):
    def solver_of(objective, factors):
        data = tmf.Interactions(np.zeros(150, int), np.arange(150), np.ones(150))
        model = build(data, objective.implicit, factors=factors, objective=objective)
        return model._current.scorer.user_solver

    return solver_of


@pytest.mark.parametrize("factors", [1, 7, 8, 15, 33, 64])
@pytest.mark.parametrize("objective", OBJECTIVES)
def test_the_kernel_solves_as_numpy_does(solver_of, objective, factors):
    solver = solver_of(OBJECTIVES[objective], factors)
    events = rows_of_every_length(objective, factors != 15 or not solver.objective.implicit)
    found, expected = solver.solve_compiled(events), solver.solve_directly(events.merged("sum"))
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=2e-7, atol=1e-11)
    alone = solver.solve_compiled(history.select(events, np.array([5])))
    np.testing.assert_array_equal(alone[0], found[0][5:6])


@pytest.mark.parametrize(
    ("objective", "values", "words"),
    [
        ("scaled", [2, 0.5], "at least 1"),
        ("linear", [2, 1e18], "past the limit"),
        ("log", [3e38, 3e38, 1], "more than float32 holds"),
    ],
)
def test_values_that_the_kernel_declines_get_their_error(solver_of, objective, values, words):
    solver = solver_of(OBJECTIVES[objective], 7)
    solver.used = True
    items = np.array([0, 0, 1][-len(values) :])
    with pytest.raises(ValueError, match=words):
        solver.solve(history.grouped(0 * items, items, 1, np.array(values, np.float32)))


def test_a_nearly_singular_row_is_left_to_numpy(solver_of):
    solver = solver_of(replace(OBJECTIVES["linear"], penalty=Penalty()), 8)
    events = history.grouped(np.zeros(3, int), np.arange(3), 1, np.full(3, 1e16, np.float32))
    solver.used = True
    assert solver.solve_compiled(events) is None
    np.testing.assert_allclose(solver.vectors[:3] @ solver.solve(events)[0][0], 1, atol=1e-5)


@pytest.fixture
def numbered(build, implicit):
    return build(tmf.Interactions([0, 0, 1, 1, 1], np.arange(5), np.ones(5)), implicit)


def csr(values, columns, offsets, width=5):
    matrix = scipy.sparse.csr_array((len(offsets) - 1, width))
    matrix.data, matrix.indices, matrix.indptr = map(np.array, (values, columns, offsets))
    return matrix


@pytest.mark.parametrize(
    ("matrix", "viewed"),
    [
        (csr([1.5, 2, 0, 4], [3, 4, 0, 0], [0, 2, 4]), True),
        (csr(np.uint8([200, 200]), np.int32([1, 1]), np.int32([0, 0, 2]), 3), True),
        (csr([True, True], [0, 4], [0, 2, 2], 9), True),
        (csr([1, 2, 3, 4], [4, 3, 4, 0], [0, 3, 4]), False),
    ],
)
def test_a_csr_matrix_answers_as_its_entries_do(numbered, matrix, viewed):
    assert (matching._viewed(matrix, numbered._fitted.items) is not None) == viewed
    assert list(numbered.recommend_for(matrix)) == list(numbered.recommend_for(matrix.tocoo()))
    assert numbered.loss(matrix) == numbered.loss(matrix.tocoo())


@pytest.mark.parametrize(
    ("matrix", "error", "words"),
    [
        (csr([1, np.nan], [0, 1], [0, 1, 2]), ValueError, "row 1, column 1"),
        (csr([1, -1e39], [0, 1], [0, 1, 2]), ValueError, "too large"),
        (csr([1, 1j], [0, 1], [0, 1, 2]), TypeError, "real numbers"),
        (csr([1, 1], [0, 5], [0, 1, 2], 6), KeyError, "item 5"),
        (csr([1, 1], [-1, 0], [0, 1, 2]), ValueError, "ind(ex|ices)"),
        (csr([1, 1], [0, 7], [0, 1, 2]), ValueError, "ind(ex|ices)"),
    ],
)
def test_a_bad_csr_matrix_is_refused(numbered, matrix, error, words):
    for call in (numbered.recommend_for, numbered.loss):
        with pytest.raises(error, match=words):
            call(matrix)
