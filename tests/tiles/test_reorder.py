"""Reorderings keep the matrix and the model, and raise the counted reuse."""

import numpy as np
import pytest
import scipy.sparse
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import tritonmf as tmf
from tritonmf.cpu.backend import CpuBackend
from tritonmf.data.interactions import as_interactions
from tritonmf.layout.grouping import group
from tritonmf.layout.reorder import STRATEGIES, reorder
from tritonmf.layout.survey import Survey


@pytest.fixture(scope="module")
def backend():
    backend = CpuBackend()
    with backend.session():
        yield backend


def grouped(data, backend):
    data = as_interactions(data)
    return group(data, data.values, "sum", backend).matrix


def dense(rows):
    parts = rows.values.numpy(), rows.columns.numpy(), rows.offsets.numpy()
    matrix = scipy.sparse.csr_array(parts, shape=(rows.row_count, rows.column_count))
    assert matrix.has_canonical_format
    return matrix.toarray()


def loads(matrix, strategy, backend, height):
    return np.array([count.loads for count in Survey.of(matrix, strategy, backend, [(height, 64)]).reuse])


@settings(derandomize=True, deadline=None, database=None, max_examples=25)
@given(st.integers(1, 50), st.integers(1, 50), st.sampled_from([0.02, 0.3, 1]))
def test_a_reordering_only_renumbers(backend, users, items, density):
    random = np.random.default_rng(0)
    values = random.integers(1, 99, (users, items)) * (random.random((users, items)) < density)
    values[0, 0] = 1
    matrix = grouped(scipy.sparse.coo_array(values), backend)
    for strategy in STRATEGIES:
        moved, ordering = reorder(matrix, strategy, backend)
        orders = [
            np.arange(count) if order is None else order.numpy()
            for count, order in ((users, ordering.users), (items, ordering.items))
        ]
        assert [sorted(order) for order in orders] == [list(range(users)), list(range(items))]
        assert np.array_equal(dense(moved.by_user), values[np.ix_(*orders)])
        assert np.array_equal(dense(moved.by_item), values[np.ix_(*orders)].T)


def test_similar_finds_shuffled_clusters_that_counts_cannot(backend):
    random = np.random.default_rng(0)
    blocks = np.kron(np.eye(8), np.ones((16, 16)))[random.permutation(128)][:, random.permutation(128)]
    matrix = grouped(scipy.sparse.coo_array(blocks), backend)
    assert loads(matrix, "similar", backend, 16).tolist() == [128, 128]
    assert loads(matrix, "both", backend, 16).min() > 6 * 128


def test_similar_repeats_and_leaves_the_global_seed_alone(backend):
    matrix = grouped(scipy.sparse.random_array((70, 50), density=0.1, random_state=0), backend)
    state = torch.get_rng_state()
    first, second = (STRATEGIES["similar"](matrix) for _ in range(2))
    assert torch.equal(first.users, second.users)
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("name", ["ml-latest-small", "lastfm-2k"])
def test_similar_saves_more_loads_than_counts_on_real_data(real_data, backend, name):
    matrix = grouped(real_data / name / "train.csv.gz", backend)
    assert (loads(matrix, "similar", backend, 16) < 0.95 * loads(matrix, "both", backend, 16)).all()


@pytest.mark.parametrize(("name", "kind"), [("ml-latest-small", "ALS"), ("lastfm-2k", "ImplicitALS")])
def test_cg_reaches_one_objective_under_each_reordering(real_data, name, kind):
    data = tmf.read(real_data / name / "train.csv.gz")
    losses = [
        getattr(tmf, kind)(device="cpu", config={"reorder": strategy}).fit(data).loss(data)
        for strategy in ("none", "both", "similar")
    ]
    assert losses == pytest.approx([losses[0]] * 3, rel=0.005)
