"""The model file: factors, ids and training entries as arrays, and everything else in the header.

Kernels check no bounds, so reading checks every shape, type and index that they will rely on.
"""

from __future__ import annotations

import codecs
from typing import Any, NamedTuple

import numpy as np

from tritonmf.data.columns import chunks
from tritonmf.data.events import DUPLICATES, Events
from tritonmf.data.ids import Ids
from tritonmf.files import AnyPath, read_arrays, write_arrays
from tritonmf.models.plan import Plan, Record
from tritonmf.objective import CONFIDENCES, Objective
from tritonmf.serving.state import Fitted

KIND = "model"
TABLES = ("user_factors", "item_factors", "user_biases", "item_biases")


class StoredModel(NamedTuple):
    name: str  # as on the command line
    settings: dict[str, Any]  # the constructor's keywords
    fitted: Fitted
    plan: Plan
    history: list[Record]


def write_model(path: AnyPath, model: StoredModel) -> None:
    """Write one safetensors file, atomically."""
    fitted = model.fitted
    arrays = {name: getattr(fitted, name) for name in TABLES}
    groups = {
        "users": fitted.users.to_arrays(),
        "items": fitted.items.to_arrays(),
        "events": vars(fitted.events),
    }
    for group, members in groups.items():
        arrays |= {f"{group}.{name}": array for name, array in members.items() if array is not None}
    header = {name: getattr(model, name) for name in ("name", "settings", "plan", "history")}
    header |= {name: getattr(fitted, name) for name in ("duplicates", "value_range", "nonnegative")}
    write_arrays(path, KIND, header | {"objective": fitted.objective.to_dict()}, arrays)


def read_model(path: AnyPath) -> StoredModel:
    """A model whose arrays are mapped from the file. One that cannot be trusted raises ValueError."""
    header, arrays = read_arrays(path, KIND)
    try:
        plan, history = Plan(header["plan"]), [Record(record) for record in header["history"]]
        return StoredModel(
            str(header["name"]), dict(header["settings"]), _fitted(header, arrays), plan, history
        )
    except KeyError as error:
        raise ValueError(f"{path} is a damaged model: it lacks {error}") from None
    except (TypeError, ValueError, IndexError) as error:
        raise ValueError(f"{path} is a damaged model: {error}") from None


def _fitted(header: dict[str, Any], arrays: dict[str, np.ndarray]) -> Fitted:
    users, items = _ids(_group(arrays, "users")), _ids(_group(arrays, "items"))
    factors = max(1, arrays["user_factors"].shape[-1])
    shapes = (len(users), factors), (len(items), factors), (len(users),), (len(items),)
    for name, shape in zip(TABLES, shapes, strict=True):
        _check_form(name, arrays[name], shape, "float32")
        _require(np.isfinite([arrays[name].min(), arrays[name].max()]).all(), f"{name} is not finite")
    objective = _objective(header["objective"])
    events = _events(_group(arrays, "events"), len(users), len(items))
    _require(objective.implicit or events.values is not None or not len(events), "its ratings are missing")
    _require(header["duplicates"] in DUPLICATES, f"duplicates is {header['duplicates']!r}")
    limits = header["value_range"]
    return Fitted(
        users=users,
        items=items,
        **{name: arrays[name] for name in TABLES},
        events=events,
        objective=objective,
        duplicates=header["duplicates"],
        value_range=None if limits is None else (float(limits[0]), float(limits[1])),
        nonnegative=bool(header["nonnegative"]),
    )


def _objective(fields: dict[str, Any]) -> Objective:
    objective = Objective.from_dict(fields)
    numbers = [objective.mean, objective.scale, objective.penalty.of(1)]
    if objective.bias_penalty is not None:
        numbers.append(objective.bias_penalty.of(1))
    if objective.confidence is not None:
        _require(objective.confidence.kind in CONFIDENCES, f"confidence is {objective.confidence.kind!r}")
        _require(not objective.biases, "it has both confidences and biases")
        numbers.append(objective.confidence.alpha)
    _require(np.isfinite(numbers).all(), "its objective is not finite")
    return objective


def _events(arrays: dict[str, np.ndarray], users: int, items: int) -> Events:
    events = Events(arrays["offsets"], arrays["items"], arrays.get("values"), arrays.get("times"))
    for name, types in {"items": ["int32"], "values": ["float32"], "times": ["int64", "float64"]}.items():
        if name in arrays:
            _check_form(f"events.{name}", arrays[name], (len(events),), *types)
    _check_offsets("events.offsets", events.offsets, users, len(events))
    _require(events.items.view(np.uint32).max(initial=0) < items, "an entry's item is out of range")
    return events


def _ids(arrays: dict[str, np.ndarray]) -> Ids:
    ids = Ids.from_arrays(arrays)
    if "numbers" in arrays:
        _check_form("ids", arrays["numbers"], (len(ids),), "int64", "uint64")
    else:
        text = arrays["text"]
        _check_form("ids", text, (len(text),), "uint8")
        _check_offsets("id offsets", arrays["offsets"], len(ids), len(text))
        decoder = codecs.getincrementaldecoder("utf-8")()
        for part in chunks(len(text)):
            decoder.decode(text[part].tobytes(), final=part.stop == len(text))
    if "order" in arrays:
        _check_form("id order", arrays["order"], (len(ids),), "int32")
        _require(arrays["order"].view(np.uint32).max() < len(ids), "the order of its ids is out of range")
    return ids


def _group(arrays: dict[str, np.ndarray], group: str) -> dict[str, np.ndarray]:
    return {name.partition(".")[2]: array for name, array in arrays.items() if name.startswith(f"{group}.")}


def _check_offsets(name: str, offsets: np.ndarray, rows: int, entries: int) -> None:
    _check_form(name, offsets, (rows + 1,), "int64")
    ascending = (offsets[1:] >= offsets[:-1]).all()
    _require(
        offsets[0] == 0 and offsets[-1] == entries and ascending, f"{name} do not rise from 0 to {entries}"
    )


def _check_form(name: str, array: np.ndarray, shape: tuple[int, ...], *types: str) -> None:
    if array.shape != shape or array.dtype not in types:
        raise ValueError(f"{name} is {array.dtype} {array.shape}, not {types[0]} {shape}")


def _require(condition: Any, problem: str) -> None:
    if not condition:
        raise ValueError(problem)
