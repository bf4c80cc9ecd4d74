"""The data that trials run on: samples of a large matrix, and a small one with rows of every length."""

from __future__ import annotations

import numpy as np

from tritonmf.configs.case import DataProfile
from tritonmf.data.ids import Ids
from tritonmf.data.interactions import Interactions

# A sample keeps at least this many rows, or their lengths would not be those of the data.
FEWEST_ROWS = 64

# The users and items of a staircase's dense corner, at most.
DENSE_SIDE = 48


def profile_of(data: Interactions) -> DataProfile:
    """As a fit would find it, except that a repeated pair counts each time."""
    longest = (int(np.bincount(codes).max()) for codes in (data.user_codes, data.item_codes))
    return DataProfile(*data.shape, len(data), *longest)


def row_samples(data: Interactions, most_entries: int) -> dict[str, Interactions]:
    """A sample of whole users and one of whole items, the more numerous side first.

    Each keeps all the rows of the other side, so a half-step gathers from a table of the true size.
    """
    sides = ("users", "items") if data.shape[0] >= data.shape[1] else ("items", "users")
    return {side: _sample(data, side, most_entries / len(data)) for side in sides}


def _sample(data: Interactions, side: str, share: float) -> Interactions:
    sampled = side == "items"
    codes, counts = [data.user_codes, data.item_codes], list(data.shape)
    lengths = np.bincount(codes[sampled], minlength=counts[sampled])
    counts[sampled] = min(max(round(share * len(lengths)), FEWEST_ROWS), len(lengths))
    # Evenly spaced rows, in order of length, have the lengths of the whole.
    ranks = (np.arange(counts[sampled]) + 0.5) * (len(lengths) / counts[sampled])
    chosen = np.zeros(len(lengths), bool)
    chosen[lengths.argsort(kind="stable")[ranks.astype(np.int64)]] = True
    if not lengths[chosen].any():
        chosen[lengths.argmax()], counts[sampled] = True, counts[sampled] + 1
    kept = np.flatnonzero(chosen[codes[sampled]])
    codes = [column[kept] for column in codes]
    codes[sampled] = (np.cumsum(chosen, dtype=np.int32) - 1)[codes[sampled]]
    values = None if data.values is None else data.values[kept]
    return Interactions.from_codes(Ids.range(counts[0]), Ids.range(counts[1]), codes[0], codes[1], values)


def staircase(longest_user: int, longest_item: int) -> Interactions:
    """A matrix whose row lengths rise by factors of about √2 on both sides, from none to the longest.

    Its first users have the same first items and no others, which makes tiles worth sharing.
    """
    random = np.random.default_rng(0)
    dense = min(longest_item, DENSE_SIDE)
    pairs = [np.indices((dense, min(longest_user, DENSE_SIDE))).reshape(2, -1)]
    for mirrored, (longest, rows) in enumerate([(longest_user, longest_item), (longest_item, longest_user)]):
        steps = min(2 * longest.bit_length(), rows)
        lengths = np.unique(np.geomspace(longest, 1, steps).round().astype(int))
        for row, length in zip(random.permutation(rows), lengths, strict=False):
            columns = random.choice(longest, length, replace=False)
            pairs.append(np.stack([np.full(length, row), columns])[:: -1 if mirrored else 1])
            pairs[-1][0] += dense
    users, items = np.unique(np.hstack(pairs), axis=1)
    return _rated((dense + longest_item + 1, longest_user + 1), users, items)


def diagonal(size: int) -> Interactions:
    """A matrix with one entry in each row and each column, so that the order of the entries cannot matter."""
    return _rated((size, size), np.arange(size), np.random.default_rng(0).permutation(size))


def _rated(shape: tuple[int, int], users: np.ndarray, items: np.ndarray) -> Interactions:
    values = np.random.default_rng(1).integers(1, 6, len(users))
    return Interactions.from_codes(Ids.range(shape[0]), Ids.range(shape[1]), users, items, values)


def without_values(data: Interactions) -> Interactions:
    return Interactions.from_codes(data.user_index, data.item_index, data.user_codes, data.item_codes)
