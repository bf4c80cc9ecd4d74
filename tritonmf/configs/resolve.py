"""Choosing a fit's configuration: the one given, else the heuristic."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tritonmf.configs.base import PRESETS, KernelConfig, config_type
from tritonmf.configs.case import Case, Hardware

ConfigArgument = Mapping[str, Any] | str | os.PathLike[str] | None


@dataclass(frozen=True)
class Choice:
    """A configuration for a settled case, where it came from, and why."""

    case: Case
    config: KernelConfig
    source: str  # "given", "cache", "shipped" or "heuristic"
    reason: str


def choose_config(given: ConfigArgument, case: Case, hardware: Hardware) -> Choice:
    """Settle the case and find its configuration. This never starts a search."""
    kind = config_type(hardware, case.operation)
    preset = given if isinstance(given, str) and given in PRESETS else None
    case = kind.settle(case, hardware, preset)
    if preset is not None:
        return Choice(case, kind.preset(preset, case, hardware), "given", f"the published form {preset!r}")
    if given is None or given == "heuristic":
        return Choice(case, kind.heuristic(case, hardware), "heuristic", "asked for")
    fields = given if isinstance(given, Mapping) else _read(Path(given))
    return Choice(case, kind.from_dict(fields, case, hardware), "given", "the config argument")


def _read(path: Path) -> Mapping[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, TypeError, ValueError) as error:
        names = ", ".join(repr(name) for name in ("heuristic", *PRESETS))
        raise ValueError(
            f"config {str(path)!r} is neither {names} nor a JSON file of fields: {error}"
        ) from None
