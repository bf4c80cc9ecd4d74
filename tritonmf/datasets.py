"""Generated data in the shapes of public data sets."""

from __future__ import annotations

from numbers import Integral

from tritonmf.data import shapes
from tritonmf.data.entries import Entries
from tritonmf.data.ids import Ids
from tritonmf.data.interactions import Interactions
from tritonmf.devices import resolve_device

SHAPES = tuple(shapes.SHAPES)


def synthetic(
    shape: str | tuple[int, int, int],
    scale: float = 1.0,
    seed: int = 0,
    *,
    device: str = "auto",
    implicit: bool = False,
) -> Interactions:
    """Long-tailed data with planted low-rank structure, both in the values and in which pairs occur.

    `shape` is one of `SHAPES` or `(users, items, entries)`, and `scale` multiplies the entries. Values are
    ratings from 1 to 5, or play counts if `implicit`. Ids are the row and column numbers, and no pair
    repeats. `device` is where the work is done; one seed gives the same data on the same kind of device.
    """
    resolved = shapes.resolve(shape, scale)
    if not isinstance(seed, Integral) or seed < 0:
        raise ValueError(f"seed must be an integer of 0 or more, not {seed!r}.")
    place = resolve_device(device).replace("interpreter", "cpu")

    import torch

    from tritonmf.cpu.threads import one_thread_each
    from tritonmf.data import generator

    with one_thread_each():
        users, items, values = generator.generate(resolved, int(seed), torch.device(place), implicit)
    sides = Ids.range(resolved.users.count), Ids.range(resolved.items.count)
    return Interactions.from_entries(Entries(*sides, users, items, values))
