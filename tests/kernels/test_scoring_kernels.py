"""The scoring kernels' variants, with every load and store checked. tests/serving holds their contract."""

import numpy as np
import pytest

from tritonmf.devices import resolve_device, scoring_backend
from tritonmf.protocols.scoring import Exclusions
from tritonmf.reference.scoring import ReferenceScoring


@pytest.mark.parametrize(("items", "k", "splits", "slots"), [(530, 3, 2, [16]), (70, 66, 1, [64, 16])])
def test_top_k_stays_in_bounds(triton_device, launches, items, k, splits, slots):
    random = np.random.default_rng(0)
    x, y, biases = (random.normal(size=shape).astype(np.float32) for shape in ((3, 33), (items, 33), items))
    catalog = y, biases, np.arange(items, dtype=np.int32)
    excluded = Exclusions(np.array([0, 1, 50, 50]), np.arange(50, dtype=np.int32))
    found = scoring_backend(resolve_device(triton_device)).catalog(*catalog).top_k(x, k, excluded)
    np.testing.assert_array_equal(found, ReferenceScoring().catalog(*catalog).top_k(x, k, excluded))
    assert [(call.grid, call.named["SLOTS"]) for call in launches] == [((1, splits), each) for each in slots]


def test_pairs_stay_in_bounds(triton_device):
    scoring, rows = scoring_backend(resolve_device(triton_device)), np.arange(65)
    table = scoring.place(np.ones((65, 33), np.float32) * rows[:, None].astype(np.float32))
    np.testing.assert_array_equal(scoring.pairs(table, table, rows, rows[::-1]), 33 * rows * rows[::-1])
