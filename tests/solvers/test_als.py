"""What the ALS solver carries from one iteration to the next."""

import numpy as np
import pytest

import tritonmf as tmf
from tritonmf.solvers import als

HIGH_RANK = {"factors": 200, "iterations": 6, "regularization": 0.1, "device": "cpu"}


@pytest.fixture(scope="module")
def ratings():
    return tmf.datasets.synthetic((300, 200, 9_000), device="cpu")


def test_a_kept_basis_reaches_the_objective_of_one_changed_in_every_iteration(ratings, monkeypatch):
    kept = tmf.ALS(**HIGH_RANK).fit(ratings).loss(ratings)
    monkeypatch.setattr(als, "FACTORS_PER_BALANCE", HIGH_RANK["factors"])
    changed = tmf.ALS(**HIGH_RANK).fit(ratings).loss(ratings)
    assert kept != changed
    assert kept < 1.001 * changed


def test_a_checkpoint_resumes_with_the_kept_basis(ratings, tmp_path):
    def interrupt(record):
        if record.iteration == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        tmf.ALS(**HIGH_RANK).fit(ratings, checkpoint=tmp_path / "fit", callback=interrupt)
    resumed = tmf.ALS(**HIGH_RANK).fit(ratings, checkpoint=tmp_path / "fit")
    np.testing.assert_array_equal(resumed.user_factors, tmf.ALS(**HIGH_RANK).fit(ratings).user_factors)
