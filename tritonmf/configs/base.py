"""The frame of a kernel configuration: every tunable number of one operation on one backend."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from importlib import import_module
from typing import Any, Self

from tritonmf.configs.case import Case, Hardware

PRESETS = ("gates", "cumf", "bals")

# For each tunable field, the values to search. Numbers ascend, so that neighbours behave alike.
Space = Mapping[str, Sequence[Any]]


@dataclass(frozen=True)
class KernelConfig(ABC):
    """Fields are flat JSON scalars. `configs/<backend>_<operation>.py` holds each subclass, as `Config`."""

    reorder: str = "none"

    @classmethod
    @abstractmethod
    def settle(cls, case: Case, hardware: Hardware, preset: str | None = None) -> Case:
        """The case with no "auto" left. Raises ValueError for a setting that the backend cannot honour."""

    @classmethod
    @abstractmethod
    def heuristic(cls, case: Case, hardware: Hardware) -> Self:
        """A good configuration, by rule."""

    @classmethod
    @abstractmethod
    def space(cls, case: Case, hardware: Hardware) -> Space:
        """What the tuner may vary. It holds the heuristic's values, and nothing that trades away quality."""

    @classmethod
    def preset(cls, name: str, case: Case, hardware: Hardware) -> Self:
        """A published system's form."""
        raise ValueError(f'config="{name}" is a form of the Triton ALS kernels: it needs ALS on a GPU')

    def check(self, case: Case, hardware: Hardware) -> None:
        """Raise ValueError, with the reason, if this configuration cannot run the case."""
        from tritonmf.layout.reorder import STRATEGIES

        self.require("reorder", tuple(STRATEGIES))

    def require(self, field: str, allowed: Sequence[Any]) -> None:
        """For `check`: refuse a field that has none of the allowed values."""
        if getattr(self, field) not in allowed:
            choices = f"{allowed[0]} to {allowed[-1]}" if isinstance(allowed, range) else list(allowed)
            raise ValueError(f"config: {field}={getattr(self, field)!r} is not among {choices}")

    def to_dict(self, case: Case, hardware: Hardware) -> dict[str, Any]:
        """The fields, and what they were chosen for."""
        return _purpose(case, hardware) | asdict(self)

    @classmethod
    def from_dict(cls, given: Mapping[str, Any], case: Case, hardware: Hardware) -> Self:
        """A checked configuration. Fields that are left out take the heuristic's values."""
        fields = dict(given)
        for name, needed in _purpose(case, hardware).items():
            if (found := fields.pop(name, needed)) != needed:
                raise ValueError(f"config was made for {name}={found!r}, but this fit has {name}={needed!r}")
        config = cls.heuristic(case, hardware)
        defaults = asdict(config)
        for name, value in fields.items():
            if name not in defaults:
                raise ValueError(f"config has no field {name!r}: its fields are {', '.join(defaults)}")
            kind = type(defaults[name])
            if type(value) is not kind and (kind, type(value)) != (float, int):
                raise ValueError(f"config: {name} must be of type {kind.__name__}, not {value!r}")
        config = replace(config, **fields)
        config.check(case, hardware)
        return config


def _purpose(case: Case, hardware: Hardware) -> dict[str, Any]:
    return {"backend": hardware.backend, "operation": case.operation, "padded_factors": case.padded_factors}


def config_type(hardware: Hardware, operation: str) -> type[KernelConfig]:
    """The configuration class of an operation on a backend."""
    return import_module(f"tritonmf.configs.{hardware.backend}_{operation}").Config
