"""CCD++, coordinate descent for ratings."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from tritonmf.models import arguments
from tritonmf.models.base import RatingModel

if TYPE_CHECKING:
    from tritonmf.solvers.base import Solver, Task


@dataclass(kw_only=True, eq=False, repr=False)
class CCD(RatingModel):
    """Fits ratings by CCD++ (Yu, Hsieh, Si and Dhillon, ICDM 2012). It minimises what `ALS` does.

    Args:
        iterations: Sweeps; each refits the biases, then every rank-one term in turn.
        inner_iterations: The most rounds that a term gets in a sweep. They end when they stop paying.
        nonnegative: Keep the factors at or above zero. Biases keep their sign.
        precision: "auto" or "float32".

    The other arguments are those of `ALS`, without `solver`.
    """

    name: ClassVar[str] = "ccd"
    operation: ClassVar[str] = "ccd"

    iterations: int = 6
    inner_iterations: int = 3
    nonnegative: bool = False

    def _check(self) -> None:
        super()._check()
        arguments.whole("inner_iterations", self.inner_iterations, 1)
        arguments.flag("nonnegative", self.nonnegative)

    def _variant(self) -> dict[str, Any]:
        return {"nonnegative": bool(self.nonnegative)}

    def _solver(self, task: Task) -> Solver:
        from tritonmf.solvers.ccd import CcdSolver

        return CcdSolver(task, int(self.inner_iterations))
