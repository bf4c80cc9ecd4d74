"""Whole fits do not depend on the reordering or on the tiles."""

import numpy as np
import pytest
import scipy.sparse
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import tritonmf as tmf
from tritonmf.layout.reorder import STRATEGIES

pytest.importorskip("triton")

from tritonmf.kernels.launching import recorded

TILINGS = st.fixed_dictionaries(
    {
        "tile_kernel": st.just("shared"),
        "shared_height": st.integers(1, 4),
        "tile_width": st.sampled_from([2, 5, 4096]),
        "tile_reuse": st.sampled_from([0, 0.2, 1.5]),
        "l2_columns": st.sampled_from([0, 1]),
        "l2_entries": st.just(0),
        "library_solve": st.booleans(),
    }
)


def ratings(users, items, seed=0):
    random = np.random.default_rng(seed)
    values = random.integers(1, 6, (users, items)) * (random.random((users, items)) < 0.6)
    values[0, 0] = 3
    return scipy.sparse.coo_array(values)


def predictions(kind, data, **settings):
    model = kind(factors=2, iterations=1, regularization=0.3, **settings).fit(data)
    return model.user_factors @ model.item_factors.T + model.user_biases[:, None] + model.item_biases


@pytest.mark.parametrize("strategy", STRATEGIES)
@settings(
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=4,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(st.sampled_from([tmf.ALS, tmf.ImplicitALS]), st.integers(4, 8), st.integers(4, 8), TILINGS)
def test_exact_solves_predict_the_same(triton_device, strategy, kind, users, items, tiling):
    data = ratings(users, items)
    expected = predictions(kind, data, solver="exact", device="cpu")
    for device, config in (("cpu", {}), (triton_device, tiling)):
        found = predictions(kind, data, solver="exact", device=device, config=config | {"reorder": strategy})
        np.testing.assert_allclose(found, expected, atol=1e-4)


def test_bals_runs_with_and_without_its_reordering(triton_device):
    data = ratings(9, 8)
    expected = predictions(tmf.ALS, data, solver="exact", device="cpu")
    published = tmf.ALS(factors=2, iterations=1, device=triton_device, config="bals").fit(data).plan.config
    assert published["reorder"] == "both"
    for config in ("bals", published | {"reorder": "none"}):
        with recorded() as launches:
            found = predictions(tmf.ALS, data, solver="exact", device=triton_device, config=config)
        np.testing.assert_allclose(found, expected, atol=1e-4)
        assert "write_shared" in {call.name for call in launches}
