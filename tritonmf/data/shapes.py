"""The sizes and row lengths of public data sets, and of their smaller copies."""

from __future__ import annotations

import math
from dataclasses import dataclass
from numbers import Integral, Real

from tritonmf.data.encoding import MOST_IDS


@dataclass(frozen=True)
class Side:
    """The users or the items. The defaults stand in where a set's figures are not known."""

    count: int
    # The median row length, as a share of the mean.
    median: float = 0.5
    # The longest row, as a share of the other side.
    longest: float = 0.05


@dataclass(frozen=True)
class Shape:
    """How many users, items and entries there are, and how unevenly the entries fall."""

    users: Side
    items: Side
    entries: int


def _sized(users: int, items: int, entries: int) -> Shape:
    return Shape(Side(users), Side(items, median=0.15, longest=0.2), entries)


def _measured(users: tuple[int, int, int], items: tuple[int, int, int], entries: int) -> Shape:
    """A shape from each side's count, median row length and longest row."""
    first, second = (
        Side(count, median * count / entries, longest / other[0])
        for (count, median, longest), other in ((users, items), (items, users))
    )
    return Shape(first, second, entries)


SHAPES = {
    "ml-20m": _measured((138_493, 68, 9_254), (26_744, 18, 67_310), 20_000_000),
    "netflix": _measured((480_189, 96, 17_653), (17_770, 561, 232_944), 99_100_000),
    "lastfm-360k": _sized(358_868, 292_365, 17_500_000),
    "msd": _sized(1_019_318, 384_546, 48_400_000),
    "yahoo-music": _sized(1_000_990, 624_961, 252_800_000),
    "hugewiki": _sized(50_082_603, 39_780, 3_100_000_000),
}

# A smaller copy keeps at least this many entries in its average row, or there is nothing to learn.
FEWEST_PER_ROW = 30
# A smaller copy fills at most this share of its cells.
DENSEST = 0.2


def resolve(shape: str | tuple[int, int, int], scale: float) -> Shape:
    """The shape that a name or a (users, items, entries) tuple stands for, with `scale` times the entries."""
    if not isinstance(scale, Real) or not 0 < scale < math.inf:
        raise ValueError(f"scale must be a number above 0, not {scale!r}.")
    full = _named(shape) if isinstance(shape, str) else _given(shape)
    result = full if scale == 1 else _scaled(full, scale)
    if max(result.users.count, result.items.count) > MOST_IDS:
        raise ValueError(f"A side can have at most {MOST_IDS:,} ids.")
    return result


def _named(name: str) -> Shape:
    if name.lower() not in SHAPES:
        raise ValueError(
            f"There is no shape {name!r}. Give (users, items, entries) or one of {', '.join(SHAPES)}."
        )
    return SHAPES[name.lower()]


def _given(sizes: tuple[int, int, int]) -> Shape:
    if (
        not isinstance(sizes, tuple | list)
        or len(sizes) != 3
        or not all(isinstance(size, Integral) for size in sizes)
    ):
        raise TypeError(f"shape must be a name or three integers (users, items, entries), not {sizes!r}.")
    users, items, entries = map(int, sizes)
    if min(users, items, entries) < 1 or entries > users * items:
        raise ValueError(f"{users:,} users × {items:,} items cannot hold {entries:,} distinct pairs.")
    return _sized(users, items, entries)


def _scaled(full: Shape, scale: float) -> Shape:
    """Both sides shrink by √scale, which keeps the density, until their rows get too short."""
    entries = max(round(full.entries * scale), 1)
    sides = (full.users, full.items)
    counts = [
        min(side.count * math.sqrt(scale), max(entries / FEWEST_PER_ROW, side.count * scale))
        for side in sides
    ]
    densest = max(DENSEST, full.entries / (full.users.count * full.items.count))
    growth = max(math.sqrt(entries / (densest * math.prod(counts))), 1)
    users, items = (
        Side(math.ceil(count * growth), side.median, side.longest)
        for side, count in zip(sides, counts, strict=True)
    )
    return Shape(users, items, entries)
