"""The change of basis before an ALS half-step: X ← X·A and Y ← Y·B, with A·Bᵀ = I.

Predictions stay as they are. The change makes the fixed side's Gram diagonal, so that no row touches a dense
base and CG has a preconditioner. It also balances the sides, Σλ·xxᵀ = Σλ·yyᵀ, which is the least penalty
that those predictions can have, and a step that plain ALS takes many iterations to make.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

# Grams are sums in float32, so directions below this share of the mean eigenvalue are rounding.
FLOOR = 1e-6


@dataclass(frozen=True)
class Basis:
    solved: np.ndarray  # A
    fixed: np.ndarray  # B
    diagonal: np.ndarray  # of the Gram that was made diagonal
    fixed_penalty_gram: np.ndarray  # Σλ·yyᵀ in the new basis


def balanced_basis(solved: np.ndarray, fixed: np.ndarray, gram: np.ndarray | None) -> Basis:
    """From each side's Σλ·vvᵀ. The diagonal one is `gram`, or without it the fixed side's Σλ·yyᵀ."""
    if not np.isfinite(np.trace(solved) + np.trace(fixed)):
        raise FloatingPointError(
            "the factors overflowed float32: rescale the values, or raise regularization"
        )
    if np.trace(solved) > 0 and np.trace(fixed) > 0:
        forward, backward, diagonal = _balance(_floored(solved), _floored(fixed))
    else:
        diagonal, forward = np.linalg.eigh(fixed)
        backward = forward
    if gram is None:
        return Basis(forward, backward, diagonal.clip(0), np.diag(diagonal.clip(0)))
    values, turn = np.linalg.eigh(backward.T @ gram @ backward)
    return Basis(forward @ turn, backward @ turn, values.clip(0), (turn.T * diagonal.clip(0)) @ turn)


def _floored(gram: np.ndarray) -> np.ndarray:
    """The Gram, lifted clear of its rounding and so positive definite."""
    identity, floor = np.eye(len(gram)), FLOOR * np.trace(gram) / np.sqrt(len(gram))
    try:
        np.linalg.cholesky(gram + floor / 2 * identity)
    except np.linalg.LinAlgError:  # One direction dwarfs the rest, as under an outlier.
        floor = -2 * np.linalg.eigvalsh(gram)[0]
    return gram + floor * identity


def _balance(solved: np.ndarray, fixed: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """With fixed = L·Lᵀ and Lᵀ·solved·L = U·S²·Uᵀ: A = L·U·S^-½, B = A⁻ᵀ, and both Grams become S."""
    lower = np.linalg.cholesky(fixed)
    squares, turn = np.linalg.eigh(lower.T @ solved @ lower)
    diagonal = np.sqrt(squares.clip(squares[-1] * 1e-16))
    forward = lower @ turn / np.sqrt(diagonal)
    return forward, np.linalg.inv(forward).T, diagonal
