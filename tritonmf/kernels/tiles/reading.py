"""Reading `layout.panels`: a tile's vectors, and which of them each of its rows has."""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from tritonmf.kernels.rows.arguments import Fixed
from tritonmf.kernels.rows.gathering import gather


class Tiled(NamedTuple):
    """The tensors of `layout.panels.Panels`, in a form that Triton unpacks."""

    spans: Any
    lists: Any
    columns: Any
    masks: Any


@triton.jit
def load_list(tiled: Tiled, tile: tl.tensor, HEIGHT: tl.constexpr) -> tl.tuple:
    """(columns, their count, masks) of one tile."""
    found = tiled.lists + tile * 3
    count = tl.load(found + 1).to(tl.int32)
    return tiled.columns + tl.load(found), count, tiled.masks + tl.load(found + 2) * HEIGHT


@triton.jit
def load_listed(listing: tl.tuple, lanes: tl.tensor) -> tl.tensor:
    """Some of a tile's columns, and column 0 past their end."""
    columns, count, _ = listing
    return tl.load(columns + lanes, lanes < count, 0)


@triton.jit
def gather_listed(
    fixed: Fixed, listing: tl.tuple, lanes: tl.tensor, coordinates: tl.tensor, form: tl.constexpr
) -> tl.tensor:
    """[lanes, coordinates] of a tile's vectors: the one load that serves all of its rows."""
    return gather(fixed, load_listed(listing, lanes), lanes < listing[1], coordinates, form)


@triton.jit
def count_bits(words: tl.tensor) -> tl.tensor:
    """LLVM turns this idiom into one instruction, and unlike libdevice's it runs in the interpreter."""
    words -= (words >> 1) & 0x55555555
    words = (words & 0x33333333) + ((words >> 2) & 0x33333333)
    words = (words + (words >> 4)) & 0x0F0F0F0F
    return ((words * 0x01010101) >> 24).to(tl.int32)


@triton.jit
def read_mask(masks: tl.tensor, STEP: tl.constexpr) -> tl.tuple:
    """Which of a step's columns a row has, and the number of each such entry within its run."""
    words = tl.load(masks)
    present, before = words.to(tl.uint32), (words >> 32).to(tl.int32)
    bits = tl.full([STEP], 1, tl.uint32) << tl.arange(0, STEP).to(tl.uint32)
    return (present & bits) != 0, before + count_bits(present & (bits - 1))
