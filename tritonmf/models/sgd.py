"""Stochastic gradient descent for ratings."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from tritonmf.models import arguments
from tritonmf.models.base import RatingModel

if TYPE_CHECKING:
    from tritonmf.solvers.base import Solver, Task


@dataclass(kw_only=True, eq=False, repr=False)
class SGD(RatingModel):
    """Fits ratings by stochastic gradient descent. It minimises what `ALS` does.

    Args:
        iterations: Epochs. The default rates fall to zero over them, so each count is a finished fit.
        learning_rate: The first epoch's rate, for ratings scaled to a deviation of 1. "auto" cannot diverge;
            a number that does raises an error in that epoch.
        decay: "auto" gives each row its own rate, lower for rows with more entries. A number β gives all rows
            CuMF_SGD's learning_rate / (1 + β·t^1.5) in epoch t.
        schedule: "wavefront", in which workers never share a row and a seed repeats the fit exactly, or
            "hogwild", without such care. "auto" is the first on the CPU and the second on a GPU.
        nonnegative: Keep the factors at or above zero. Biases keep their sign.
        precision: "float32" (what "auto" means), or "float16" for 16-bit rows on a GPU.

    The other arguments are those of `ALS`, without `solver`.
    """

    name: ClassVar[str] = "sgd"
    operation: ClassVar[str] = "sgd"

    learning_rate: float | str = "auto"
    decay: float | str = "auto"
    schedule: str = "auto"
    nonnegative: bool = False

    def _check(self) -> None:
        super()._check()
        arguments.auto_or_number("learning_rate", self.learning_rate, zero=False)
        arguments.auto_or_number("decay", self.decay, zero=True)
        arguments.one_of("schedule", self.schedule, ("auto", "hogwild", "wavefront"))
        arguments.flag("nonnegative", self.nonnegative)

    def _variant(self) -> dict[str, Any]:
        return {"method": self.schedule, "nonnegative": bool(self.nonnegative)}

    def _solver(self, task: Task) -> Solver:
        from tritonmf.solvers.rates import DecayingRate, RowRates
        from tritonmf.solvers.sgd import SgdSolver

        epochs = int(self.iterations)
        rule = RowRates(epochs) if self.decay == "auto" else DecayingRate(float(self.decay))
        return SgdSolver(
            task, rule, None if self.learning_rate == "auto" else float(self.learning_rate), epochs
        )
