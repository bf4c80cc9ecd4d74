"""With settings mapped as docs/migrating.md says, we minimise what `implicit` does and list what it lists."""

import numpy as np
import pytest

import tritonmf as tmf
from benchmarks.sets import as_matrix

als = pytest.importorskip("implicit.cpu.als")

MAPPED = {"regularization": 20, "alpha": 4, "confidence": "scaled"}


@pytest.fixture(scope="module")
def matrix():
    return as_matrix(tmf.datasets.synthetic((2000, 1000, 60_000), device="cpu"))


@pytest.fixture(scope="module")
def theirs(matrix):
    with pytest.importorskip("threadpoolctl").threadpool_limits(1):
        model = als.AlternatingLeastSquares(32, regularization=20, alpha=4, num_threads=1, random_state=0)
        model.fit(matrix, show_progress=False)
    return model


def test_the_objectives_match(matrix, theirs):
    confidences = 4 * matrix
    # Its loss is our sum, divided by the total confidence of all cells.
    total = confidences.sum() + np.prod(matrix.shape) - matrix.nnz
    expected = total * als._als.calculate_loss(confidences, theirs.user_factors, theirs.item_factors, 20, 1)
    imported = tmf.ImplicitALS.from_factors(theirs.user_factors, theirs.item_factors, data=matrix, **MAPPED)
    assert imported.loss(matrix) == pytest.approx(expected, rel=1e-4)
    assert tmf.ImplicitALS(factors=32, **MAPPED).fit(matrix).loss(matrix) == pytest.approx(
        expected, rel=0.005
    )


def test_our_lists_from_its_factors_are_its_own(matrix, theirs):
    items, scores = theirs.recommend(np.arange(200), matrix[:200])
    ours = tmf.ImplicitALS.from_factors(theirs.user_factors, theirs.item_factors, data=matrix).recommend(
        range(200)
    )
    np.testing.assert_array_equal(ours.items, items.ravel())
    np.testing.assert_allclose(ours.scores, scores.ravel(), atol=1e-5)
