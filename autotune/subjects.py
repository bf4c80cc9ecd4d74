"""What a run tunes: the cases that its arguments stand for, the most common first."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import product

import tritonmf
from tritonmf.autotune.samples import profile_of, row_samples, without_values
from tritonmf.configs.base import PRESETS
from tritonmf.configs.case import DataProfile, Hardware
from tritonmf.data.interactions import Interactions
from tritonmf.data.shapes import SHAPES
from tritonmf.models.base import Model
from tritonmf.models.catalog import MODELS, model_type

USUAL_FACTORS = (64, 128, 32, 256)

# (shape, whether the entries have values). Implicit feedback has one kernel for counts and one for clicks.
IMPLICIT_PROFILES = (("lastfm-360k", True), ("lastfm-360k", False), ("ml-20m", True), ("ml-20m", False))
RATING_PROFILES = (("ml-20m", True), ("netflix", True))

# Entries × factors in a trial, for each thread or multiprocessor: an iteration then takes tens of ms.
WORK = 1 << 24
MOST_ENTRIES = 1 << 25


@dataclass(frozen=True)
class Synthetic:
    """Data that the worker generates."""

    shape: str
    valued: bool
    scale: float = 1.0


@dataclass(frozen=True)
class Subject:
    label: str
    model: Model
    data: Interactions | Synthetic


@dataclass(frozen=True)
class Samples:
    """Data of a size that suits trials. A phase is timed on the part of its name, or else on the first."""

    parts: dict[str, Interactions] | Synthetic
    profile: DataProfile | None = None  # of the whole, where the parts are less


def list_models(model: Model | str | None, factors: int | None, every_rank: bool) -> list[Model]:
    """Unfitted models, rank by rank."""
    if isinstance(model, Model):
        if isinstance(model.config, str) and model.config in PRESETS:
            raise ValueError(f"config={model.config!r} is a published form, which is not tuned: leave it out")
        if model.memory_limit is not None:
            raise ValueError("the tuner never streams, so it cannot honour memory_limit: leave it out")
        return [replace(model, factors=model.factors if factors is None else factors)]
    if not isinstance(model, str | None):
        raise TypeError(f'model must be a name such as "als", or a model such as tmf.ALS(), not {model!r}')
    kinds = [model_type(name) for name in (MODELS if model is None else [model])]
    kinds.sort(key=lambda kind: not kind.implicit)
    ranks = [factors] if factors is not None else USUAL_FACTORS[: None if every_rank else 1]
    return [kind(factors=rank) for rank, kind in product(ranks, kinds)]


def list_subjects(models: list[Model], data: Interactions | None) -> list[Subject]:
    if data is not None:
        if len(data) == 0:
            raise ValueError("there are no entries to tune on")
        able = [model for model in models if model.implicit or data.values is not None] or models
        return [Subject(f"{model.name}, {model.factors} factors", model, data) for model in able]
    ranked = []
    for position, model in enumerate(models):
        for rank, (shape, valued) in enumerate(IMPLICIT_PROFILES if model.implicit else RATING_PROFILES):
            kind = ("counts" if valued else "clicks") if model.implicit else "ratings"
            label = f"{model.name}, {model.factors} factors, {kind} like {shape}"
            # Any entry serves every profile of its kernel, so each kernel has one before any has a second.
            repeat = rank // 2 if model.implicit else rank
            ranked.append(((repeat, position), Subject(label, model, Synthetic(shape, valued))))
    return [subject for _, subject in sorted(ranked, key=lambda pair: pair[0])]


def sample(subject: Subject, hardware: Hardware) -> Samples:
    work = 1 << 16 if hardware.architecture == "interpreter" else WORK * hardware.processors
    most, data = min(work // max(subject.model.factors, 64), MOST_ENTRIES), subject.data
    if isinstance(data, Synthetic):
        return Samples(replace(data, scale=min(most / SHAPES[data.shape].entries, 1)))
    # Two samples cost twice one.
    return (
        Samples({"all": data})
        if len(data) <= 2 * most
        else Samples(row_samples(data, most), profile_of(data))
    )


def materialise(samples: Samples, model: Model, device: str) -> dict[str, Interactions]:
    parts = samples.parts
    if not isinstance(parts, Synthetic):
        return parts
    data = tritonmf.datasets.synthetic(parts.shape, parts.scale, device=device, implicit=model.implicit)
    return {"all": data if parts.valued else without_values(data)}
