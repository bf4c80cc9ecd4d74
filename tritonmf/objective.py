"""What a fit minimises, with every "auto" resolved, in the units of the user's values.

ratings:   Σ entries (value − mean − biases − x·y)²   + Σ rows λ_row‖x‖² + λ_bias·bias²
implicit:  Σ cells confidence·(preference − x·y)²     + Σ rows λ_row‖x‖²
"""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any, TypeVar

import numpy as np

CONFIDENCES = ("log", "linear", "scaled")

# A confidence multiplies squared factors and is summed over a row, all in float32.
LARGEST_CONFIDENCE = 1e18

Counts = TypeVar("Counts")


@dataclass(frozen=True)
class Penalty:
    """λ_row = constant + per_entry·n, for a row of n entries."""

    constant: float = 0.0
    per_entry: float = 0.0

    def of(self, counts: Counts) -> Counts:
        """λ for each row, from a NumPy array or torch tensor of entry counts."""
        return counts * self.per_entry + self.constant  # type: ignore[operator]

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

    def signed(self, values: np.ndarray) -> np.ndarray:
        """Each entry's confidence in float32, negated where its preference is 0.

        One number so carries both terms of a row problem: a = |c| − 1 and b = max(c, 0).
        """
        confidence = np.abs(values, dtype=np.float32)
        if self.kind == "log":
            np.log1p(confidence, out=confidence)
        with np.errstate(over="ignore"):
            confidence *= np.float32(self.alpha)
        if self.kind != "scaled":
            confidence += 1
        elif confidence.min(initial=1) < 1 - 1e-6:
            raise ValueError(
                f'confidence="scaled" needs alpha·|value| of at least 1, but one entry has '
                f'{confidence.min():.4g}: raise alpha, or use confidence="linear"'
            )
        else:
            np.maximum(confidence, 1, out=confidence)
        if confidence.max(initial=1) > LARGEST_CONFIDENCE:
            raise ValueError(
                f"a confidence of {confidence.max():.3g} is past the limit of {LARGEST_CONFIDENCE:.0e}: "
                'lower alpha, or use confidence="log"'
            )
        return np.negative(confidence, out=confidence, where=values <= 0)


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

    def targets(self, values: np.ndarray) -> np.ndarray:
        """What kernels read for each entry: a standardised rating, or a signed confidence."""
        if self.confidence is not None:
            return self.confidence.signed(values)
        targets = values - np.float32(self.mean)
        targets /= np.float32(self.scale)
        return targets

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Objective:
        parts = {"penalty": Penalty, "bias_penalty": Penalty, "confidence": Confidence}
        return cls(**fields | {name: fields[name] and kind(**fields[name]) for name, kind in parts.items()})
