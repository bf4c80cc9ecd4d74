"""The models by name, and loading a saved one."""

from __future__ import annotations

from importlib import import_module
from types import MappingProxyType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tritonmf.files import AnyPath
    from tritonmf.models.base import Model

# The name on the command line and in a saved file, and the class in `tritonmf`.
MODELS = MappingProxyType({"als": "ALS", "implicit-als": "ImplicitALS", "sgd": "SGD", "ccd": "CCD"})


def model_type(name: str) -> type[Model]:
    if name not in MODELS:
        raise ValueError(f"model must be one of {', '.join(MODELS)}, not {name!r}")
    return getattr(import_module("tritonmf"), MODELS[name])


def load(path: AnyPath, device: str = "cpu") -> Model:
    """Open a saved model, memory-mapped. It answers on `device`, wherever it was fitted."""
    from tritonmf.devices import resolve_device
    from tritonmf.models.storage import read_model

    name, settings, fitted, plan, history = read_model(path)
    model = model_type(name)(**settings)
    model._adopt(fitted, resolve_device(device), plan, history)
    return model
