"""Fixtures for the whole suite.

Without a GPU the Triton kernels run in the interpreter, which must be chosen before Triton is imported.
"""

import os
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import tritonmf
from tritonmf import devices

HAS_TRITON = find_spec("triton") is not None
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"
INTERPRETING = os.environ.get("TRITON_INTERPRET") == "1"

CPU = pytest.param("cpu")
INTERPRETER = pytest.param(
    "interpreter",
    marks=pytest.mark.skipif(not (HAS_TRITON and INTERPRETING), reason="needs TRITON_INTERPRET=1"),
)
GPU = pytest.param("cuda", marks=pytest.mark.skipif(not HAS_TRITON or INTERPRETING, reason="needs a GPU"))


@pytest.fixture(params=[CPU, INTERPRETER, GPU])
def device(request):
    return request.param


@pytest.fixture(params=[INTERPRETER, GPU])
def triton_device(request):
    return request.param


@pytest.fixture(scope="session", autouse=True)
def auto_is_the_cpu():
    """A test that names no device needs the CPU's configurations and repeatable SGD, also beside a GPU."""
    obstacle = devices._obstacle
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(devices, "_obstacle", lambda name: "a test" if name == "auto" else obstacle(name))
        yield


@pytest.fixture(autouse=True)
def cache_dir(tmp_path_factory, monkeypatch):
    """An empty tuning cache, so that no test sees the user's or another test's."""
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("TRITONMF_CACHE_DIR", str(folder))
    return folder


@pytest.fixture(scope="session")
def real_data():
    """The folder of public data sets, whose terms keep them out of the repository."""
    folder = Path(os.environ.get("TRITONMF_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("set TRITONMF_DATA to the folder of real data sets")
    return folder


@pytest.fixture
def example_folder(tmp_path, monkeypatch):
    """The working folder of the docs' examples, with their plays.csv and ratings.csv."""
    users = np.array(["ana", "bo", *(f"user{number}" for number in range(2, 200))])
    items = np.array(["tea", "jazz", *(f"item{number}" for number in range(2, 150))])
    for name, value in (("plays", "plays"), ("ratings", "rating")):
        data = tritonmf.datasets.synthetic((200, 150, 5000), device="cpu", implicit=name == "plays")
        frame = pd.DataFrame(
            {"user": users[data.users], "item": items[data.items], value: data.values.astype(int)}
        )
        if name == "ratings":
            frame["timestamp"] = 1_700_000_000 + 3600 * np.random.default_rng(0).permutation(len(data))
        frame.to_csv(tmp_path / f"{name}.csv", index=False)
    monkeypatch.chdir(tmp_path)
    return tmp_path
