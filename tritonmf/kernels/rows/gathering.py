"""Reading a row's entries, and summing them on tensor cores.

With q = √a, the row's sums are Σ a·yyᵀ = ZᵀZ and Σ b·y = Zᵀ(q∘p) + Yᵀc for Z = q∘Y, where p is a centred
rating or a preference, and c is the preference (0 for ratings). Z is rounded once and serves in both, so
that 16 bits solve a nearby problem exactly; a right-hand side from Y alone can be 100% off.
"""

import triton
import triton.language as tl

from tritonmf.kernels.rows.arguments import Entries, Fixed

_HIGH_UNIT = tl.constexpr(128.0)
_LOW_UNIT = tl.constexpr(1 / 16)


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
    return (tl.sqrt(weights) * (1 / unit)).to(fixed.table.dtype.element_ty)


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
def _sum_in_registers(
    entries: Entries,
    fixed: Fixed,
    span: tl.tuple,
    down: tl.tensor,
    across: tl.tensor,
    predictions: tl.tensor,
    form: tl.constexpr,
    TILE: tl.constexpr,
) -> tl.tuple:
    row, first, count, _ = span
    SIZE: tl.constexpr = down.shape[0]
    unit = root_unit(entries, fixed, row, form)
    gram = tl.zeros([SIZE, SIZE], tl.float32)
    # Reduced after the loop: inside it, a reduction would cost a barrier for each tile.
    right = tl.zeros([TILE, SIZE], tl.float32)
    sums = tl.zeros([TILE, SIZE], tl.float32)
    total = tl.zeros([TILE], tl.float32)
    for done in range(0, count, TILE):
        lanes = done + tl.arange(0, TILE)
        valid = lanes < count
        columns, weights, targets = load_terms(entries, fixed, first + lanes, valid, form)
        y = gather(fixed, columns, valid, down, form)
        z = y
        if form.weighted:
            roots = scaled_roots(weights, unit, fixed)
            z = y * roots[:, None]
            right += y.to(tl.float32) * targets[:, None]
            targets *= roots.to(tl.float32) * (unit * unit)
        elif form.implicit:
            targets *= weights + 1
        if predictions is not None:
            targets -= unit * tl.load(predictions + first + lanes, valid, 0.0)
        right += z.to(tl.float32) * targets[:, None]
        if form.biases:
            sums += y.to(tl.float32)
            total += targets
        other = z
        if across is not None:
            other = gather(fixed, columns, valid, across, form)
            if form.weighted:
                other *= roots[:, None]
        gram = add_product(tl.trans(z), other, gram)
    return gram, tl.sum(right, 0), tl.sum(sums, 0), tl.sum(total, 0)


@triton.jit
def _sum_by_products(
    entries: Entries,
    fixed: Fixed,
    span: tl.tuple,
    down: tl.tensor,
    across: tl.tensor,
    predictions: tl.tensor,
    form: tl.constexpr,
    TILE: tl.constexpr,
) -> tl.tuple:
    # The tile feeds matrix products and nothing else, so it never enters registers. That is also what keeps
    # it safe on sm_90: see `compiling.CompiledKernel.overwrites_operand`.
    row, first, count, _ = span
    SIZE: tl.constexpr = down.shape[0]
    gram = tl.zeros([SIZE, SIZE], tl.float32)
    products = tl.zeros([SIZE, 16], tl.float32)
    total = tl.zeros([16, TILE], tl.float32)
    # Implicit targets are in units of the confidence, which may be far past float16's range.
    scale = tl.abs(tl.cast(fixed.confidence, tl.float32)) if form.implicit else 1.0
    for done in range(0, count, TILE):
        lanes = done + tl.arange(0, TILE)
        valid = lanes < count
        columns, _weights, targets = load_terms(entries, fixed, first + lanes, valid, form)
        if form.implicit:
            targets = tl.full([TILE], 1.0, tl.float32) * (tl.maximum(fixed.confidence, 0.0) / scale)
        if predictions is not None:
            targets -= (
                root_unit(entries, fixed, row, form)
                / scale
                * tl.load(predictions + first + lanes, valid, 0.0)
            )
        if form.biases:
            total += targets[None, :]
        y = gather(fixed, columns, valid, down, form)
        other = y if across is None else gather(fixed, columns, valid, across, form)
        products = add_product(tl.trans(y), split_targets(targets, y.dtype), products)
        gram = add_product(tl.trans(y), other, gram)
    right, sums = join_targets(products)
    return gram, right * scale, sums, tl.sum(tl.sum(total, 0), 0) / 16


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
    # Weights bring the tile into registers, and so does float32, which is multiplied there.
    if form.weighted or fixed.table.dtype.element_ty == tl.float32:
        gram, right, sums, total = _sum_in_registers(
            entries, fixed, span, down, across, predictions, form, TILE
        )
    else:
        gram, right, sums, total = _sum_by_products(
            entries, fixed, span, down, across, predictions, form, TILE
        )
    units = load_vector(fixed.units, down, 0.0, form)
    return gram, right * units, sums * units, total


@triton.jit
def gram_units(
    entries: Entries, fixed: Fixed, row: tl.tensor, coordinates: tl.tensor, form: tl.constexpr
) -> tl.tensor:
    """What turns a coordinate of the scaled z into √a·y."""
    return root_unit(entries, fixed, row, form) * load_vector(fixed.units, coordinates, 0.0, form)
