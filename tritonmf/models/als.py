"""Alternating least squares, for ratings and for implicit feedback."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from tritonmf.models import arguments
from tritonmf.models.base import Model, RatingModel
from tritonmf.objective import CONFIDENCES, Objective

if TYPE_CHECKING:
    from tritonmf.models.statistics import Statistics
    from tritonmf.solvers.base import Solver, Task


@dataclass(kw_only=True, eq=False, repr=False)
class _Alternating(Model):
    operation: ClassVar[str] = "als"

    solver: str = "auto"

    def _check(self) -> None:
        super()._check()
        arguments.one_of("solver", self.solver, ("auto", "cg", "exact", "subspace"))

    def _variant(self) -> dict[str, Any]:
        return {"method": self.solver}

    def _solver(self, task: Task) -> Solver:
        from tritonmf.solvers.als import AlsSolver

        return AlsSolver(task)


@dataclass(kw_only=True, eq=False, repr=False)
class ALS(_Alternating, RatingModel):
    """Fits ratings: minimises Σ (value − mean − biases − x·y)² over the entries, plus the penalties.

    Args:
        factors: The length of each vector, from 1 to 4096.
        iterations: Full passes; each updates the items, then the users.
        regularization: λ, for factors and biases alike, or "auto" to derive each row's from the data. A dict
            such as {"constant": 6, "per_entry": 0.04, "bias": 3} gives the terms one by one.
        regularization_scale: How a given λ applies to a row of n entries: "count" for λ·n‖x‖², or "none".
        biases: Whether to fit a global mean and a bias for each user and item.
        solver: "cg" (what "auto" means), "exact" or "subspace".
        duplicates: For a repeated pair: "last", "sum", "mean", "max" or "error".
        device: "auto", "cuda", "cuda:N", "cpu" or "interpreter".
        precision: What kernels read: "auto", "float32" or "float16". Sums and results are float32.
        config: A kernel configuration: a dict, a JSON file, "heuristic", "gates", "cumf" or "bals". By
            default the tuning cache's, then the shipped table's, then the heuristic.
        memory_limit: Bytes of device memory. Data that does not fit is streamed.
        seed: Gives the same start on every device.
    """

    name: ClassVar[str] = "als"


@dataclass(kw_only=True, eq=False, repr=False)
class ImplicitALS(_Alternating):
    """Fits clicks, plays and purchases: minimises Σ confidence·(preference − x·y)² over all cells.

    An entry v has preference 1 if v > 0, else 0. Other cells have confidence 1 and preference 0
    (Hu, Koren and Volinsky, ICDM 2008).

    Args:
        alpha: The weight of an entry, or "auto" to derive it from the data. A number needs a `confidence`.
        confidence: "log" (what "auto" means) for 1 + alpha·log(1 + |v|), "linear" for 1 + alpha·|v| as in
            Spark, or "scaled" for alpha·|v| as in `implicit`.

    The other arguments are those of `ALS`, without `biases`.
    """

    name: ClassVar[str] = "implicit-als"
    implicit: ClassVar[bool] = True

    iterations: int = 8
    regularization_scale: str = "none"
    duplicates: str = "sum"
    alpha: float | str = "auto"
    confidence: str = "auto"

    def _check(self) -> None:
        super()._check()
        arguments.one_of("confidence", self.confidence, ("auto", *CONFIDENCES))
        arguments.auto_or_number("alpha", self.alpha, zero=self.confidence != "scaled")
        if self.alpha != "auto" and self.confidence == "auto":
            raise ValueError(
                'a numeric alpha needs a named confidence: "log" for 1 + alpha·log(1 + v), '
                '"linear" for Spark\'s 1 + alpha·v, or "scaled" for implicit\'s alpha·v'
            )

    def _objective(self, statistics: Statistics) -> Objective:
        from tritonmf.models.defaults import implicit_objective

        kind = "log" if self.confidence == "auto" else self.confidence
        return implicit_objective(
            statistics, self.regularization, self.regularization_scale, kind, self.alpha
        )
