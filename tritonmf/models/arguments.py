"""Checks of the arguments that users give, each naming the argument and what it takes."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from numbers import Integral, Real

import numpy as np

Regularization = float | str | Mapping[str, float]


def whole(name: str, value: object, least: int, most: float = math.inf) -> None:
    if not isinstance(value, Integral) or isinstance(value, bool):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if not least <= int(value) <= most:
        raise ValueError(
            f"{name} must be from {least}{f' to {most}' if most < math.inf else ' up'}, not {value}"
        )


def auto_or_number(name: str, value: object, *, zero: bool) -> None:
    """ "auto", or a finite number above zero, or at zero where that is allowed."""
    if isinstance(value, str) and value == "auto":
        return
    wanted = f'{name} must be "auto" or a finite number {"from" if zero else "above"} 0, not {value!r}'
    if not isinstance(value, Real) or isinstance(value, bool):
        raise (ValueError if isinstance(value, str) else TypeError)(wanted)
    if not 0 <= float(value) <= float(np.finfo(np.float32).max) or (value == 0 and not zero):
        raise ValueError(wanted)


def regularization(value: object, biases: bool) -> None:
    """A number, "auto", or a dict of the penalty's terms."""
    if not isinstance(value, Mapping):
        auto_or_number("regularization", value, zero=True)
        return
    for term, number in value.items():
        one_of("a key of regularization", term, ("constant", "per_entry", *["bias"] * biases))
        if isinstance(number, str):
            raise TypeError(f"regularization[{term!r}] must be a number, not {number!r}")
        auto_or_number(f"regularization[{term!r}]", number, zero=True)


def one_of(name: str, value: object, choices: Sequence[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def flag(name: str, value: object) -> None:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, not {value!r}")
