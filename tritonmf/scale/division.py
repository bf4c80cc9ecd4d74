"""How a fit is divided among processes, and the bytes that they then exchange."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from tritonmf.configs.case import Case

SIDES = ("user", "item")
OTHER = {"user": "item", "item": "user"}

# CCD++ exchanges both vectors of a term at each inner iteration, and takes about this many.
CCD_INNER_ITERATIONS = 3


@dataclass(frozen=True)
class Division:
    """Process p owns the rows bounds[side][p] to bounds[side][p + 1].

    With no `divided` side, each process has the entries of its users and those of its items, and all the
    factors. With one, it has only its own rows of that side, with their entries in both orientations.
    """

    bounds: Mapping[str, tuple[int, ...]]
    divided: str | None

    def count(self, side: str) -> int:
        return self.bounds[side][-1]

    def owned(self, side: str, rank: int) -> slice:
        return slice(*self.bounds[side][rank : rank + 2])

    def held(self, side: str, rank: int) -> slice:
        """The rows that a process's tables have."""
        return self.owned(side, rank) if side == self.divided else slice(0, self.count(side))


def exchanges(case: Case, processes: int) -> dict[str | None, int]:
    """The bytes that a process receives in an iteration, for each side that may stay divided, or None."""
    counts = {"user": case.profile.users, "item": case.profile.items}
    larger = max(SIDES, key=counts.__getitem__)
    both, smaller = sum(counts.values()), counts[OTHER[larger]]
    width = case.factors + case.biases
    numbers: dict[str | None, int]
    if case.operation == "als":
        # A row's partial Gram as a triangle, its right-hand side, and then its solution.
        numbers = {None: both * width, larger: smaller * (width * (width + 1) // 2 + 2 * width)}
    elif case.operation == "sgd":
        # Once round the ring, and once more to everyone.
        numbers = {larger: 2 * smaller * width}
    else:
        numbers = {None: both * width * CCD_INNER_ITERATIONS}
    return {side: 4 * count * (processes - 1) // processes for side, count in numbers.items()}


def cheapest_division(case: Case, processes: int) -> tuple[str | None, int]:
    """The side that stays divided, if any, and the bytes that a process then receives in an iteration."""
    if processes == 1:
        return None, 0
    return min(exchanges(case, processes).items(), key=lambda choice: choice[1])
