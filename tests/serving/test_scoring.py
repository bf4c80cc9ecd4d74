"""Every scoring backend against the reference."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from llvmlite.binding import get_host_cpu_features

from tritonmf.devices import resolve_device, scoring_backend
from tritonmf.protocols.scoring import NO_ITEM, NO_ITEMS, Exclusions, pack, unpack
from tritonmf.reference.scoring import ReferenceScoring
from tritonmf.serving.history import offsets_of

REFERENCE = ReferenceScoring()


@pytest.fixture
def scoring(device):
    return scoring_backend(resolve_device(device))


def problem(queries, items, factors, whole=False, seed=0):
    """Norms that span three decades, so that blocks are skipped. Whole numbers make ties."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(queries, factors))
    y = random.normal(size=(items, factors)) * 10 ** random.uniform(-2, 1, (items, 1))
    biases = random.normal(size=items) * 2
    x, y, biases = ((np.round(array) if whole else array).astype(np.float32) for array in (x, y, biases))
    members = (
        np.flatnonzero(random.random(items) < 0.9).astype(np.int32) if items > 1 else np.zeros(1, np.int32)
    )
    # The lists hold each query's best items, repeats, and all but two items.
    lengths = np.resize([0, 1, 2, 3, 17, max(items - 2, 0)], queries).clip(0, items)
    best = np.argsort(-(x @ y.T + biases))
    lists = [
        np.sort(np.r_[row[:length], row[: length // 3]]) for row, length in zip(best, lengths, strict=True)
    ]
    offsets = offsets_of([len(each) for each in lists])
    everywhere = np.sort(best[0, 1:4]).astype(np.int32)
    return x, (y, biases, members), Exclusions(offsets, np.concatenate(lists).astype(np.int32), everywhere)


def searches(scoring, items):
    """The ways in which a backend can find the top k."""
    catalog = scoring.catalog(*items)
    return [catalog.top_k_directly, catalog.panels.top_k] if hasattr(catalog, "panels") else [catalog.top_k]


def test_keys_order_as_scores_and_then_lower_items():
    scores = np.array([3e38, 1, 1, 1e-45, -0.0, 0, -1e-45, -1, -3e38], np.float32)
    items = np.array([2**31 - 2, 0, 1, 9, 3, 4, 0, 7, 0], np.int32)
    keys = pack(scores, items)
    assert (keys[1:] < keys[:-1]).all() and keys[-1] > NO_ITEM
    np.testing.assert_array_equal(unpack(keys), (scores, items))


@pytest.mark.parametrize("factors", [1, 33, 100])
def test_pairs(scoring, factors):
    x, (y, _, _), _ = problem(20, 30, factors)
    rows, columns = np.random.default_rng(0).integers(0, [20, 30], (300, 2)).T
    expected = REFERENCE.pairs(REFERENCE.place(x), REFERENCE.place(y), rows, columns)
    found = scoring.pairs(scoring.place(x), scoring.place(y), rows, columns)
    assert found.dtype == np.float32
    np.testing.assert_array_equal(found, expected)


def test_many_pairs_on_the_cpu_kernel():
    x, (y, _, _), _ = problem(20, 30, 70)
    x.flags.writeable = False
    rows, columns = np.random.default_rng(0).integers(0, [20, 30], (70_000, 2)).T
    expected = (x.astype(float) @ y.T).astype(np.float32)[rows, columns]
    np.testing.assert_array_equal(scoring_backend("cpu").pairs(x, y, rows, columns), expected)


@pytest.mark.parametrize(
    ("queries", "items", "factors", "k"),
    [(1, 1, 1, 1), (7, 63, 1, 5), (33, 150, 31, 10), (2, 700, 16, 17), (6, 100, 70, 70), (3, 9, 3, 20)],
)
def test_top_k_with_exact_scores_and_ties(scoring, queries, items, factors, k):
    x, catalog, excluded = problem(queries, items, factors, whole=True)
    expected = REFERENCE.catalog(*catalog).top_k(x, k, excluded)
    for search in searches(scoring, catalog):
        np.testing.assert_array_equal(search(x, k, excluded), expected)


def test_top_k_with_rounded_scores_is_the_same_alone_and_in_a_batch(scoring):
    x, catalog, _ = problem(11, 200, 40)
    excluded = Exclusions(np.zeros(12, np.int64), NO_ITEMS)
    keys = REFERENCE.catalog(*catalog).top_k(x, 4, excluded)
    for search in searches(scoring, catalog):
        np.testing.assert_array_equal(search(x, 4, excluded), keys)
        np.testing.assert_array_equal(
            search(x[9:10], 4, Exclusions(np.zeros(2, np.int64), NO_ITEMS)), keys[9:10]
        )


@pytest.mark.parametrize("scale", [1e-20, 1e-3, 1, 1e15])
@pytest.mark.parametrize("factors", [5, 64, 1024])
def test_the_cpu_is_exact_among_items_that_differ_by_rounding(factors, scale):
    x, (y, biases, members), excluded = problem(200 if factors < 100 else 7, 600, factors)
    y[::2] = y[np.linalg.norm(y, axis=1).argmax()] * (
        1 + 2e-7 * np.random.default_rng(1).normal(size=y[::2].shape)
    )
    biases[::2] = 1
    x, catalog = x * np.float32(scale), (y * np.float32(scale), biases * np.float32(scale**2), members)
    expected = REFERENCE.catalog(*catalog).top_k(x, 10, excluded)
    for search in searches(scoring_backend("cpu"), catalog):
        np.testing.assert_array_equal(search(x, 10, excluded), expected)


def test_the_cpu_excludes_items_far_down_its_order():
    """Equal lengths leave the order by norm unrelated to the scores, on more items than have a bit each."""
    x, (y, biases, members), excluded = problem(13, 9000, 6)
    y /= np.linalg.norm(y, axis=1, keepdims=True)
    found = scoring_backend("cpu").catalog(y, biases, members).panels.top_k(x, 30, excluded)
    np.testing.assert_array_equal(found, REFERENCE.catalog(y, biases, members).top_k(x, 30, excluded))


def test_the_cpu_screen_does_not_overflow_on_its_largest_bytes():
    random = np.random.default_rng(0)
    x, y = (random.choice(np.float32([-1, 1]), (rows, 66)) for rows in (7, 300))
    x[0], x[1], y[-1], y[-2] = 1, -1, 1, -1
    catalog = y, np.zeros(300, np.float32), np.arange(300, dtype=np.int32)
    excluded = Exclusions(np.zeros(8, np.int64), NO_ITEMS)
    found = scoring_backend("cpu").catalog(*catalog).panels.top_k(x, 3, excluded)
    np.testing.assert_array_equal(found, REFERENCE.catalog(*catalog).top_k(x, 3, excluded))


@pytest.mark.parametrize("features", ["", "avx2 fma", "avx2 fma avxvnni"])
def test_the_kernels_of_other_processors(features):
    """Each set of instructions has a screen of its own."""
    if not all(get_host_cpu_features().get(name) for name in features.split()):
        pytest.skip(f"this processor lacks {features}")
    processor = {
        "NUMBA_CPU_NAME": "generic",
        "NUMBA_CPU_FEATURES": ",".join(f"+{name}" for name in features.split()),
    }
    chosen = "(the_cpu or solves_as_numpy) and not other_processors"
    files = [__file__, *([Path(__file__).with_name("test_fold_in_kernel.py")] if not features else [])]
    options = "-q", "-p", "no:cacheprovider", f"--confcutdir={Path(__file__).parent}"
    command = [sys.executable, "-m", "pytest", *options, "-k", chosen, *files]
    done = subprocess.run(command, env=os.environ | processor, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-2000:]


def test_the_triton_screen_leaves_room_for_tensor_cores(triton_device, monkeypatch):
    """The interpreter multiplies in full float32, so this cuts its operands to tf32 as a GPU does."""
    from triton.runtime.interpreter import InterpreterBuilder, TensorHandle

    dot = InterpreterBuilder.create_dot

    def rough_dot(builder, left, right, *rest):
        cut = (
            TensorHandle((side.data.view(np.int32) & -(2**13)).view(np.float32), side.dtype)
            for side in (left, right)
        )
        return dot(builder, *cut, *rest)

    monkeypatch.setattr(InterpreterBuilder, "create_dot", rough_dot)
    x, (y, biases, members), excluded = problem(6, 140, 3)
    y[::2] = y[np.linalg.norm(y, axis=1).argmax()] * (
        1 + 1e-4 * np.random.default_rng(1).normal(size=(70, 3))
    )
    catalog = y, 0 * biases, members
    found = scoring_backend(resolve_device(triton_device)).catalog(*catalog).top_k(x, 3, excluded)
    np.testing.assert_array_equal(found, REFERENCE.catalog(*catalog).top_k(x, 3, excluded))
