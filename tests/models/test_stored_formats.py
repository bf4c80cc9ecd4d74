"""Files of each released format open whole. The fixtures are never regenerated."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import tritonmf as tmf

FIXTURES = Path(__file__).parents[1] / "fixtures"
USERS = ["ana", "ana", "ana", "bo", "bo", "007", "007", "ana"]
ITEMS = [5, 7, 9_000_000_000, 5, 7, 7, 11, 5]
DATA = tmf.Interactions(USERS, ITEMS, [4, 3, 1, 5, 2, 2, 5, 2], times=[9, 1, 2, 3, 4, 5, 6, 7])
SETTINGS = {"factors": 2, "iterations": 4, "regularization": 0.1, "solver": "exact", "device": "cpu"}
PREDICTED = [3.94552, 2.91548, 1.15925, 4.8594, 2.12305, 2.10049, 4.89133, 3.94552]


def test_a_model_of_format_1():
    model = tmf.load(FIXTURES / "model-1.tmf")
    assert type(model) is tmf.ALS
    assert model.get_params().items() >= SETTINGS.items()
    assert (model.user_ids.tolist(), model.item_ids.tolist()) == (
        ["007", "ana", "bo"],
        [5, 7, 11, 9_000_000_000],
    )
    np.testing.assert_allclose(model.predict(USERS, ITEMS, clip=False), PREDICTED, atol=1e-4)
    assert model.recommend("ana").items.tolist() == [11]
    assert [record.iteration for record in model.history] == [1, 2, 3, 4]
    assert "after merging 1 repeats" in str(model.plan)
    # The stored times show that this event is older than ana's rating of 4, so it changes nothing.
    model.update(tmf.Interactions(["ana"], [5], [1], times=[8]))
    np.testing.assert_allclose(model.predict(USERS, ITEMS, clip=False), PREDICTED, atol=1e-4)


def test_a_checkpoint_of_format_1(tmp_path):
    seen, path = [], shutil.copy(FIXTURES / "checkpoint-1.tmf", tmp_path)
    model = tmf.ALS(**SETTINGS).fit(DATA, validation=DATA, patience=9, checkpoint=path, callback=seen.append)
    assert [record.iteration for record in seen] == [3, 4]
    assert model.history[-1].rmse == pytest.approx(np.sqrt(np.mean((PREDICTED - DATA.values) ** 2)), abs=1e-4)
