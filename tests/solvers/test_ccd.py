"""CCD++'s objective, residuals and inner rounds."""

from unittest import mock

import numpy as np
import pytest
import torch

import tritonmf as tmf
from benchmarks.solving import Solving
from tritonmf.cpu.backend import CpuBackend
from tritonmf.devices import resolve_device, training_backend
from tritonmf.reference.backend import ReferenceBackend


def dense_scores(solver):
    state = {name: table.astype(np.float64) for name, table in solver.state().items()}
    biases = state["user_biases"][:, None] + state["item_biases"]
    return state["user_factors"] @ state["item_factors"].T + biases


@pytest.mark.parametrize(
    "settings", [{}, {"nonnegative": True}, {"biases": False}, {"inner_iterations": 1}], ids=str
)
def test_the_objective_never_rises(planted, settings):
    train, _ = planted(users=60, items=40)
    model = tmf.CCD(factors=5, iterations=1, regularization=0.05, device="cpu", **settings)
    losses = np.array([model.fit(train, warm_start=True).loss(train) for _ in range(25)])
    assert (losses[1:] <= losses[:-1] * (1 + 1e-6)).all()
    assert losses[-1] < 0.95 * losses[0]


def test_both_residuals_are_true_after_many_terms(planted):
    model = tmf.CCD(factors=300, iterations=2, regularization=0.01, config={"reorder": "none"})
    solver = Solving.start(model, planted()[0], CpuBackend()).finish().solver
    users, items, scores = solver._users, solver._items, dense_scores(solver)
    for half, other, table in ((users, items, scores), (items, users, scores.T)):
        rows, columns = half.rows.row_of_entries(), half.rows.columns
        (block,) = half.blocks
        # The last term is still in hand.
        held = block.schedule.residuals - half.term.current[rows] * other.term.current[columns]
        np.testing.assert_allclose(held, half.rows.values.numpy() - table[rows, columns], atol=1e-5)


@pytest.mark.parametrize("nonnegative", [False, True])
def test_a_fit_is_the_references(device, planted, nonnegative):
    train, _ = planted(users=24, items=14, density=0.6)
    model = tmf.CCD(factors=2, iterations=2, regularization=0.05, nonnegative=nonnegative)
    backend = training_backend(resolve_device(device))
    with backend.session():
        found, expected = (
            dense_scores(Solving.start(model, train, each).finish().solver)
            for each in (backend, ReferenceBackend(backend.hardware))
        )
    np.testing.assert_allclose(found, expected, atol=2e-5)


def test_inner_rounds_end_when_they_stop_paying(planted):
    model = tmf.CCD(factors=12, iterations=1, inner_iterations=20, regularization=0.05)
    solver = Solving.start(model, planted()[0], CpuBackend()).solver
    solve, calls = solver.kernels.solve_term, []
    with mock.patch.object(
        solver.kernels, "solve_term", lambda *given: calls.append(bool(given[-1])) or solve(*given)
    ):
        solver.iterate(0)
    rounds = (sum(calls) - 2) / 2  # the biases take one call each
    assert 12 < rounds < 36


def test_sweeps_launch_alike_and_never_ask_the_device_within_a_term(triton_device, planted):
    from tritonmf.kernels.launching import intercepted

    def questions_and_launches(factors):
        backend = training_backend(resolve_device(triton_device))
        solver = Solving.start(tmf.CCD(factors=factors, regularization=0.1), planted()[0], backend).solver
        launches = []
        with (
            intercepted(lambda call, _: launches.append((call.name, call.grid))),
            torch.profiler.profile() as run,
        ):
            solver.iterate(0)
            solver.iterate(1)
        assert launches[: len(launches) // 2] == launches[len(launches) // 2 :]
        return sum(event.name == "aten::_local_scalar_dense" for event in run.events()), len(launches)

    (few_questions, few_launches), (questions, launches) = map(questions_and_launches, (1, 5))
    assert questions == few_questions and launches > 2 * few_launches
