"""The change of basis before an ALS half-step: X ← X·A and Y ← Y·B, with A·Bᵀ = I.

Predictions stay as they are. The change makes the fixed side's Gram diagonal, so that no row touches a dense
base and CG has a preconditioner. It also balances the sides, Σλ·xxᵀ = Σλ·yyᵀ, which is the least penalty
that those predictions can have, and a step that plain ALS takes many iterations to make.

Coordinates go from the strongest to the weakest. Sides that were balanced a half-step ago then come close to
balance again by Gram-Schmidt alone, which needs no eigendecomposition and makes A and B triangular.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

# Grams are sums in float32, so directions below this share of the mean eigenvalue are rounding.
FLOOR = 1e-6

# NumPy inverts a triangular matrix as if it were full. Above this size, going by halves is quicker.
SMALL_INVERSE = 32


@dataclass(frozen=True)
class Basis:
    solved: np.ndarray  # A
    fixed: np.ndarray  # B
    diagonal: np.ndarray  # of the Gram that was made diagonal
    fixed_penalty_gram: np.ndarray  # Σλ·yyᵀ in the new basis


def balanced_basis(solved: np.ndarray, fixed: np.ndarray, gram: np.ndarray | None, slack: float) -> Basis:
    """From each side's Σλ·vvᵀ. The diagonal one is `gram`, or without it the fixed side's Σλ·yyᵀ.

    The penalty may end above its least by about the share `slack`.
    """
    traces = solved.trace(), fixed.trace()
    if not np.isfinite(sum(traces)):
        raise FloatingPointError(
            "the factors overflowed float32: rescale the values, or raise regularization"
        )
    if min(traces) > 0:
        forward, backward, diagonal = _balance(solved, fixed, slack)
    else:
        diagonal, forward = _strongest_first(fixed)
        backward = forward
    if gram is None:
        return Basis(forward, backward, diagonal, np.diag(diagonal))
    values, turn = _strongest_first(backward.T @ gram @ backward)
    return Basis(forward @ turn, backward @ turn, values, (turn.T * diagonal) @ turn)


def _strongest_first(gram: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Eigenvalues, none below zero, and their vectors."""
    values, vectors = np.linalg.eigh(-gram)
    return np.maximum(-values, 0), vectors


def _balance(
    solved: np.ndarray, fixed: np.ndarray, slack: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """With fixed = L·Lᵀ and Lᵀ·solved·L = U·S²·Uᵀ: A = L·U·S^-½, B = A⁻ᵀ, and both Grams become S."""
    lower = np.linalg.cholesky(_floored(fixed))
    inner = _between(lower, solved)
    forward, backward, squares = lower, _inverse(lower).T, inner.diagonal()
    if not _excess(inner) < slack:
        squares, turn = _strongest_first(inner)
        forward, backward = forward @ turn, backward @ turn
    diagonal = np.sqrt(np.maximum(squares, squares.max() * 1e-16))
    roots = np.sqrt(diagonal)
    return forward / roots, backward * roots, diagonal


def _between(lower: np.ndarray, gram: np.ndarray) -> np.ndarray:
    """Lᵀ·gram·L, with the Gram floored. That of the side that was last held fixed is diagonal."""
    if np.count_nonzero(gram) > np.count_nonzero(gram.diagonal()):
        return lower.T @ _floored(gram) @ lower
    scaled = lower * np.sqrt(gram.diagonal() + _floor(gram))[:, None]
    return scaled.T @ scaled


def _excess(inner: np.ndarray) -> float:
    """By what share the penalty exceeds its least if U = I, to second order in what is off the diagonal."""
    strengths = np.sqrt(inner.diagonal())
    terms = np.square(inner)
    terms /= np.add.outer(strengths, strengths)
    np.fill_diagonal(terms, 0)
    return float((1 / strengths) @ terms @ (1 / strengths) / (4 * strengths.sum()))


def _floor(gram: np.ndarray) -> float:
    return FLOOR * gram.trace() / len(gram) ** 0.5


def _floored(gram: np.ndarray) -> np.ndarray:
    """The Gram, lifted clear of its rounding and so positive definite."""
    lifted, floor = gram.copy(), _floor(gram)
    try:
        np.fill_diagonal(lifted, gram.diagonal() + floor / 2)
        np.linalg.cholesky(lifted)
    except np.linalg.LinAlgError:  # One direction dwarfs the rest, as under an outlier.
        floor = -2 * np.linalg.eigvalsh(gram)[0]
    np.fill_diagonal(lifted, gram.diagonal() + floor)
    return lifted


def _inverse(lower: np.ndarray) -> np.ndarray:
    """Of a lower triangular matrix, with exact zeros above the diagonal."""
    if len(lower) <= SMALL_INVERSE:
        return np.linalg.inv(lower.T).T  # An upper triangle is never pivoted.
    half, inverse = len(lower) // 2, np.zeros_like(lower)
    inverse[:half, :half] = first = _inverse(lower[:half, :half])
    inverse[half:, half:] = second = _inverse(lower[half:, half:])
    inverse[half:, :half] = -second @ lower[half:, :half] @ first
    return inverse
