"""What only a real GPU does: graphs, and arrays that cross in pieces."""

import numpy as np
import pytest
import torch

import tritonmf as tmf
from tests.conftest import GPU
from tritonmf.layout import crossing

pytestmark = pytest.mark.parametrize("device", [GPU])


def test_a_replayed_sweep_is_the_launched_one_bit_for_bit(device, monkeypatch):
    from tritonmf.kernels.launching import recorded

    data, replays, replay = tmf.datasets.synthetic((300, 200, 6000)), [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: replays.append(replay(graph)))
    replayed = tmf.CCD(factors=8, iterations=3, device=device).fit(data)
    with recorded():
        launched = tmf.CCD(factors=8, iterations=3, device=device).fit(data)
    assert len(replays) == 3 * 7
    np.testing.assert_array_equal(replayed.user_factors, launched.user_factors)


@pytest.mark.parametrize("columns", [0, slice(None), slice(1, 4)])
def test_arrays_cross_whole_on_any_stream(device, columns, monkeypatch):
    monkeypatch.setattr(crossing, "PIECE_BYTES", 1000)
    array = np.arange(50_005, dtype=np.int32).reshape(-1, 5)
    array.flags.writeable = False
    with torch.cuda.stream(torch.cuda.Stream()):
        there = crossing.as_tensor(array[:, columns], torch.device(device))
        torch.cuda._sleep(10**7)
        np.testing.assert_array_equal(crossing.as_array(there + 1), array[:, columns] + 1)
        np.testing.assert_array_equal(crossing.as_array(there[::2]), array[::2, columns])
