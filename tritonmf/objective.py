"""What a fit minimises, with every "auto" resolved, in the units of the user's values.

ratings:   Σ entries (value − mean − biases − x·y)²   + Σ rows λ_row‖x‖² + λ_bias·bias²
implicit:  Σ cells confidence·(preference − x·y)²     + Σ rows λ_row‖x‖²
"""

from __future__ import annotations

from dataclasses import asdict, dataclass
from types import ModuleType
from typing import Any

import numpy as np

CONFIDENCES = ("log", "linear", "scaled")

# A confidence multiplies squared factors and is summed over a row, all in float32.
LARGEST_CONFIDENCE = 1e18

Array = Any  # a NumPy array or a torch tensor


@dataclass(frozen=True)
class Penalty:
    """λ_row = constant + per_entry·n, for a row of n entries."""

    constant: float = 0.0
    per_entry: float = 0.0

    def of(self, counts: Array) -> Array:
        """λ for each row, from its number of entries."""
        return counts * self.per_entry + self.constant

    def times(self, factor: float) -> Penalty:
        return Penalty(self.constant * factor, self.per_entry * factor)

    def __str__(self) -> str:
        terms = [f"{self.constant:.4g}"] if self.constant or not self.per_entry else []
        return " + ".join(terms + ([f"{self.per_entry:.4g}·n"] if self.per_entry else []))


@dataclass(frozen=True)
class Confidence:
    """How an implicit-feedback value becomes a confidence."""

    kind: str
    alpha: float

    def signed(self, values: Array, library: ModuleType = np) -> Array:
        """Each entry's confidence, negated where its preference is 0. `library` is numpy or torch.

        One number so carries both terms of a row problem: a = |c| − 1 and b = max(c, 0).
        """
        if len(values) == 0:
            return values
        sizes = library.log1p(abs(values)) if self.kind == "log" else abs(values)
        offset = 0 if self.kind == "scaled" else 1
        least, most = (offset + self.alpha * float(size) for size in (sizes.min(), sizes.max()))
        if least < 1 - 1e-6:
            raise ValueError(
                f'confidence="scaled" needs alpha·|value| of at least 1, but one entry has {least:.4g}: '
                'raise alpha, or use confidence="linear"'
            )
        if most > LARGEST_CONFIDENCE:
            raise ValueError(
                f"a confidence of {most:.3g} is past the limit of {LARGEST_CONFIDENCE:.0e}: "
                'lower alpha, or use confidence="log"'
            )
        confidence = (sizes * self.alpha + offset).clip(1, None)
        return library.where(values > 0, confidence, -confidence)


@dataclass(frozen=True)
class Objective:
    """A model's loss. `confidence` is None for ratings, and `bias_penalty` is None without biases.

    Solvers work on (value − mean) / scale. That is the same problem with factors over √scale, biases over
    scale and the factor penalty over scale, so `scale` affects rounding only.
    """

    penalty: Penalty
    bias_penalty: Penalty | None = None
    confidence: Confidence | None = None
    mean: float = 0.0
    scale: float = 1.0
    opening_factor: float = 1.0  # a fit opens with its penalties this many times larger

    @property
    def implicit(self) -> bool:
        return self.confidence is not None

    @property
    def biases(self) -> bool:
        return self.bias_penalty is not None

    @property
    def standard_penalty(self) -> Penalty:
        """The factor penalty that goes with `targets`."""
        return self.penalty.times(1 / self.scale)

    def penalty_factor(self, iteration: int, iterations: int) -> float:
        """`opening_factor` for the first third of a fit, then falling to 1 at its last iteration.

        From a random start, a small penalty would let spare factors memorise the entries.
        """
        last = iterations - 1
        return self.opening_factor ** min(1, (last - iteration) / max(1, last - iterations // 3))

    def targets(self, values: Array, library: ModuleType = np) -> Array:
        """What kernels read for each entry: a standardised rating, or a signed confidence."""
        if self.confidence is not None:
            return self.confidence.signed(values, library)
        return (values - self.mean) / self.scale

    def summary(self) -> dict[str, Any]:
        """For a plan. A row of n entries has λ = regularization + regularization_per_entry·n."""
        summary: dict[str, Any] = {
            "regularization": self.penalty.constant,
            "regularization_per_entry": self.penalty.per_entry,
            "penalty": f"({self.penalty})·‖x‖²" + (f" + ({self.bias_penalty})·bias²" if self.biases else ""),
        }
        if self.confidence is not None:
            summary |= {"confidence": self.confidence.kind, "alpha": self.confidence.alpha}
        return summary

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Objective:
        parts = {"penalty": Penalty, "bias_penalty": Penalty, "confidence": Confidence}
        return cls(**fields | {name: fields[name] and kind(**fields[name]) for name, kind in parts.items()})
