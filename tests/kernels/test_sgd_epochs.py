"""One epoch of each backend's SGD kernels against the reference."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from tritonmf.configs.case import Case, DataProfile
from tritonmf.configs.resolve import choose_config
from tritonmf.devices import resolve_device, training_backend
from tritonmf.protocols.sgd import BIAS_RATE, Epoch, Learner
from tritonmf.reference import sgd as reference

VARIANTS = [
    (1, {"biases": True}),
    (33, {"biases": True, "nonnegative": True}),
    (64, {}),
    (200, {"biases": True}),
]


def run_both(device, case, config, users, items, gain_limit=math.inf):
    """Tables after the backend's epoch and after the reference's, and before either."""
    backend, random = training_backend(resolve_device(device)), np.random.default_rng(0)
    shape = int(users.max()) + 2, int(items.max()) + 2
    with backend.session():
        choice = choose_config(config, case, backend.hardware)
        kernels = backend.kernels(choice.case, choice.config)
        columns = (
            users.astype(np.int32),
            items.astype(np.int32),
            random.normal(size=len(users)).astype(np.float32),
        )
        rows = backend.compress(*(torch.from_numpy(column).to(backend.device) for column in columns), shape)
        samples = kernels.arrange(rows, 0)
        start = [_learner(random, count, case, backend.zeros(count, kernels.stride)) for count in shape]
        found, expected = ([_copy(learner) for learner in start] for _ in range(2))
        epoch = Epoch(3, 1, gain_limit)
        kernels.run_epoch(samples, *found, epoch)
        reference.Kernels(case).run_epoch(getattr(samples, "samples", samples), *expected, epoch)
    return [_numbers(learners) for learners in (found, expected, start)]


def _learner(random, count, case, factors):
    vectors = random.uniform(0 if case.nonnegative else -1, 1, (count, case.factors)) / math.sqrt(
        case.factors
    )
    factors[:, : case.factors] = torch.from_numpy(vectors)
    rates = factors.new_tensor(random.uniform([0.05, 0.8, 0.05, 0.8], [0.3, 1, 0.3, 1], (count, 4)))
    rates[:, BIAS_RATE] *= case.biases
    return Learner(factors, factors.new_tensor(random.normal(size=count)) if case.biases else None, rates)


def _copy(learner):
    biases = None if learner.biases is None else learner.biases.clone()
    return replace(learner, factors=learner.factors.clone(), biases=biases)


def _numbers(learners):
    tables = [
        table for learner in learners for table in (learner.factors, learner.biases) if table is not None
    ]
    return torch.cat([table.flatten() for table in tables]).cpu().numpy()


def case_of(factors, method, **settings):
    return Case("sgd", factors, DataProfile(50, 50, 50, 1, 1), method=method, **settings)


def apart(count=45):
    """No two samples share a row."""
    return np.arange(count), np.random.default_rng(1).permutation(count)


def crowded():
    return np.nonzero(np.random.default_rng(1).random((9, 7)) < 0.5)


def assert_same_step(found, expected, start, tolerance=2e-6):
    assert np.abs(expected - start).max() > 0.05
    np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize(("factors", "settings"), VARIANTS, ids=str)
def test_a_wavefront_is_the_sequential_epoch(device, launches, factors, settings):
    assert_same_step(*run_both(device, case_of(factors, "wavefront", **settings), {"workers": 3}, *crowded()))
    assert [call.name for call in launches] == ["wavefront_wave"] * (0 if device == "cpu" else 3)


@pytest.mark.parametrize(("factors", "settings"), VARIANTS, ids=str)
def test_hogwild_is_exact_without_conflicts(device, launches, factors, settings):
    config = {} if device == "cpu" else {"run_samples": 20}
    assert_same_step(*run_both(device, case_of(factors, "hogwild", **settings), config, *apart()))
    assert [call.name for call in launches] == ["hogwild_epoch"] * (device != "cpu")


def test_laps_and_tiles_keep_the_cpu_wavefront_sequential():
    entries = np.nonzero(np.random.default_rng(1).random((200, 150)) < 0.7)
    config = {"workers": 2, "laps": 3, "band_rows": 64}
    assert_same_step(*run_both("cpu", case_of(64, "wavefront"), config, *entries, gain_limit=2), 1e-4)


def test_plain_stores_are_exact_without_conflicts(triton_device, launches):
    config = {"atomic": False, "warps": 2, "run_samples": 7}
    assert_same_step(*run_both(triton_device, case_of(20, "hogwild", biases=True), config, *apart()))
    assert not launches[0].named["form"].atomic


@pytest.mark.parametrize("method", ["hogwild", "wavefront"])
def test_sixteen_bit_rows_differ_by_their_rounding(triton_device, launches, method):
    case = case_of(24, method, biases=True, precision="float16")
    assert_same_step(*run_both(triton_device, case, {"workers": 8}, *apart()), tolerance=1e-3)
    assert launches[0].named["users"][0].dtype == torch.float16


def test_a_step_that_would_overshoot_is_cut(device):
    case = case_of(64, "hogwild", biases=True)
    found, expected, start = run_both(device, case, {}, *apart(), gain_limit=0.5)
    assert_same_step(found, expected, start)
    assert np.abs(found - run_both(device, case, {}, *apart())[0]).max() > 0.05


def test_a_crowded_row_narrows_hogwild_to_a_few_samples(triton_device, launches):
    """All samples share an item, so even two at once would overshoot."""
    case = case_of(8, "hogwild", biases=True)
    run_both(triton_device, case, {"run_samples": 4}, np.arange(12), np.zeros(12, int))
    run_both(triton_device, case, {"run_samples": 4}, *apart())
    narrow, wide = (call.grid[0] * call.named["lanes"] for call in launches)
    assert narrow == 1 and wide >= 16
