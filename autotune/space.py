"""A declared space, in the terms of Optuna's samplers."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution

from tritonmf.autotune.records import Params

# A position on each axis.
Point = tuple[int, ...]


@dataclass(frozen=True)
class Axis:
    """One field. Optuna sees sizes as exponents, other numbers by position, and the rest as they are."""

    field: str
    values: tuple[Any, ...]

    @property
    def ordered(self) -> bool:
        return not any(isinstance(value, str | bool) for value in self.values)

    @property
    def _exponent(self) -> int:
        """That of the first value, if each is a power of two and twice the last; else -1."""
        first = self.values[0]
        exponent = first.bit_length() - 1 if type(first) is int and first > 0 else -1
        doubling = exponent >= 0 and all(value == 1 << exponent + at for at, value in enumerate(self.values))
        return exponent if doubling else -1

    @property
    def name(self) -> str:
        if not self.ordered:
            return self.field
        return f"log2_{self.field}" if self._exponent >= 0 else f"{self.field}_position"

    @property
    def distribution(self) -> BaseDistribution:
        if not self.ordered:
            return CategoricalDistribution(self.values)
        return IntDistribution(self.encode(0), self.encode(len(self.values) - 1))

    def encode(self, position: int) -> Any:
        return position + max(self._exponent, 0) if self.ordered else self.values[position]

    def decode(self, suggested: Any) -> int:
        return suggested - max(self._exponent, 0) if self.ordered else self.values.index(suggested)


class Grid:
    """The searched fields. The others keep the values of `base`."""

    def __init__(self, space: Mapping[str, Sequence[Any]], base: Params) -> None:
        self.axes = [Axis(field, tuple(values)) for field, values in space.items()]
        self.sizes = [len(axis.values) for axis in self.axes]
        self.size = math.prod(self.sizes)
        self.distributions = {axis.name: axis.distribution for axis in self.axes}
        self._base = base

    def params(self, point: Point) -> Params:
        return self._base | {axis.field: axis.values[at] for axis, at in zip(self.axes, point, strict=True)}

    def point(self, params: Params) -> Point | None:
        """None for a configuration outside the space."""
        if any(params[axis.field] not in axis.values for axis in self.axes):
            return None
        point = tuple(axis.values.index(params[axis.field]) for axis in self.axes)
        return point if self.params(point) == params else None

    def encode(self, point: Point) -> dict[str, Any]:
        return {axis.name: axis.encode(at) for axis, at in zip(self.axes, point, strict=True)}

    def decode(self, suggested: Mapping[str, Any]) -> Point:
        return tuple(axis.decode(suggested[axis.name]) for axis in self.axes)

    def variations(self, point: Point) -> list[Point]:
        """The points that differ from one in a single field."""
        return [
            (*point[:axis], position, *point[axis + 1 :])
            for axis, size in enumerate(self.sizes)
            for position in range(size)
            if position != point[axis]
        ]
