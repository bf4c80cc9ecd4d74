"""Entries from a data frame: pandas, Polars, Arrow, or a dict of columns."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tritonmf.data import roles
from tritonmf.data.entries import Entries, from_columns
from tritonmf.data.roles import Choice
from tritonmf.data.times import look_like_times


def is_frame(thing: Any) -> bool:
    """Whether `from_frame` takes this."""
    return isinstance(thing, Mapping) or hasattr(type(thing), "columns")


def from_frame(frame: Any, choices: dict[str, Choice]) -> Entries:
    """The entries in the chosen columns, and in the usual ones for roles that are not chosen."""
    labels, columns = _columns(frame)
    names = [str(label) for label in labels]
    if labels == list(range(len(labels))):
        # pandas numbers the columns of a table that came without a header.
        found = roles.by_position(len(labels), choices, lambda place: look_like_times(columns[place]))
    else:
        named = {
            role: str(choice) if type(choice) is int and choice in labels else choice
            for role, choice in choices.items()
        }
        found = roles.by_name(names, named)
    entries = from_columns(**{role: columns[position] for role, position in found.positions().items()})
    return entries._replace(source=found.report(names))


def _columns(frame: Any) -> tuple[list[Any], list[Any]]:
    if not is_frame(frame):
        raise TypeError(f"Expected a pandas, Polars or Arrow table, not {type(frame).__name__}.")
    if hasattr(type(frame), "collect_schema"):
        frame = frame.lazy().collect().to_arrow()
    if hasattr(type(frame), "column_names"):
        return frame.column_names, frame.columns
    if not hasattr(frame, "items"):
        raise TypeError(f"Convert this {type(frame).__name__} to a pandas, Polars or Arrow table first.")
    if any(name is not None for name in getattr(getattr(frame, "index", None), "names", ())):
        # A pandas group-by leaves the ids in the index.
        levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
        frame = frame.reset_index(levels) if levels else frame
    pairs = list(frame.items())
    return [label for label, _ in pairs], [column for _, column in pairs]
