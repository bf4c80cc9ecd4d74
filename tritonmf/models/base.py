"""What the four models share: their common settings, `fit` and `from_factors`."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any, ClassVar, Self

from tritonmf.configs.resolve import ConfigArgument
from tritonmf.data.events import DUPLICATES
from tritonmf.models import arguments
from tritonmf.models.fitted import FittedModel
from tritonmf.models.plan import Record
from tritonmf.startup import collector_paused

if TYPE_CHECKING:
    from tritonmf.models.statistics import Statistics
    from tritonmf.objective import Objective
    from tritonmf.solvers.base import Solver, Task

MOST_FACTORS = 4096


@dataclass(kw_only=True, eq=False, repr=False)
class Model(FittedModel, ABC):
    """The settings that every model has. They are checked when the model is made, and again by `fit`."""

    operation: ClassVar[str]  # the family of kernels
    implicit: ClassVar[bool] = False

    factors: int = 64
    iterations: int = 12
    regularization: arguments.Regularization = "auto"
    regularization_scale: str = "count"
    duplicates: str = "last"
    device: str = "auto"
    precision: str = "auto"
    config: ConfigArgument = None
    memory_limit: int | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        self._check()

    def _check(self) -> None:
        arguments.whole("factors", self.factors, 1, MOST_FACTORS)
        arguments.whole("iterations", self.iterations, 1)
        arguments.regularization(self.regularization, bool(getattr(self, "biases", False)))
        arguments.one_of("regularization_scale", self.regularization_scale, ("count", "none"))
        arguments.one_of("duplicates", self.duplicates, DUPLICATES)
        arguments.one_of("precision", self.precision, ("auto", "float32", "float16"))
        arguments.whole("seed", self.seed, 0)
        if self.memory_limit is not None:
            arguments.whole("memory_limit", self.memory_limit, 1)
        if not isinstance(self.config, Mapping | str | os.PathLike | None):
            raise TypeError(f"config must be a dict, a file or a name, not {self.config!r}")

    @abstractmethod
    def _objective(self, statistics: Statistics) -> Objective:
        """The loss to minimise on some data, with every "auto" resolved."""

    @abstractmethod
    def _variant(self) -> dict[str, Any]:
        """The fields of `Case` that this model's own settings decide."""

    @abstractmethod
    def _solver(self, task: Task) -> Solver:
        """This model's solver. It is imported here, since solvers need torch and serving does not."""

    def fit(
        self,
        data: Any,
        *,
        validation: Any = None,
        metric: str | None = None,
        patience: int | None = None,
        warm_start: bool = False,
        checkpoint: str | os.PathLike[str] | None = None,
        callback: Callable[[Record], bool | None] | None = None,
        progress: bool | str = "auto",
        group: Any = None,
    ) -> Self:
        """Fit the model and return it. If the fit fails, the model stays as it was.

        Args:
            data: `Interactions`, a path, a data frame, or a SciPy or torch sparse matrix.
            validation: Data to measure after each iteration; the figures go to `history`.
            metric: What to measure: "rmse" (the default) or "mae" for ratings; "ndcg@10" (the default),
                "recall@20" and so on for implicit feedback.
            patience: Stop after this many iterations without a better figure, and keep the best iteration.
            warm_start: Start from this model's factors, matched by id.
            checkpoint: A file written after each iteration. A fit of the same data and settings resumes
                from it, and it is removed on success.
            callback: Called with each history record. It stops the fit by returning True.
            progress: Whether to show a bar on standard error; "auto" shows one on a terminal.
            group: A `torch.distributed` process group to divide the fit among. Each process passes the same
                data and settings, works on its own shard, and gets the same whole model.
        """
        with collector_paused("torch"):
            from tritonmf.models.training import FitOptions, train

        self._check()
        options = FitOptions(validation, metric, patience, warm_start, checkpoint, callback, progress, group)
        self._adopt(*train(self, data, options))
        return self

    @classmethod
    def from_factors(
        cls,
        user_factors: Any,
        item_factors: Any,
        *,
        user_ids: Any = None,
        item_ids: Any = None,
        data: Any = None,
        **settings: Any,
    ) -> Self:
        """A fitted model that scores by the inner products of another library's factors.

        Ids default to row numbers. `data` holds the training entries, which `recommend` leaves out. For
        `recommend_for` and `update` to agree with the factors, give the settings that they were fitted with.
        """
        from tritonmf.models.importing import import_factors

        return import_factors(cls, user_factors, item_factors, user_ids, item_ids, data, settings)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The constructor's arguments, as scikit-learn asks for them."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def set_params(self, **settings: Any) -> Self:
        """Change settings for the next `fit`."""
        if unknown := settings.keys() - self.get_params().keys():
            raise ValueError(f"{type(self).__name__} has no setting {min(unknown)!r}")
        type(self)(**self.get_params() | settings)
        vars(self).update(settings)
        return self

    def __repr__(self) -> str:
        changed = (field.name for field in fields(self) if getattr(self, field.name) != field.default)
        return f"{type(self).__name__}({', '.join(f'{name}={getattr(self, name)!r}' for name in changed)})"


@dataclass(kw_only=True, eq=False, repr=False)
class RatingModel(Model):
    """A model of Σ (value − mean − biases − x·y)² over the stored entries."""

    biases: bool = True

    def _check(self) -> None:
        super()._check()
        arguments.flag("biases", self.biases)

    def _objective(self, statistics: Statistics) -> Objective:
        from tritonmf.models.defaults import rating_objective

        return rating_objective(
            statistics, self.regularization, self.regularization_scale, bool(self.biases), int(self.factors)
        )
