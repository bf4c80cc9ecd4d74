"""Passes over a whole table of factors [rows, STRIDE], each reading it once.

On an H100 torch's own took about three times what their bytes need, a twentieth of an ALS iteration.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from tritonmf.configs.case import Hardware
from tritonmf.kernels.launching import launch

# A program takes so many numbers at a time, and for the peaks so many such tiles.
TILE_ELEMENTS, PEAK_TILES = 4096, 16

# A program holds whole rows of a transform's result, since it writes them over their source.
WIDEST_TRANSFORM = 128
TRANSFORM_ROWS, TRANSFORM_DEPTH = 64, 32


@triton.jit
def _cells(
    first: tl.tensor, count: tl.tensor, columns: tl.tensor, ROWS: tl.constexpr, STRIDE: tl.constexpr
) -> tl.tuple:
    """The places of some columns in ROWS rows, and which of them exist."""
    rows = first + tl.arange(0, ROWS)[:, None]
    return rows * STRIDE + columns[None, :], (rows < count) & (columns < STRIDE)[None, :]


@triton.jit(do_not_specialize=["count"])
def raise_peaks(
    table: tl.tensor,
    peaks: tl.tensor,
    count: tl.tensor,
    STRIDE: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    TILES: tl.constexpr,
) -> None:
    first, columns = tl.program_id(0).to(tl.int64) * (TILES * ROWS), tl.arange(0, WIDTH)
    sizes = tl.zeros([ROWS, WIDTH], tl.float32)
    for tile in range(TILES):
        places, real = _cells(first + tile * ROWS, count, columns, ROWS, STRIDE)
        sizes = tl.maximum(sizes, tl.abs(tl.load(table + places, real, 0.0)))
    tl.atomic_max(peaks + columns, tl.max(sizes, 0), columns < STRIDE, sem="relaxed")


@triton.jit(do_not_specialize=["count"])
def divide_columns(
    table: tl.tensor,
    units: tl.tensor,
    out: tl.tensor,
    count: tl.tensor,
    STRIDE: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    columns = tl.arange(0, WIDTH)
    places, real = _cells(tl.program_id(0).to(tl.int64) * ROWS, count, columns, ROWS, STRIDE)
    divisors = tl.load(units + columns, columns < STRIDE, 1.0)
    tl.store(out + places, tl.load(table + places, real, 0.0) / divisors[None, :], real)


@triton.jit(do_not_specialize=["count"])
def multiply_rows(
    table: tl.tensor,
    matrix: tl.tensor,
    count: tl.tensor,
    STRIDE: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    """table ← table·matrixᵀ. Three tf32 products of high and low parts keep 21 bits of each operand."""
    first, columns = tl.program_id(0).to(tl.int64) * ROWS, tl.arange(0, WIDTH)
    products = tl.zeros([ROWS, WIDTH], tl.float32)
    for done in range(0, STRIDE, DEPTH):
        places, real = _cells(first, count, done + tl.arange(0, DEPTH), ROWS, STRIDE)
        rows = tl.load(table + places, real, 0.0)
        places, real = _cells(0, STRIDE, done + tl.arange(0, DEPTH), WIDTH, STRIDE)
        products = tl.dot(
            rows, tl.trans(tl.load(matrix + places, real, 0.0)), products, input_precision="tf32x3"
        )
    tl.debug_barrier()
    places, real = _cells(first, count, columns, ROWS, STRIDE)
    tl.store(table + places, products, real)


def _shape(table: Tensor) -> dict[str, int]:
    return {"STRIDE": table.shape[1], "WIDTH": max(triton.next_power_of_2(table.shape[1]), 16)}


def halved(table: Tensor, peak: float) -> tuple[Tensor, Tensor]:
    """A float16 copy in which each column reaches `peak`, and each column's unit."""
    count, shape = len(table), _shape(table)
    rows = max(TILE_ELEMENTS // shape["WIDTH"], 1)
    units = table.new_full(table.shape[1:], 1e-30)
    grid = (triton.cdiv(count, rows * PEAK_TILES),)
    launch(raise_peaks, grid, table, units, count, **shape, ROWS=rows, TILES=PEAK_TILES)
    units /= peak
    copy = torch.empty_like(table, dtype=torch.float16)
    launch(divide_columns, (triton.cdiv(count, rows),), table, units, copy, count, **shape, ROWS=rows)
    return copy, units


def transforms(stride: int, hardware: Hardware) -> bool:
    """Whether `transform` takes a table. AMD's compiler has no product of three tf32 parts."""
    return stride <= WIDEST_TRANSFORM and not hardware.architecture.startswith("gfx")


def transform(table: Tensor, matrix: Tensor) -> None:
    """table ← table·matrix."""
    shape = _shape(table)
    launch(
        multiply_rows,
        (triton.cdiv(len(table), TRANSFORM_ROWS),),
        *(table, matrix.T.contiguous(), len(table)),
        **shape,
        ROWS=TRANSFORM_ROWS,
        DEPTH=min(TRANSFORM_DEPTH, shape["WIDTH"]),
        num_warps=4,
        num_stages=2,
    )
