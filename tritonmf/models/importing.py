"""A fitted model from another library's factors."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from tritonmf.data.columns import is_tensor
from tritonmf.data.ids import Ids
from tritonmf.data.interactions import Interactions, as_interactions
from tritonmf.devices import resolve_device, training_backend
from tritonmf.models.defaults import given_penalty
from tritonmf.models.plan import Plan
from tritonmf.objective import Confidence, Objective
from tritonmf.protocols.scoring import NO_ITEMS
from tritonmf.serving.arguments import recode
from tritonmf.serving.history import grouped
from tritonmf.serving.state import Fitted

if TYPE_CHECKING:
    from tritonmf.models.base import Model

Kind = TypeVar("Kind", bound="Model")

# What "auto" means without data to derive it from. Only fold-in, `update`, `explain` and `loss` use these.
REGULARIZATION, ALPHA = 0.1, 1.0
# Scores of such factors stay within float32 at any rank.
LARGEST = 1e17


def import_factors(
    kind: type[Kind],
    user_factors: Any,
    item_factors: Any,
    user_ids: Any,
    item_ids: Any,
    data: Any,
    settings: Mapping[str, Any],
) -> Kind:
    """The model that scores by plain x·y. It answers on the CPU unless a device is named."""
    started = time.perf_counter()
    users, user_table = _side("user", user_factors, user_ids)
    items, item_table = _side("item", item_factors, item_ids)
    model = _model(kind, user_table.shape[1], item_table.shape[1], settings)
    device = "cpu" if model.device == "auto" else resolve_device(model.device)
    data = None if data is None else as_interactions(data)
    fitted = Fitted(
        users,
        items,
        user_table,
        item_table,
        np.zeros(len(users), np.float32),
        np.zeros(len(items), np.float32),
        duplicates=model.duplicates,
        nonnegative=bool(getattr(model, "nonnegative", False)),
        **(_with_data(model, data, users, items) if data else _without_data(model, len(users))),
    )
    model._adopt(fitted, device, _plan(fitted, device, time.perf_counter() - started), [])
    return model


def _side(side: str, factors: Any, ids: Any) -> tuple[Ids, np.ndarray]:
    """The ids, and a float32 copy of the factors."""
    table = np.asarray(factors.detach().cpu().float() if is_tensor(factors) else factors)
    if table.dtype.kind not in "biuf":
        raise TypeError(f"{side}_factors must be an array of real numbers, not of {table.dtype}")
    if table.ndim != 2 or table.size == 0:
        raise ValueError(f"{side}_factors must have a row for each {side}, not the shape {table.shape}")
    with np.errstate(over="ignore"):
        table = np.array(table, np.float32, order="C")
    if not (finite := (np.abs(table) <= LARGEST).all(axis=1)).all():
        raise ValueError(f"row {finite.argmin()} of {side}_factors is not finite, or is past {LARGEST:.0e}")
    index = Ids.range(len(table)) if ids is None else Ids.of(ids)
    if len(index) != len(table):
        raise ValueError(f"there are {len(index):,} {side}_ids for {len(table):,} rows of {side}_factors")
    return index, table


def _model(kind: type[Kind], factors: int, item_factors: int, settings: Mapping[str, Any]) -> Kind:
    if factors != item_factors:
        raise ValueError(f"user_factors has {factors} columns, but item_factors has {item_factors}")
    implied: dict[str, Any] = {"factors": factors} if kind.implicit else {"factors": factors, "biases": False}
    for name, value in implied.items():
        if settings.get(name, value) != value:
            raise ValueError(f"these factors make a model with {name}={value}, not {settings[name]!r}")
    return kind(**implied | dict(settings))


def _with_data(model: Model, data: Interactions, users: Ids, items: Ids) -> dict[str, Any]:
    """The history, and the objective that a fit of it would have."""
    from tritonmf.models.workload import Workload

    rows = recode(users, data.user_index, data.user_codes, "user")
    columns = recode(items, data.item_index, data.item_codes, "item")
    data = Interactions.from_codes(users, items, rows, columns, data.values, data.times)
    backend = training_backend("cpu")
    with backend.session():
        workload = Workload.build(model, data, backend)
        return {
            "events": workload.events,
            "objective": model._objective(workload.statistics),
            "value_range": None if model.implicit else workload.statistics.value_range,
        }


def _without_data(model: Model, users: int) -> dict[str, Any]:
    settings = model.get_params()

    def resolved(name: str, default: Any) -> Any:
        return default if settings[name] == "auto" else settings[name]

    penalty = given_penalty(resolved("regularization", REGULARIZATION), model.regularization_scale)
    confidence = (
        Confidence(resolved("confidence", "log"), float(resolved("alpha", ALPHA))) if model.implicit else None
    )
    events = grouped(NO_ITEMS, NO_ITEMS, users)
    return {"events": events, "objective": Objective(penalty, confidence=confidence), "value_range": None}


def _plan(fitted: Fitted, device: str, seconds: float) -> Plan:
    entries = int(fitted.events.starts_of_pairs().sum())
    return Plan(
        device=device,
        hardware="not fitted here",
        user_count=len(fitted.users),
        item_count=len(fitted.items),
        entry_count=entries,
        merged=len(fitted.events) - entries,
        placement="imported factors",
        config={},
        config_source="given",
        config_reason="the factors were imported, so no kernel ran",
        config_stale=False,
        setup_seconds=seconds,
        compile_seconds=0.0,
        **fitted.objective.summary(),
    )
