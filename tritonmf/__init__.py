"""Sparse matrix factorization for recommenders: ALS, SGD and CCD++ on Triton and SIMD kernels.

import tritonmf as tmf

train, test = tmf.read("plays.csv").split(test_size=0.2)
model = tmf.ImplicitALS(factors=128).fit(train)
model.evaluate(test, k=20)["ndcg"]
model.recommend(["ana", "bo"], k=10).to_pandas()
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tritonmf import autotune as autotune
    from tritonmf import datasets as datasets
    from tritonmf.autotune.hyperparameters import search as search
    from tritonmf.data.interactions import Interactions as Interactions
    from tritonmf.data.reading import read as read
    from tritonmf.models.als import ALS as ALS
    from tritonmf.models.als import ImplicitALS as ImplicitALS
    from tritonmf.models.catalog import load as load
    from tritonmf.models.ccd import CCD as CCD
    from tritonmf.models.sgd import SGD as SGD
    from tritonmf.serving.recommendations import Recommendations as Recommendations

__version__ = "0.1.0"

# Each name is imported on first use, so that `import tritonmf` and `--help` are instant.
_HOMES = {
    "ALS": "models.als",
    "CCD": "models.ccd",
    "ImplicitALS": "models.als",
    "Interactions": "data.interactions",
    "Recommendations": "serving.recommendations",
    "SGD": "models.sgd",
    "load": "models.catalog",
    "read": "data.reading",
    "search": "autotune.hyperparameters",
}
_PACKAGES = ("autotune", "datasets")

__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name in _PACKAGES:
        return import_module(f"{__name__}.{name}")
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*_HOMES, *_PACKAGES, "__version__"]
