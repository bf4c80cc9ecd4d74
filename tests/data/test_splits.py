import datetime

import numpy as np
import pytest

from tritonmf.data.interactions import Interactions


@pytest.fixture(scope="module")
def data():
    random = np.random.default_rng(0)
    users, items = random.integers(200, size=(2, 10_000))
    return Interactions(users, items, np.arange(10_000), random.integers(500, size=10_000))


def pairs(data):
    return set(zip(data.users.tolist(), data.items.tolist(), strict=True))


@pytest.mark.parametrize("by", ["entry", "user", "time"])
def test_every_entry_lands_on_one_side(data, by):
    train, test = data.split(0.3, by=by)
    assert np.array_equal(np.sort(np.concatenate([train.values, test.values])), data.values)
    assert len(test) == pytest.approx(3000, rel=0.02)


@pytest.mark.parametrize("by", ["entry", "user"])
def test_a_pair_stays_together_and_only_the_seed_decides_where(data, by):
    train, test = data.split(by=by, seed=3)
    assert len(pairs(data)) < len(data)
    assert not pairs(train) & pairs(test)
    assert pairs(data[::-1].split(by=by, seed=3)[1]) == pairs(test)
    assert len(pairs(data.split(by=by, seed=4)[1]) & pairs(test)) == pytest.approx(
        0.2 * len(pairs(test)), rel=0.2
    )


def test_each_user_gives_their_share_and_keeps_an_entry():
    lengths = [1, 10, 50] + [2] * 1000
    users = np.repeat(np.arange(len(lengths)), lengths)
    data = Interactions(users, np.arange(len(users)))
    held = np.bincount(data.split(0.2, by="user")[1].users)
    assert held[:3].tolist() == [0, 2, 10]
    assert held[3:].sum() == pytest.approx(400, rel=0.15)
    assert data.split(0.99, by="user")[0].shape[0] == len(lengths)


def test_time_cuts_at_one_instant(data):
    train, test = data.split(by="time")
    assert train.times.max() < test.times.min()
    train, test = data.split(by="time", at=123)
    assert (train.times.max(), test.times.min()) == (122, 123)


@pytest.mark.parametrize(
    "at", ["2024-03-02", "2 March 2024", datetime.date(2024, 3, 2), np.datetime64("2024-03-02")]
)
def test_the_instant_may_be_a_date(at):
    data = Interactions([1, 2, 3], [1, 1, 1], times=["2024-03-01", "2024-03-02", "2024-03-03"])
    assert data.split(by="time", at=at)[1].users.tolist() == [2, 3]


@pytest.mark.parametrize("by", ["entry", "time"])
@pytest.mark.parametrize("share", [0.01, 0.99])
@pytest.mark.parametrize("seed", range(3))
def test_neither_side_is_empty(by, share, seed):
    data = Interactions([1, 1, 1, 2], [1, 1, 1, 2], times=[1, 1, 1, 2])
    assert sorted(map(len, data.split(share, seed, by))) == [1, 3]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"test_size": 20}, "between 0 and 1"),
        ({"by": "item"}, "one of 'entry'"),
        ({"seed": None}, "seed"),
        ({"at": 5}, 'needs by="time"'),
        ({"by": "time", "at": "soon"}, "not a time"),
        ({"by": "time", "at": "2024-01-01"}, "outside the data's times"),
        ({"by": "user"}, "too few"),
    ],
)
def test_an_impossible_split_is_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        Interactions([1, 2], [1, 2], times=[1, 2]).split(**arguments)


def test_time_needs_times():
    with pytest.raises(ValueError, match="has none"):
        Interactions([1, 2], [1, 2]).split(by="time")
