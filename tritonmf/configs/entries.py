"""A tuned configuration, with what it was tuned for and with."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Mapping
from dataclasses import asdict, astuple, dataclass, fields
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from tritonmf.configs.case import Case, DataProfile, Hardware

# For each backend, its compiler and the folder of its kernels.
TOOLCHAINS = {"cpu": ("numba", "cpu"), "triton": ("triton", "kernels")}

# Profiles this close, about 20% in size, are the same data: a new entry replaces the old one.
SAME_DATA = 0.3


@dataclass(frozen=True)
class Key:
    """What an entry must match exactly."""

    backend: str
    device: str
    processors: int
    operation: str
    variant: str
    padded_factors: int
    precision: str

    @classmethod
    def of(cls, case: Case, hardware: Hardware) -> Key:
        device = hardware.backend, hardware.name, hardware.processors
        return cls(*device, case.operation, case.variant, case.padded_factors, case.precision)


@dataclass(frozen=True)
class Stamp:
    """The code that a timing was taken with."""

    compiler: str  # such as "triton 3.6.0"
    source: str  # a hash of the backend's kernels


@cache
def source_hash(backend: str) -> str:
    digest = hashlib.sha256()
    for path in sorted((Path(__file__).parents[1] / TOOLCHAINS[backend][1]).rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


@cache
def current_stamp(backend: str) -> Stamp:
    compiler = TOOLCHAINS[backend][0]
    version = import_module(compiler).__version__ if find_spec(compiler) else "(not installed)"
    return Stamp(f"{compiler} {version}", source_hash(backend))


@dataclass(frozen=True)
class Entry:
    """One line of a cache or a shipped table."""

    key: Key
    profile: DataProfile
    stamp: Stamp
    config: dict[str, Any]
    seconds: float  # the tuner's measure of it: an iteration, and its share of the layout
    speedup: float  # over the configuration that was in force
    run: str  # the log that shows why it won
    tuned: str  # ISO 8601, in UTC

    def staleness(self) -> str | None:
        """How the code has changed since this entry was tuned, if it has."""
        now = current_stamp(self.key.backend)
        if self.stamp.compiler != now.compiler:
            return f"tuned with {self.stamp.compiler}, and this is {now.compiler}"
        return "the kernels have changed since" if self.stamp.source != now.source else None

    def competes_with(self, other: Entry) -> bool:
        return self.key == other.key and distance(self.profile, other.profile) <= SAME_DATA

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_dict(cls, stored: object) -> Entry:
        """Raises ValueError for anything but a whole entry. Names that it does not know are passed over."""
        entry: Entry = _build(cls, stored)
        if entry.key.backend not in TOOLCHAINS or min(astuple(entry.profile)) < 1:
            raise ValueError("an entry has an unknown backend or an empty profile")
        return entry


_PARTS = {"Key": Key, "DataProfile": DataProfile, "Stamp": Stamp}
_SCALARS: dict[str, Any] = {"str": str, "int": int, "float": float | int, "dict[str, Any]": dict}


def _build(kind: Any, stored: object) -> Any:
    if not isinstance(stored, Mapping):
        raise ValueError(f"an entry holds {stored!r:.40} where an object belongs")
    values = {}
    for field in fields(kind):
        value, annotation = stored.get(field.name), str(field.type)
        if annotation in _PARTS:
            value = _build(_PARTS[annotation], value)
        elif not isinstance(value, _SCALARS[annotation]):
            raise ValueError(f"an entry has {field.name}={value!r:.40}")
        values[field.name] = value
    return kind(**values)


def distance(first: DataProfile, second: DataProfile) -> float:
    """How unlike two matrices are, in doublings of size, mean row lengths and skew."""
    return math.dist(_coordinates(first), _coordinates(second))


def _coordinates(profile: DataProfile) -> list[float]:
    users, items, entries, longest_user, longest_item = map(math.log2, astuple(profile))
    user_length, item_length = entries - users, entries - items
    # One row decides the skew, so it counts for less.
    skews = (longest_user - user_length) / 4, (longest_item - item_length) / 4
    return [entries / 2, user_length / 2, item_length / 2, *skews]
