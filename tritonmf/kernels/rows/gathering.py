"""Reading a row's entries, and summing them on tensor cores.

With q = √a, the row's sums are Σ a·yyᵀ = ZᵀZ and Σ b·y = Zᵀt, for Z = q∘Y and t = b / q. Z is rounded once
and serves in both, so that 16 bits solve a nearby problem exactly; a right-hand side from Y can be 100% off.
"""

import triton
import triton.language as tl

from tritonmf.kernels.rows.arguments import Entries, Fixed

_HIGH_UNIT = tl.constexpr(128.0)
_LOW_UNIT = tl.constexpr(1 / 16)

# b / q needs a q above zero. These raise a to 2⁻³⁶ and 2⁻⁵⁶ of the row's largest.
_LEAST_HALF_ROOT = tl.constexpr(2.0**-10)
_LEAST_ROOT = tl.constexpr(2.0**-20)

# Sums in registers stay apart for this many entries of a tile, so that no thread needs another's.
_APART = tl.constexpr(16)


@triton.jit
def load_span(spans: tl.tensor, index: tl.tensor) -> tl.tuple:
    """(row, first, count, length) of `layout.classes`. The first two stay 64-bit."""
    span = spans + index.to(tl.int64) * 4
    return tl.load(span), tl.load(span + 1), tl.load(span + 2).to(tl.int32), tl.load(span + 3).to(tl.int32)


@triton.jit
def stored(coordinates: tl.tensor, form: tl.constexpr) -> tl.tensor:
    """Which coordinates a stored row has. Constant where it has all, which removes the masks."""
    if form.stride == form.width:
        return tl.full(coordinates.shape, True, tl.int1)
    else:
        return coordinates < form.stride


@triton.jit
def load_vector(
    vector: tl.tensor, coordinates: tl.tensor, past: tl.constexpr, form: tl.constexpr
) -> tl.tensor:
    return tl.load(vector + coordinates, stored(coordinates, form), past)


@triton.jit
def gather(
    fixed: Fixed, columns: tl.tensor, valid: tl.tensor, coordinates: tl.tensor, form: tl.constexpr
) -> tl.tensor:
    """[entries, coordinates] of the staged table, zero where not valid."""
    places = columns.to(tl.int64)[:, None] * form.stride + coordinates[None, :]
    return tl.load(fixed.table + places, valid[:, None] & stored(coordinates, form)[None, :], 0.0)


@triton.jit
def load_terms(
    entries: Entries, fixed: Fixed, places: tl.tensor, valid: tl.tensor, form: tl.constexpr
) -> tl.tuple:
    """Each entry's column, weight a, and p: its centred rating or its preference. Zeros where not valid."""
    columns = tl.load(entries.columns + places, valid, 0)
    if form.implicit:
        if form.weighted:
            confidences = tl.load(entries.data + places, valid, 0.0)
        else:
            confidences = tl.where(valid, fixed.confidence, 0.0)
        weights = tl.maximum(tl.abs(confidences) - 1, 0.0)
        targets = (confidences > 0).to(tl.float32)
    else:
        weights = valid.to(tl.float32)
        targets = tl.load(entries.data + places, valid, 0.0)
        if form.biases:
            targets -= tl.load(fixed.biases + columns, valid, 0.0)
    return columns, weights, targets


@triton.jit
def root_unit(entries: Entries, fixed: Fixed, row: tl.tensor, form: tl.constexpr) -> tl.tensor:
    """The part of √a that is the same for all of a row's entries, and so stays out of the loop."""
    if form.weighted:
        return tl.load(entries.root_units + row)
    elif form.implicit:
        return tl.sqrt(tl.maximum(tl.abs(tl.cast(fixed.confidence, tl.float32)) - 1, 0.0))
    else:
        return tl.full([], 1.0, tl.float32)


@triton.jit
def scaled_roots(weights: tl.tensor, unit: tl.tensor, fixed: Fixed) -> tl.tensor:
    """√a / unit, rounded as the table is."""
    dtype: tl.constexpr = fixed.table.dtype.element_ty
    least: tl.constexpr = _LEAST_HALF_ROOT if dtype == tl.float16 else _LEAST_ROOT
    return tl.maximum(tl.sqrt(weights) * (1 / unit), least).to(dtype)


@triton.jit
def add_product(left: tl.tensor, right: tl.tensor, total: tl.tensor) -> tl.tensor:
    """total + left·right, with float32 operands kept whole rather than cut to tf32."""
    return tl.dot(left, right, total, input_precision="ieee")


@triton.jit
def split_targets(targets: tl.tensor, dtype: tl.constexpr) -> tl.tensor:
    """[entries, 16], a matrix product's narrowest operand: a target's high and low parts, then ones.

    In float16 the two parts keep 22 bits of targets from 0.01 to 10^6, and ratings come standardised.
    """
    high = (targets * (1 / _HIGH_UNIT)).to(dtype)
    low = ((targets - high.to(tl.float32) * _HIGH_UNIT) * (1 / _LOW_UNIT)).to(dtype)
    # Built lying down, so that each thread has one entry rather than each entry sixteen threads.
    part = tl.arange(0, 16)[:, None]
    return tl.trans(tl.where(part == 0, high[None, :], tl.where(part == 1, low[None, :], 1.0)))


@triton.jit
def join_targets(products: tl.tensor) -> tl.tuple:
    """(Σ target·y, Σ y), from Yᵀ times `split_targets`."""
    part = tl.arange(0, 16)[None, :]
    worth = tl.where(part == 0, _HIGH_UNIT, tl.where(part == 1, _LOW_UNIT, 0.0))
    return tl.sum(products * worth, 1), tl.sum(tl.where(part == 2, products, 0.0), 1)


@triton.jit
def empty_sums(fixed: Fixed, form: tl.constexpr, TILE: tl.constexpr, SIZE: tl.constexpr) -> tl.tuple:
    """A row's running sums, reduced after the loop: inside it, that would cost a barrier for each tile."""
    gram = tl.zeros([SIZE, SIZE], tl.float32)
    if fixed.table.dtype.element_ty == tl.float32:  # It is multiplied in registers.
        right = tl.zeros([_APART, SIZE], tl.float32)
        return gram, right, right, tl.zeros([TILE], tl.float32)
    else:
        return gram, tl.zeros([SIZE, 16], tl.float32), tl.zeros([16, TILE], tl.float32)


@triton.jit
def _target_unit(unit: tl.tensor) -> tl.tensor:
    """Targets are summed in this unit, since confidences may be far past float16's range."""
    return tl.maximum(unit * unit, 1.0)


@triton.jit
def weigh(tile: tl.tuple, unit: tl.tensor, fixed: Fixed, form: tl.constexpr) -> tl.tuple:
    """(z, t) of a tile (y, a, p), in the units of the sums. `unit` is the row's `root_unit`."""
    z, weights, targets = tile
    scale = _target_unit(unit)
    if form.weighted:
        roots = scaled_roots(weights, unit, fixed)
        z *= roots[:, None]
        roots = roots.to(tl.float32)
        targets *= roots * (unit * unit / scale) + 1 / (roots * scale)
    elif form.implicit:
        targets = tl.full(targets.shape, 1.0, tl.float32) * (tl.maximum(fixed.confidence, 0.0) / scale)
    return z, targets


@triton.jit
def _fold(tile: tl.tensor) -> tl.tensor:
    return tl.sum(tl.reshape(tile, [tile.shape[0] // _APART, _APART, tile.shape[1]]), 0)


@triton.jit
def add_entries(
    running: tl.tuple, z: tl.tensor, targets: tl.tensor, other: tl.tensor, form: tl.constexpr
) -> tl.tuple:
    """The running sums with a tile from `weigh` added. `other` is z, or its coordinates across the Gram."""
    if len(running) == 4:
        gram, right, sums, total = running
        right += _fold(z * targets[:, None])
        if form.biases:
            sums += _fold(z)
            total += targets
        return add_product(tl.trans(z), other, gram), right, sums, total
    else:
        # z feeds matrix products and nothing else, which keeps it safe on sm_90: see
        # `compiling.CompiledKernel.overwrites_operand`.
        gram, products, total = running
        if form.biases:
            total += targets[None, :]
        parts = split_targets(targets, z.dtype)
        if form.carry:  # The fence between two products may wait for the next tile, so the long one leads.
            gram = add_product(tl.trans(z), other, gram)
            products = add_product(tl.trans(z), parts, products)
        else:
            products = add_product(tl.trans(z), parts, products)
            gram = add_product(tl.trans(z), other, gram)
        return gram, products, total


@triton.jit
def finish_sums(
    running: tl.tuple, unit: tl.tensor, fixed: Fixed, down: tl.tensor, form: tl.constexpr
) -> tl.tuple:
    """What `sum_entries` returns."""
    if len(running) == 4:
        right, sums, total = tl.sum(running[1], 0), tl.sum(running[2], 0), tl.sum(running[3], 0)
    else:
        right, sums = join_targets(running[1])
        total = tl.sum(running[2]) / 16
    units = load_vector(fixed.units, down, 0.0, form)
    return running[0], right * (units * _target_unit(unit)), sums * units, total


@triton.jit
def _read_columns(reading: tl.tuple, lanes: tl.tensor) -> tl.tensor:
    entries, first, count = reading[0], reading[2], reading[3]
    return tl.load(entries.columns + first + lanes, lanes < count, 0)


@triton.jit
def _read_tile(
    reading: tl.tuple,
    lanes: tl.tensor,
    columns: tl.tensor,
    across: tl.tensor,
    predictions: tl.tensor,
    form: tl.constexpr,
) -> tl.tuple:
    """(y, a, p, y across, z·x) of some of a span's entries."""
    entries, fixed, first, count, down = reading
    valid = lanes < count
    _, weights, targets = load_terms(entries, fixed, first + lanes, valid, form)
    y = gather(fixed, columns, valid, down, form)
    other = y if across is None else gather(fixed, columns, valid, across, form)
    predicted = (
        tl.zeros([], tl.float32) if predictions is None else tl.load(predictions + first + lanes, valid, 0.0)
    )
    return y, weights, targets, other, predicted


@triton.jit
def _weigh_tile(tile: tl.tuple, unit: tl.tensor, fixed: Fixed, form: tl.constexpr) -> tl.tuple:
    """(z, t, z across), from what `_read_tile` gives."""
    y, weights, targets, other, predicted = tile
    z, scaled = weigh((y, weights, targets), unit, fixed, form)
    if len(predicted.shape):
        scaled -= unit / _target_unit(unit) * predicted
    return z, scaled, weigh((other, weights, targets), unit, fixed, form)[0]


@triton.jit
def sum_entries(
    entries: Entries,
    fixed: Fixed,
    span: tl.tuple,
    down: tl.tensor,
    across: tl.tensor,
    predictions: tl.tensor,
    form: tl.constexpr,
    TILE: tl.constexpr,
) -> tl.tuple:
    """(gram, right, sums, total) over a span: ZᵀZ in scaled units, then Σ b·y, Σ y and Σ b in true ones.

    The Gram is the block `down` × `across` (None means `down`); times `gram_units` on both sides it is
    Σ a·yyᵀ. `sums` and `total` are the bias's. `predictions`, if not None, holds each entry's z·x, which
    is taken off its target.
    """
    row, first, count, _ = span
    unit, lanes = root_unit(entries, fixed, row, form), tl.arange(0, TILE)
    reading = entries, fixed, first, count, down
    running = empty_sums(fixed, form, TILE, down.shape[0])
    if form.carry:
        # The next tile and the columns after it are on their way during a tile's products. And Triton stores
        # a weighted z in shared memory once if it comes from the last turn, but twice if from this one.
        columns = _read_columns(reading, TILE + lanes)
        tile = _read_tile(reading, lanes, _read_columns(reading, lanes), across, predictions, form)
        z, targets, other = _weigh_tile(tile, unit, fixed, form)
        for done in range(TILE, count + TILE, TILE):
            tile = _read_tile(reading, done + lanes, columns, across, predictions, form)
            columns = _read_columns(reading, done + TILE + lanes)
            running = add_entries(running, z, targets, z if across is None else other, form)
            z, targets, other = _weigh_tile(tile, unit, fixed, form)
    else:
        for done in range(0, count, TILE):
            tile = _read_tile(
                reading, done + lanes, _read_columns(reading, done + lanes), across, predictions, form
            )
            z, targets, other = _weigh_tile(tile, unit, fixed, form)
            running = add_entries(running, z, targets, other, form)
    return finish_sums(running, unit, fixed, down, form)


@triton.jit
def gram_units(
    entries: Entries, fixed: Fixed, row: tl.tensor, coordinates: tl.tensor, form: tl.constexpr
) -> tl.tensor:
    """What turns a coordinate of the scaled z into √a·y."""
    return root_unit(entries, fixed, row, form) * load_vector(fixed.units, coordinates, 0.0, form)
