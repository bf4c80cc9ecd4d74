"""The layout of SGD's samples, and the orders in which epochs take them."""

import numpy as np
import pytest
import scipy.sparse
import torch

from tritonmf.cpu import sgd_samples
from tritonmf.layout import samples as layout
from tritonmf.layout.rows import CompressedRows
from tritonmf.layout.samples import ITEM, USER, VALUE, Grid

GRIDS = [Grid(1), Grid(3, 2, 4, laps=3), Grid(64)]


@pytest.fixture(params=[layout.arrange, sgd_samples.arrange], ids=["torch", "numba"])
def arrange(request):
    return request.param


def compressed(dense):
    matrix = scipy.sparse.csr_array(dense.astype(np.float32))
    parts = matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32), matrix.data
    return CompressedRows(*map(torch.from_numpy, parts), matrix.shape[1])


@pytest.fixture(scope="module")
def dense():
    """Skewed, and with empty rows and columns at both ends."""
    random = np.random.default_rng(0)
    chances = np.outer(random.random(90), np.linspace(1, 0.05, 50))
    return np.pad(random.normal(size=chances.shape) * (random.random(chances.shape) < chances), 2)


def taken(spans):
    return np.concatenate([np.arange(*span) for span in spans.reshape(-1, 2).tolist()])


@pytest.mark.parametrize("grid", GRIDS, ids=str)
def test_each_entry_is_one_twelve_byte_sample(arrange, dense, grid):
    records = arrange(compressed(dense), grid, 0).records.numpy()
    assert records.nbytes == 12 * np.count_nonzero(dense)
    rebuilt = np.zeros(dense.shape, np.float32)
    rebuilt[records[:, USER], records[:, ITEM]] = records.view(np.float32)[:, VALUE]
    np.testing.assert_array_equal(rebuilt, dense.astype(np.float32))


def test_a_tile_is_shuffled_by_the_seed(arrange, dense):
    first, again, other = (arrange(compressed(dense), Grid(1), seed).records for seed in (0, 0, 1))
    assert torch.equal(first, again) and not torch.equal(first, other)
    assert abs(np.corrcoef(first[:, USER], np.arange(len(first)))[0, 1]) < 0.1


def test_blocks_are_balanced_by_entries(arrange, dense):
    sizes = arrange(compressed(dense), Grid(3), 0).offsets.diff()
    assert sizes.max() < 1.4 * sizes.min()


@pytest.mark.parametrize("grid", GRIDS, ids=str)
def test_a_wavefront_takes_each_sample_once_and_its_workers_share_no_row(arrange, dense, grid):
    samples = arrange(compressed(dense), grid, 0)
    waves, records = layout.wavefront(samples, 0, 0), samples.records.numpy()
    np.testing.assert_array_equal(np.sort(taken(waves)), np.arange(len(records)))
    for wave in waves:
        blocks = [records[taken(block)] for block in wave]
        for field in (USER, ITEM):
            rows = np.concatenate([np.unique(block[:, field]) for block in blocks])
            assert len(rows) == len(set(rows))


def test_hogwild_takes_each_sample_once_and_a_tile_at_a_time(dense):
    samples = layout.arrange(compressed(dense), Grid(1, 3, 2), 0)
    runs = layout.hogwild(samples, 7, 0, 0)
    np.testing.assert_array_equal(np.sort(taken(runs)), np.arange(len(samples.records)))
    tiles = torch.searchsorted(samples.offsets, runs[:, 0].contiguous(), right=True)
    assert len(tiles.unique_consecutive()) == 6


def test_the_order_follows_from_the_seed_and_the_epoch(dense):
    samples = layout.arrange(compressed(dense), Grid(5, 2, 2), 0)
    for order in (layout.wavefront, lambda samples, *key: layout.hogwild(samples, 7, *key)):
        first, again, *others = (order(samples, *key) for key in ((1, 2), (1, 2), (1, 3), (2, 2)))
        assert torch.equal(first, again) and not any(torch.equal(first, other) for other in others)


def test_a_block_may_have_no_entries(arrange):
    samples = arrange(compressed(np.zeros((3, 4))), Grid(2), 0)
    assert len(taken(layout.wavefront(samples, 0, 0))) == len(layout.hogwild(samples, 8, 0, 0)) == 0


def test_tiles_of_very_sparse_data_are_not_smaller_than_is_useful():
    rows = CompressedRows(torch.arange(50_001), torch.zeros(50_000, dtype=torch.int32), None, 10**6)
    assert 4 <= np.prod(Grid.fitting(rows, 2, 64).shape) <= 50_000 // layout.FEWEST_PER_TILE
