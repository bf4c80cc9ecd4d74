import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.linalg import svds

from tritonmf.cpu import threads
from tritonmf.data import generator, shapes
from tritonmf.datasets import SHAPES, synthetic


def matrix(data, values, chosen=slice(None)):
    return sp.csr_array((values[chosen], (data.user_codes[chosen], data.item_codes[chosen])), data.shape)


@pytest.mark.parametrize("sizes", [(1, 1, 1), (5, 5, 25), (100, 50, 4000), (1000, 500, 100), (300, 40, 3000)])
def test_sizes_are_exact_and_no_pair_repeats(sizes):
    data = synthetic(sizes)
    assert (*data.shape, len(data)) == sizes
    assert matrix(data, data.values).nnz == len(data)
    assert set(data.values.tolist()) <= {1, 2, 3, 4, 5}


@pytest.mark.parametrize("name", SHAPES)
def test_every_named_shape_scales_down(name):
    data = synthetic(name, 20_000 / shapes.SHAPES[name].entries, implicit=True)
    assert matrix(data, data.values).nnz == len(data) == 20_000
    assert data.values.min() == 1 and data.values.max() > 10


def test_netflix_has_its_published_tails():
    data = synthetic("netflix", 0.02)
    lengths, popularity = np.bincount(data.user_codes), np.sort(np.bincount(data.item_codes))[::-1]
    assert np.median(lengths) / lengths.mean() == pytest.approx(96 / 206, rel=0.1)
    assert np.median(popularity) / popularity.mean() == pytest.approx(561 / 5577, rel=0.15)
    assert popularity[0] / len(lengths) == pytest.approx(232_944 / 480_189, rel=0.1)
    assert popularity[: len(popularity) * 1024 // 17_770].sum() / len(data) == pytest.approx(0.63, abs=0.04)


def test_only_the_seed_decides(monkeypatch, rows):
    monkeypatch.setitem(generator.BLOCKS, "cpu", 500)
    first = rows(synthetic((200, 100, 3000), seed=1))
    monkeypatch.setattr(threads, "thread_count", lambda: 1)
    assert rows(synthetic((200, 100, 3000), seed=1)) == first != rows(synthetic((200, 100, 3000), seed=2))


def test_which_pairs_occur_has_structure_beyond_popularity():
    data = synthetic((1500, 1500, 60_000))
    held = np.random.default_rng(0).random(len(data)) < 0.2
    train, test = (matrix(data, np.ones(len(data)), chosen) for chosen in (~held, held))
    left, singular, right = svds(train, 12, random_state=0)

    def hits(scores):
        best = np.argpartition(1e9 * train.toarray() - scores, 10)[:, :10]
        return np.take_along_axis(test.toarray(), best, 1).sum()

    assert hits(left * singular @ right) > 1.5 * hits(train.sum(0))


def test_ratings_have_low_rank():
    ratings = synthetic((200, 200, 40_000))
    dense = matrix(ratings, ratings.values).toarray()
    singular = np.linalg.svd(
        dense - dense.mean(0) - dense.mean(1, keepdims=True) + dense.mean(), compute_uv=False
    )
    assert singular[generator.RANK - 1] > 1.5 * singular[generator.RANK]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("imdb",), "one of ml-20m"),
        (((2, 2, 5),), "cannot hold"),
        (("msd", 0), "scale"),
        (("msd", 1, -1), "seed"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        synthetic(*arguments)
