"""Exact solves of single rows against a fitted side, in float64 and in the values' own units.

    (base + λ_row·I + Σ aⱼ·yⱼyⱼᵀ) x = Σ bⱼ·yⱼ          base = YᵀY for implicit feedback, 0 for ratings

Only the gathered vectors are turned into the eigenbasis of the base and whitened, to Z [entries, width]. Then
x = (I + ZᵀAZ)⁻¹Zᵀb = Zᵀ(I + AZZᵀ)⁻¹b, and a row takes the smaller system. Rows of equal length go together.

NumPy answers the first request if it is small, since there may never be another. After it, the kernel of
`cpu/folding.py` takes all but the rows that are very wide, nonnegative, nearly singular or out of range.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, partial, reduce
from typing import NamedTuple

import numpy as np

from tritonmf.cpu.threads import one_thread_each, run_chunks
from tritonmf.data.events import Events
from tritonmf.serving.history import values_of
from tritonmf.serving.state import Fitted

ELEMENTS_AT_ONCE = 1 << 18
ROWS_AT_ONCE = 64
STRIPES = 8
# Of a mean squared coordinate. It keeps the system regular without a penalty, and is lost in any real one.
LEAST_PENALTY = 1e-8
# Up to this many entries, NumPy answers in less time than it takes to import Numba and load the kernel.
FEW_ENTRIES = 1 << 16
# Past this rank, BLAS and LAPACK are faster than the kernel.
WIDEST = 256
NO_VALUES = np.empty(0, np.float32)


def gram(table: np.ndarray) -> np.ndarray:
    """YᵀY in float64. Its stripes do not follow the threads, so that every machine sums alike."""
    step = max(1024, ELEMENTS_AT_ONCE // 4 // table.shape[1])

    def of_stripe(stripe: int) -> np.ndarray:
        total = np.zeros((table.shape[1], table.shape[1]))
        for first in range(stripe * step, len(table), STRIPES * step):
            block = table[first : first + step].astype(np.float64)
            total += block.T @ block
        return total

    with one_thread_each():
        return reduce(np.add, run_chunks(of_stripe, min(STRIPES, -(-len(table) // step))))


class _Rows(NamedTuple):
    """Row problems of equal length, whitened. A bias is one more coordinate."""

    z: np.ndarray  # [rows, entries, width]
    a: np.ndarray  # [rows, entries, 1]
    b: np.ndarray  # [rows, entries, 1]
    whitening: np.ndarray  # [width]

    @property
    def short(self) -> bool:
        return self.z.shape[1] < self.z.shape[2]

    def system(self) -> np.ndarray:
        """I + AZZᵀ for short rows, and I + ZᵀAZ for the others."""
        system = (self.a * self.z) @ self.z.mT if self.short else self.z.mT @ (self.a * self.z)
        np.einsum("rii->ri", system)[...] += 1
        return system

    def solution(self) -> np.ndarray:
        if self.short:
            return (self.z.mT @ np.linalg.solve(self.system(), self.b))[..., 0]
        return np.linalg.solve(self.system(), self.z.mT @ self.b)[..., 0]


class RowSolver:
    """Solves rows of one side of a model, with the other side's `vectors` and `biases` held fixed."""

    def __init__(self, fitted: Fitted, vectors: np.ndarray, biases: np.ndarray) -> None:
        self.objective, self.nonnegative = fitted.objective, fitted.nonnegative
        self.vectors, self.biases, self.rank = vectors, biases, vectors.shape[1]
        self.base, self.basis, self.gram = np.zeros(self.rank), None, np.empty((0, 0))
        if self.objective.implicit:
            self.gram = gram(vectors)
            eigenvalues, self.basis = np.linalg.eigh(self.gram)
            self.base, squares = np.maximum(eigenvalues, 0), self.gram.trace()
        else:
            squares = np.einsum("ij,ij->", vectors, vectors, dtype=np.float64)
        self.least_penalty = LEAST_PENALTY * (squares / vectors.size or 1.0)
        self.used = False

    def solve(self, events: Events) -> tuple[np.ndarray, np.ndarray]:
        """The float32 vector and bias of each row. Repeats add up, and a row without entries gets zeros."""
        direct = self.nonnegative or self.rank > WIDEST or not (self.used or len(events) > FEW_ENTRIES)
        self.used = True
        return (None if direct else self.solve_compiled(events)) or self.solve_directly(events.merged("sum"))

    def solve_compiled(self, events: Events) -> tuple[np.ndarray, np.ndarray] | None:
        """The same by the kernel, or None if it declines a row."""
        kernel, offsets, count = self._kernel, events.offsets, len(events.offsets) - 1
        vectors, biases = np.empty((count, self.rank), np.float32), np.empty(count, np.float32)
        values = NO_VALUES if events.values is None else events.values
        if count <= ROWS_AT_ONCE:
            return (vectors, biases) if kernel(offsets, events.items, values, vectors, biases) else None

        def solve_chunk(chunk: int) -> bool:
            part = slice(chunk * ROWS_AT_ONCE, (chunk + 1) * ROWS_AT_ONCE)
            return kernel(offsets[part.start :], events.items, values, vectors[part], biases[part])

        return (vectors, biases) if all(run_chunks(solve_chunk, -(-count // ROWS_AT_ONCE))) else None

    @cached_property
    def _kernel(self) -> Callable[..., bool]:
        from tritonmf.cpu.folding import TILE, solve_rows

        objective, confidence = self.objective, self.objective.confidence
        penalties = [(objective.penalty.constant, objective.penalty.per_entry, self.least_penalty)]
        if objective.bias_penalty is not None:
            penalties.append(
                (objective.bias_penalty.constant, objective.bias_penalty.per_entry, LEAST_PENALTY)
            )
        if confidence is None:
            rule = False, False, 0.0, False, objective.mean
        else:
            rule = True, confidence.kind == "log", confidence.alpha, confidence.kind != "scaled", 0.0
        basis = self.gram if self.basis is None else np.pad(self.basis, ((0, 0), (0, -self.rank % TILE)))
        fixed = self.vectors, self.biases, self.gram, np.ascontiguousarray(basis), self.base
        return partial(solve_rows, *fixed, tuple(map(float, rule)), np.array(penalties, np.float64))

    def solve_directly(self, events: Events) -> tuple[np.ndarray, np.ndarray]:
        """The same by NumPy, for merged events."""
        counts, targets = np.diff(events.offsets), self._targets(events)
        vectors, biases = np.zeros((len(counts), self.rank), np.float32), np.zeros(len(counts), np.float32)
        batches = _equal_lengths(counts, self.rank)

        def solve_batch(number: int) -> None:
            rows = batches[number]
            places = events.offsets[rows, None] + np.arange(counts[rows[0]])
            problem = self._problem(events.items[places], targets[places])
            x = self._solution(problem) * problem.whitening
            vectors[rows] = x[:, : self.rank] if self.basis is None else x @ self.basis.T
            if self.objective.biases:
                biases[rows] = x[:, self.rank]

        if len(batches) == 1:
            solve_batch(0)
        else:
            with one_thread_each():
                run_chunks(solve_batch, len(batches))
        if not (np.isfinite(vectors).all() and np.isfinite(biases).all()):
            raise ValueError("these values are too large for the model: a vector would overflow float32")
        return vectors, biases

    def contributions(self, events: Events, column: int) -> np.ndarray:
        """Each entry's term in y·x + bias, for one row's exact solution x and one column's vector y.

        This is the explanation of Hu, Koren and Volinsky (2008).
        """
        problem = self._problem(events.items[None], self._targets(events)[None])
        if self.nonnegative:
            # The solution is linear in the entries over the coordinates that do not rest on zero.
            problem.z[..., np.flatnonzero(self._solution(problem)[0, : self.rank] == 0)] = 0
        z, system = problem.z[0], problem.system()[0]
        target = self._gather(np.array([column]))[0] * problem.whitening
        weights = (
            np.linalg.solve(system.T, z @ target) if problem.short else z @ np.linalg.solve(system, target)
        )
        return (weights * problem.b.ravel()).astype(np.float32)

    def _targets(self, events: Events) -> np.ndarray:
        """Signed confidences, or what the mean and the fixed biases leave of the ratings."""
        if self.objective.confidence is not None:
            return self.objective.confidence.signed(values_of(events).astype(np.float64))
        return values_of(events).astype(np.float64) - self.objective.mean - self.biases[events.items]

    def _gather(self, columns: np.ndarray) -> np.ndarray:
        y = np.ones((*columns.shape, self.rank + self.objective.biases))
        y[..., : self.rank] = self.vectors[columns]
        return y if self.basis is None else (y.reshape(-1, self.rank) @ self.basis).reshape(y.shape)

    def _problem(self, columns: np.ndarray, targets: np.ndarray) -> _Rows:
        count, objective = columns.shape[1], self.objective
        diagonal = self.base + max(objective.penalty.of(count), self.least_penalty)
        if objective.bias_penalty is not None:
            diagonal = np.append(diagonal, max(objective.bias_penalty.of(count), LEAST_PENALTY))
        whitening, z, b = diagonal**-0.5, self._gather(columns), targets[..., None]
        z *= whitening
        if objective.implicit:
            return _Rows(z, np.abs(b) - 1, np.maximum(b, 0), whitening)
        return _Rows(z, np.ones_like(b), b, whitening)

    def _solution(self, problem: _Rows) -> np.ndarray:
        if not self.nonnegative:
            return problem.solution()
        return np.array(
            [_nonnegative(z, b[:, 0], self.rank) for z, b in zip(problem.z, problem.b, strict=True)]
        )


def _nonnegative(z: np.ndarray, b: np.ndarray, rank: int) -> np.ndarray:
    """Minimise ‖Zx − b‖² + ‖x‖² with x ≥ 0 up to the rank. A bias is the difference of two such unknowns."""
    from scipy.optimize import nnls

    design = np.hstack([z, -z[:, rank:]])
    width = design.shape[1]
    x, _ = nnls(np.vstack([design, np.eye(width)]), np.pad(b, (0, width)), maxiter=30 * width)
    x[rank : z.shape[1]] -= x[z.shape[1] :]
    return x[: z.shape[1]]


def _equal_lengths(counts: np.ndarray, rank: int) -> list[np.ndarray]:
    """The rows that have entries, in batches of one length and of bounded size, longest first."""
    order = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    batches = []
    for rows in np.split(order, np.flatnonzero(np.diff(counts[order])) + 1) if len(order) else ():
        step = max(1, ELEMENTS_AT_ONCE // (int(counts[rows[0]]) * rank))
        batches += [rows[first : first + step] for first in range(0, len(rows), step)]
    return batches
