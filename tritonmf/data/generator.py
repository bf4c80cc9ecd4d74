"""Long-tailed interactions with planted structure, on torch tensors of any device.

Every user has one of a few tastes. A taste weighs item i by popularity_i · exp(taste · y_i), and a user
with n entries takes it with probability min(1, a · weight_i), where a makes these sum to n. In order of
weight, that is a head of certain items and then one draw from each of the tail's equal strata, so no pair
repeats and nothing is sorted or drawn again. Values come from the same vectors y.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from tritonmf.cpu.threads import run_chunks
from tritonmf.data.shapes import Shape, Side

# Entries made at a time. Their temporaries take about 150 bytes each.
BLOCKS = {"cpu": 1 << 18, "cuda": 1 << 22}
RANK = 8
TASTES = 32
# How strongly a taste favours its items: the spread of the logarithm of their weights.
SHARPNESS = 2.0
# The share of a user's vector, by variance, that is their own rather than their taste's.
INDIVIDUALITY = 0.4
# Ratings are MEAN + biases + x·y + noise, each with this spread, rounded to 1 to 5.
MEAN, BIAS, SIGNAL, NOISE = 3.6, 0.35, 0.7, 0.55


@dataclass(frozen=True)
class Preferences:
    """For each taste, the items from the heaviest to the lightest. Every tensor is [tastes, items]."""

    items: torch.Tensor
    weights: torch.Tensor
    # The weight of this item and all that follow it. Each taste's weights sum to 1.
    remaining: torch.Tensor
    # A user with at least this many entries is certain to have the item.
    certain_from: torch.Tensor

    @classmethod
    def of(cls, weights: torch.Tensor) -> Preferences:
        weights, items = (weights / weights.sum(1, keepdim=True)).sort(descending=True)
        remaining = weights.flip(1).cumsum(1).flip(1)
        ranks = torch.arange(weights.shape[1], device=weights.device)
        return cls(items, weights, remaining, ranks + remaining / weights)

    def heads(self, lengths: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """For each taste and row length, the number of certain items and the weight of one stratum."""
        lengths = lengths.double().expand(len(self.items), -1).contiguous()
        heads = torch.searchsorted(self.certain_from, lengths)
        heads = torch.minimum(heads, lengths.long() - 1).clamp(min=0)
        return heads, self.remaining.gather(1, heads) / (lengths - heads).clamp(min=1)


def generate(shape: Shape, seed: int, device: torch.device, implicit: bool) -> list[np.ndarray]:
    """The user, the item and the value of every entry, grouped by user."""
    columns = [np.empty(shape.entries, dtype) for dtype in (np.int32, np.int32, np.float32)]
    world = _World(shape, _Random(device, seed, 0))
    offsets = np.concatenate([[0], world.lengths.cumsum(0).cpu().numpy()])
    firsts = offsets.searchsorted(np.arange(0, shape.entries, BLOCKS[device.type]), "right") - 1
    bounds = np.unique(np.append(firsts, shape.users.count)).tolist()

    def fill(block: int) -> None:
        users = slice(bounds[block], bounds[block + 1])
        start, end = offsets[[users.start, users.stop]].tolist()
        tensors = world.entries(users, end - start, implicit, _Random(device, seed, 1 + block))
        for column, tensor in zip(columns, tensors, strict=True):
            torch.from_numpy(column[start:end]).copy_(tensor)

    run_chunks(fill, len(bounds) - 1)
    return columns


class _Random:
    """One stream of a seed. Each block has its own, so the number of threads changes nothing."""

    def __init__(self, device: torch.device, seed: int, stream: int) -> None:
        self.device = device
        state = np.random.SeedSequence([seed, stream]).generate_state(1, np.uint64)
        self.generator = torch.Generator(device).manual_seed(state.item())

    def normal(self, *size: int) -> torch.Tensor:
        return torch.randn(size, generator=self.generator, device=self.device)

    def uniform(self, count: int) -> torch.Tensor:
        return torch.rand(count, generator=self.generator, device=self.device)

    def shuffled(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor[torch.randperm(len(tensor), generator=self.generator, device=self.device)]


class _World:
    """All that is drawn once: row lengths, item vectors and tastes."""

    def __init__(self, shape: Shape, random: _Random) -> None:
        users, items, device = shape.users, shape.items, random.device
        self.lengths = random.shuffled(
            _whole(_lengths(users, items.count, shape.entries, device), items.count)
        )
        popularity = random.shuffled(_lengths(items, users.count, shape.entries, device))
        self.item_vectors = random.normal(items.count, RANK)
        self.item_biases = random.normal(items.count) * BIAS
        self.tastes = torch.nn.functional.normalize(random.normal(TASTES, RANK))
        affinity = (SHARPNESS * self.tastes @ self.item_vectors.T).double().softmax(0)
        distinct, self.length_codes, counts = self.lengths.unique(return_inverse=True, return_counts=True)
        self.preferences = _calibrated(affinity, popularity, distinct, counts)
        self.heads, self.strata = self.preferences.heads(distinct)
        # All tastes' cumulative weights on one rising line, taste t covering [t, t + 1).
        ceilings = torch.arange(1, TASTES + 1, device=device)[:, None]
        self.line = (ceilings - self.preferences.remaining).flatten()

    def entries(self, users: slice, count: int, implicit: bool, random: _Random) -> tuple[torch.Tensor, ...]:
        """The `count` entries of these users."""
        tastes = (random.uniform(users.stop - users.start) * TASTES).long()
        rows = torch.repeat_interleave(self.lengths[users], output_size=count)
        items = self._items(users, tastes, rows, random.uniform(count))
        scores = self._scores(tastes, rows, items, random)
        values = (scores + 0.5).exp().ceil() if implicit else (scores + MEAN).round().clamp(1, 5)
        return (rows + users.start).int(), items.int(), values

    def _items(
        self, users: slice, tastes: torch.Tensor, rows: torch.Tensor, jitter: torch.Tensor
    ) -> torch.Tensor:
        def each(of_user: torch.Tensor) -> torch.Tensor:
            return of_user.index_select(0, rows)

        width = len(self.item_vectors)
        lengths, codes = self.lengths[users], self.length_codes[users]
        places = torch.arange(len(rows), device=rows.device) - each(lengths.cumsum(0) - lengths)
        strata = self.strata[tastes, codes]
        points = each(tastes + 1 - lengths * strata) + (places + jitter.double()) * each(strata)
        starts = each(tastes * width)
        ranks = torch.searchsorted(self.line, points, right=True) - 1 - starts
        # An entry's rank is its place plus the items skipped so far. That number never falls within a row,
        # which moves on a draw that hit the same item as the stratum before it.
        skipped = torch.where(places < each(self.heads[tastes, codes]), 0, ranks - places).clamp(min=0)
        floors = rows * width
        skipped = (torch.minimum(skipped, each(width - lengths)) + floors).cummax(0).values - floors
        return self.preferences.items.flatten().index_select(0, starts + places + skipped)

    def _scores(
        self, tastes: torch.Tensor, rows: torch.Tensor, items: torch.Tensor, random: _Random
    ) -> torch.Tensor:
        own = random.normal(len(tastes), RANK) * (INDIVIDUALITY / RANK) ** 0.5
        vectors = (self.tastes[tastes] * (1 - INDIVIDUALITY) ** 0.5 + own) * SIGNAL
        scores = (vectors.index_select(0, rows) * self.item_vectors.index_select(0, items)).sum(1)
        # People take items that suit them, which raises x·y on average; the biases take that back out.
        lift = SIGNAL * (1 - INDIVIDUALITY) ** 0.5 * SHARPNESS / 2
        scores += (random.normal(len(tastes)) * BIAS - lift).index_select(0, rows)
        return scores + self.item_biases.index_select(0, items) + random.normal(len(rows)) * NOISE


def _lengths(side: Side, width: int, entries: int, device: torch.device) -> torch.Tensor:
    """Row lengths that sum to `entries`: log-normal about the median, levelling off at the longest row."""
    mean = entries / side.count
    longest = min(max(side.longest * width, 8 * mean), width)
    if side.count < 3 or longest < 2.5 * mean:
        # Too small or too dense for a long tail.
        return torch.full((side.count,), mean, dtype=torch.float64, device=device)
    quantiles = torch.special.ndtri(
        (torch.arange(side.count, dtype=torch.float64, device=device) + 0.5) / side.count
    )

    def curve(spread: float) -> torch.Tensor:
        tail = (spread * quantiles).exp()
        slope = (1 / (side.median * mean) - 1 / longest) / (1 - tail[0])
        return 1 / (1 / longest + slope * (tail - tail[0]))

    shortest = min(mean, 1)
    lengths = curve(_solve(lambda spread: curve(spread).clamp(min=shortest).sum().item(), entries, 10))
    factor = _solve(lambda factor: (lengths * factor).clamp(shortest, width).sum().item(), entries, 100)
    lengths = (lengths * factor).clamp(shortest, width)
    return lengths * (entries / lengths.sum())


def _solve(rising: Callable[[float], float], target: float, highest: float) -> float:
    """Where a rising function meets the target, by bisection from 0 to `highest`."""
    low, high = 0.0, highest
    for _ in range(24):
        middle = (low + high) / 2
        low, high = (middle, high) if rising(middle) < target else (low, middle)
    return high


def _whole(lengths: torch.Tensor, width: int) -> torch.Tensor:
    """Whole lengths with the same sum: the largest fractions round up."""
    whole = lengths.floor().clamp(max=width)
    fractions = torch.where(whole < width, lengths - whole, -1)
    whole[fractions.topk(round((lengths.sum() - whole.sum()).item())).indices] += 1
    return whole.long()


def _calibrated(
    affinity: torch.Tensor, popularity: torch.Tensor, lengths: torch.Tensor, counts: torch.Tensor
) -> Preferences:
    """Preferences under which each item's expected number of entries is close to its popularity.

    Nobody takes an item twice, so the popular ones need more weight than their share.
    """
    weights = popularity
    for _ in range(8):
        preferences = Preferences.of(affinity * weights)
        ratios = popularity / _expected_entries(preferences, lengths, counts)
        if (ratios - 1).abs().max() < 0.03:
            break
        weights = weights * ratios
    return preferences


def _expected_entries(preferences: Preferences, lengths: torch.Tensor, counts: torch.Tensor) -> torch.Tensor:
    """Σ min(1, weight / stratum) over the users, of whom `counts` have each of the `lengths`."""
    heads, strata = preferences.heads(lengths)
    users = (counts * (lengths > 0) / TASTES).double().expand_as(strata)
    in_tail, rates = (
        torch.zeros_like(preferences.weights).scatter_add(1, heads, term).cumsum(1)
        for term in (users, users / strata)
    )
    by_rank = in_tail[:, -1:] - in_tail + preferences.weights * rates
    return torch.zeros_like(by_rank).scatter(1, preferences.items, by_rank).sum(0)
