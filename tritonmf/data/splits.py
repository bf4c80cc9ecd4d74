"""Which entries go to the test side of a split."""

from __future__ import annotations

from numbers import Integral, Real
from typing import Any

import numpy as np

from tritonmf.data.columns import chunks, take
from tritonmf.data.entries import Entries
from tritonmf.data.times import as_times

WAYS = ("entry", "user", "time")


def held_out(data: Entries, test_size: float, seed: int, by: str, at: Any) -> np.ndarray:
    """A mask of the test entries. Neither side is empty."""
    _check(test_size, seed, by, at)
    if len(data.user_codes) < 2:
        raise ValueError("A split needs at least two entries.")
    if by == "time":
        return _from_instant(data.times, test_size, at)
    # Sorted scrambled pairs are a shuffle that keeps repeats together and ignores the entries' order.
    salt = np.random.default_rng(seed).integers(2**64, dtype=np.uint64)
    keys = _pair_keys(data, salt)
    mask = _share_of_all(keys, test_size) if by == "entry" else _share_of_each(data, keys, test_size, seed)
    if not mask.any():
        whose = "the data has" if by == "entry" else "every user has"
        raise ValueError(
            f"Nothing can be held out: {whose} too few distinct pairs for test_size={test_size}."
        )
    return mask


def _check(test_size: float, seed: int, by: str, at: Any) -> None:
    if by not in WAYS:
        raise ValueError(f"by= must be one of {', '.join(map(repr, WAYS))}, not {by!r}.")
    if not isinstance(test_size, Real) or not 0 < test_size < 1:
        raise ValueError(f"test_size must be a share between 0 and 1, not {test_size!r}.")
    if not isinstance(seed, Integral) or seed < 0:
        raise ValueError(f"seed must be an integer of 0 or more, not {seed!r}.")
    if at is not None and by != "time":
        raise ValueError('at= is the instant of a split by time, so it needs by="time".')


def _pair_keys(data: Entries, salt: np.uint64) -> np.ndarray:
    """A random-looking uint64 for each entry, equal only for equal pairs: each step can be undone."""
    keys = np.empty(len(data.user_codes), np.uint64)
    for part in chunks(len(keys)):
        key = (data.user_codes[part].astype(np.uint64) << 32 | data.item_codes[part].astype(np.uint64)) + salt
        # The finaliser of SplitMix64 (Steele, Lea and Flood 2014).
        key = (key ^ key >> 30) * np.uint64(0xBF58476D1CE4E5B9)
        key = (key ^ key >> 27) * np.uint64(0x94D049BB133111EB)
        keys[part] = key ^ key >> 31
    return keys


def _share_of_all(keys: np.ndarray, share: float) -> np.ndarray:
    count = min(max(round(share * len(keys)), 1), len(keys) - 1)
    first_kept = np.partition(keys, count)[count]
    lowest = keys.min()
    if first_kept == lowest < keys.max():
        # One repeated pair is more than the whole share.
        return keys == lowest
    return keys < first_kept


def _share_of_each(data: Entries, keys: np.ndarray, share: float, seed: int) -> np.ndarray:
    # With the user in the high bits, one plain sort shuffles every user's pairs. At least 33 random
    # bits remain; two pairs of one user that share them all just stay on the same side.
    users = len(data.user_index)
    bits = users.bit_length()
    for part in chunks(len(keys)):
        keys[part] = data.user_codes[part].astype(np.uint64) << 64 - bits | keys[part] >> bits
    pairs = np.sort(keys)
    pairs = pairs[np.concatenate([[True], pairs[1:] != pairs[:-1]])]
    bounds = pairs.searchsorted(np.arange(users + 1, dtype=np.uint64) << 64 - bits)
    counts = np.diff(bounds)
    # Rounding at random keeps the overall share right when most users have few entries.
    wanted = np.floor(np.round(share * counts, 9) + np.random.default_rng([seed, 1]).random(users))
    held = np.minimum(wanted.astype(np.int64), counts - 1)
    return keys < take(pairs[bounds[:-1] + held], data.user_codes)


def _from_instant(times: np.ndarray | None, share: float, at: Any) -> np.ndarray:
    if times is None:
        raise ValueError('by="time" needs times, and this data has none. Name their column with time=.')
    first, last = times.min(), times.max()
    if first == last:
        raise ValueError(f"Every entry has the time {first}, so no instant divides them.")
    if at is not None:
        instant = _instant(at)
        if not first < instant <= last:
            raise ValueError(
                f"at={at!r} is the time {instant}, outside the data's times of {first} to {last}."
            )
        return times >= instant
    kept = len(times) - min(max(round(share * len(times)), 1), len(times) - 1)
    instant = np.partition(times, kept)[kept]
    return times >= instant if instant > first else times > first


def _instant(at: Any) -> Any:
    try:
        return as_times(np.array([at]) if isinstance(at, np.generic) else [at])[0]
    except (TypeError, ValueError):
        raise ValueError(f"at={at!r} is not a time. Give a number or a date such as '2024-03-01'.") from None
