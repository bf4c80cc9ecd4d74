"""The change of basis, in full and by Gram-Schmidt alone."""

import numpy as np
import pytest

from tritonmf.solvers.basis import balanced_basis


@pytest.mark.parametrize("rank_of_solved", [0, 2, 6])
def test_the_basis_keeps_predictions_and_makes_the_gram_diagonal(rank_of_solved):
    random = np.random.default_rng(0)
    solved = random.normal(size=(30, rank_of_solved)) @ random.normal(size=(rank_of_solved, 6))
    fixed, weights = 5 * random.normal(size=(20, 6)), random.random((20, 1))
    basis = balanced_basis(solved.T @ solved, fixed.T @ (weights * fixed), fixed.T @ fixed, 0)
    x, y = solved @ basis.solved, fixed @ basis.fixed
    np.testing.assert_allclose(x @ y.T, solved @ fixed.T, atol=1e-9)
    np.testing.assert_allclose(y.T @ y, np.diag(basis.diagonal), atol=1e-9)
    if rank_of_solved == 6:
        np.testing.assert_allclose(x.T @ x, y.T @ (weights * y), atol=0.05)


def changed(x, y, slack):
    """The basis, and the penalty after it."""
    basis = balanced_basis(x.T @ x, y.T @ y, None, slack)
    new_x, new_y = x @ basis.solved, y @ basis.fixed
    np.testing.assert_allclose(new_x @ new_y.T, x @ y.T, atol=1e-9)
    np.testing.assert_allclose(new_y.T @ new_y, np.diag(basis.diagonal), atol=1e-4 * basis.diagonal.max())
    return basis, np.square(new_x).sum() + np.square(new_y).sum()


@pytest.mark.parametrize("rank", [5, 70])
@pytest.mark.parametrize(("drift", "triangular"), [(1e-4, True), (0.1, False)])
def test_only_sides_near_balance_change_by_triangles(rank, drift, triangular):
    random = np.random.default_rng(0)
    x, y = random.normal(size=(2, 300, rank)) * np.linspace(1, 3, rank)
    basis = changed(x, y, 0)[0]
    assert (np.diff(basis.diagonal) <= 0).all()
    x, y = x @ basis.solved, y @ basis.fixed @ (2 * np.eye(rank) + drift * random.normal(size=(rank, rank)))
    basis, penalty = changed(x, y, 1e-4)
    assert (not np.triu(basis.solved, 1).any() and not np.tril(basis.fixed, -1).any()) == triangular
    least = 2 * np.linalg.svd(x @ y.T, compute_uv=False).sum()
    assert penalty == pytest.approx(least, rel=1e-4)
