"""Entries from a data frame: pandas, Polars, Arrow, or a dict of columns."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from tritonmf.data import roles
from tritonmf.data.entries import Entries, encode_sides
from tritonmf.data.roles import Choice
from tritonmf.data.times import as_times
from tritonmf.data.values import as_values

# How pandas, Polars, Arrow and Spark label a table that came without a header, and their first number.
UNNAMED = (("{}", 0), ("column_{}", 0), ("column_{}", 1), ("f{}", 0), ("_c{}", 0))


def is_frame(thing: Any) -> bool:
    """Whether `from_frame` takes this."""
    return isinstance(thing, Mapping) or hasattr(type(thing), "columns")


def from_frame(frame: Any, choices: dict[str, Choice], dayfirst: bool | None) -> Entries:
    """The entries in the chosen columns, and in the usual ones for roles that are not chosen."""
    labels, columns = _columns(frame)
    # A frame's own label 2 comes before the position 2.
    choices = {
        role: labels.index(choice) if type(choice) is int and choice in labels else choice
        for role, choice in choices.items()
    }
    return from_table([str(label) for label in labels], columns.__getitem__, choices, dayfirst, None)


def from_table(
    names: list[str],
    column: Callable[[int], Any],
    choices: dict[str, Choice],
    dayfirst: bool | None,
    decimal: str | None,
) -> Entries:
    """The entries of a table whose columns are fetched by position, as they are needed."""
    if names in (_unnamed(form, first, len(names)) for form, first in UNNAMED):
        found = roles.by_position(
            [[str(cell) for cell in column(place)[:20]] for place in range(len(names))], choices
        )
    else:
        found = roles.by_name(names, choices)
    (user_index, user_codes), (item_index, item_codes) = encode_sides(column(found.user), column(found.item))
    values = None if found.value is None else as_values(column(found.value), decimal)
    times = None if found.time is None else as_times(column(found.time), dayfirst, decimal)
    return Entries(user_index, item_index, user_codes, item_codes, values, times, found.report(names))


def _unnamed(form: str, first: int, count: int) -> list[str]:
    return [form.format(first + place) for place in range(count)]


def _columns(frame: Any) -> tuple[list[Any], list[Any]]:
    if hasattr(type(frame), "collect_schema"):
        frame = frame.lazy().collect()
        return frame.columns, frame.get_columns()
    if hasattr(type(frame), "column_names"):
        return frame.column_names, frame.columns
    if not (is_frame(frame) and hasattr(frame, "items")):
        raise TypeError(f"Expected a pandas, Polars or Arrow table, not {type(frame).__name__}.")
    pairs = list(frame.items())
    if hasattr(frame, "index"):
        # A pandas group-by leaves the ids in the index.
        levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
        pairs += [(name, frame.index.get_level_values(name)) for name in levels]
    return [label for label, _ in pairs], [column for _, column in pairs]
