import numpy as np
import pytest

import tritonmf as tmf


@pytest.fixture(params=["ALS", "ImplicitALS", "SGD", "CCD"])
def kind(request):
    """Each model class."""
    return getattr(tmf, request.param)


@pytest.fixture(scope="session")
def ratings():
    """(train, test): ratings from 1 to 5 with planted structure, which also serve as plays."""
    return tmf.datasets.synthetic((300, 200, 9_000), device="cpu").split(0.2)


@pytest.fixture(scope="session")
def scores():
    """A function that gives a model's score for every pair. Factors themselves have a free basis."""

    def of(model):
        products = model.user_factors.astype(np.float64) @ model.item_factors.T
        return products + model.user_biases[:, None] + model.item_biases + model.global_mean

    return of
