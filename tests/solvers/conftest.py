"""Small rating sets for the solvers' tests."""

import numpy as np
import pytest

import tritonmf as tmf


@pytest.fixture(scope="session")
def planted():
    """A function that makes (train, test) from rank-3 ratings with noise of deviation 0.3."""

    def make(users=150, items=100, density=0.4, offset=3.0, scale=1.0):
        random = np.random.default_rng(0)
        ratings = random.normal(size=(users, 3)) @ random.normal(size=(3, items)) + offset
        ratings = scale * (ratings + random.normal(scale=0.3, size=ratings.shape))
        known = random.random(ratings.shape) < density
        return [tmf.Interactions(*mask.nonzero(), ratings[mask]) for mask in (known, ~known)]

    return make


@pytest.fixture(scope="session", params=["ml-latest-small", "jester"])
def real_ratings(request, real_data):
    """(train, test, ALS's test RMSE at its defaults)."""
    train, test = (tmf.read(real_data / request.param / f"{part}.csv.gz") for part in ("train", "test"))
    return train, test, tmf.ALS(device="cpu").fit(train).evaluate(test)["rmse"]
