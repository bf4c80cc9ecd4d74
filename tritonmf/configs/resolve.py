"""Choosing a fit's configuration: the one given, else the user's cache, the shipped table, the heuristic."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from tritonmf.configs.base import PRESETS, KernelConfig, config_type
from tritonmf.configs.case import Case, Hardware
from tritonmf.configs.entries import Entry, Key, distance
from tritonmf.configs.tables import cache_path, shipped_entries, usable_entries

ConfigArgument = Mapping[str, Any] | str | os.PathLike[str] | None

# On data this many times larger or smaller than an entry's, the heuristic sets what depends on size.
FAR_SIZE = 8


@dataclass(frozen=True)
class Choice:
    """A configuration for a settled case, where it came from, and why."""

    case: Case
    config: KernelConfig
    source: str  # "given", "cache", "shipped" or "heuristic"
    reason: str
    stale: bool = False  # tuned with another compiler or other kernels


def choose_config(
    given: ConfigArgument,
    case: Case,
    hardware: Hardware,
    attempt: Callable[[Choice], object] | None = None,
) -> Choice:
    """Settle the case and find its configuration. This never starts a search.

    A stale entry is first given to `attempt`, and passed over if that raises.
    """
    kind = config_type(hardware, case.operation)
    preset = given if isinstance(given, str) and given in PRESETS else None
    case = kind.settle(case, hardware, preset)
    if preset is not None:
        return Choice(case, kind.preset(preset, case, hardware), "given", f"the published form {preset!r}")
    if given is None:
        return _look_up(case, hardware, attempt)
    if given == "heuristic":
        return Choice(case, kind.heuristic(case, hardware), "heuristic", "asked for")
    fields = given if isinstance(given, Mapping) else _read(Path(given))
    return Choice(case, kind.from_dict(fields, case, hardware), "given", "the config argument")


def _look_up(case: Case, hardware: Hardware, attempt: Callable[[Choice], object] | None) -> Choice:
    key = Key.of(case, hardware)
    cached, damage = usable_entries(cache_path())
    notes = [damage] if damage else []
    for source, entries in (("cache", cached), ("shipped", shipped_entries())):
        matches = [entry for entry in entries if entry.key == key]
        if not matches:
            continue
        entry = min(matches, key=lambda entry: distance(entry.profile, case.profile))
        try:
            choice = _from_entry(entry, source, case, hardware)
            if choice.stale and attempt is not None:
                attempt(choice)
        except Exception as error:  # A compiler may raise anything.
            cause = str(error).strip().rpartition("\n")[2] or type(error).__name__
            notes.append(f"the {source} entry of run {entry.run} cannot be used: {cause}")
        else:
            return replace(choice, reason="; ".join([choice.reason, *notes]))
    config = config_type(hardware, case.operation).heuristic(case, hardware)
    return Choice(case, config, "heuristic", "; ".join(notes) or _why_missed(key, cached))


def _from_entry(entry: Entry, source: str, case: Case, hardware: Hardware) -> Choice:
    kind, fields = config_type(hardware, case.operation), dict(entry.config)
    reason = f"tuned on {entry.profile.entries:,} entries in run {entry.run}"
    if not 1 / FAR_SIZE < case.profile.entries / entry.profile.entries < FAR_SIZE:
        here, there = (
            asdict(kind.heuristic(c, hardware)) for c in (case, replace(case, profile=entry.profile))
        )
        if resized := {name: value for name, value in here.items() if value != there[name]}:
            fields |= resized
            reason += f", with {', '.join(resized)} set by rule for this size"
    if staleness := entry.staleness():
        reason += f"; stale: {staleness}"
    return Choice(case, kind.from_dict(fields, case, hardware), source, reason, stale=bool(staleness))


def _why_missed(key: Key, cached: Sequence[Entry]) -> str:
    if not cached:
        return "nothing is tuned yet: `tritonmf tune` does that"
    wanted = asdict(key)
    differences = (
        [
            f"{name} {value}, not {wanted[name]}"
            for name, value in asdict(entry.key).items()
            if value != wanted[name]
        ]
        for entry in cached
    )
    fewest: list[str] = min(differences, key=len)
    return f"the nearest tuned entry is for {' and '.join(fewest)}"


def _read(path: Path) -> Mapping[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, TypeError, ValueError) as error:
        names = ", ".join(repr(name) for name in ("heuristic", *PRESETS))
        raise ValueError(
            f"config {str(path)!r} is neither {names} nor a JSON file of fields: {error}"
        ) from None
