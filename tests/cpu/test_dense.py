"""The CPU's Gram and transform against float64."""

import numpy as np
import pytest

from tritonmf.cpu import claims, dense

# Around a tile, the rows that are copied at a time, a chunk, and a batch of chunks.
SHAPES = [(0, 16), (1, 16), (33, 48), (129, 64), (20_001, 16), (2_500, 144)]


@pytest.fixture(autouse=True)
def short_calls(monkeypatch):
    monkeypatch.setattr(claims, "CALL_WORK", 1 << 23)
    monkeypatch.setattr(dense, "WAITING_FLOATS", 1 << 15)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("shape", SHAPES)
def test_gram(shape, weighted):
    random = np.random.default_rng(0)
    table, weights = random.standard_normal(shape, np.float32), random.random(shape[0] * weighted, np.float32)
    expected = table.T.astype(np.float64) @ (table * weights[:, None] if weighted else table)
    np.testing.assert_allclose(dense.gram(table, weights), expected, atol=1e-6 * (1 + expected.max()))


@pytest.mark.parametrize("form", [np.asarray, np.tril, np.triu, np.zeros_like])
@pytest.mark.parametrize("shape", SHAPES)
def test_transform_changes_its_rows_and_no_others(shape, form):
    random = np.random.default_rng(0)
    table = random.standard_normal((shape[0] + 2, shape[1]), np.float32)
    matrix = form(random.standard_normal((shape[1], shape[1]), np.float32))
    expected = table.astype(np.float64)
    expected[1:-1] @= matrix
    dense.transform(table[1:-1], matrix)
    np.testing.assert_allclose(table, expected, atol=1e-4)


@pytest.mark.parametrize("table", [np.ones((4, 17), np.float32), np.ones((4, 32), np.float32)[:, :16]])
def test_a_table_that_the_kernels_cannot_address_is_refused(table):
    with pytest.raises(ValueError, match="contiguous"):
        dense.gram(table, np.empty(0, np.float32))
