"""CCD++'s passes (Nisa and others, GPGPU 2017), for the operations of `protocols/ccd.py`:

    r += u_entering·v_entering − u_leaving·v_leaving        sums = (Σ r·v, Σ v²)        u = Σ r·v / (λ + Σ v²)

Spans are int64 [count, 4], as in `layout/bins.py`. A handover's two floats are read as one int64, so that an
entry costs one gather for both. No kernel uses atomics, so a fit repeats exactly.
"""

import triton
import triton.language as tl

from tritonmf.layout import bins, classes
from tritonmf.protocols import ccd

ROW, FIRST, COUNT, SLOT = map(tl.constexpr, (classes.ROW, classes.FIRST, classes.COUNT, bins.SLOT))
NEGLIGIBLE, GAIN_ROWS = map(tl.constexpr, (ccd.NEGLIGIBLE, ccd.GAIN_ROWS))

# The entries that a program takes at a time from each short row, and from each medium one.
SHORT_LANES, MEDIUM_LANES = tl.constexpr(8), tl.constexpr(32)


@triton.jit
def _unpack(pairs: tl.tensor) -> tl.tuple:
    """Leaving and entering values."""
    low, high = pairs.to(tl.int32), (pairs >> 32).to(tl.int32)
    return low.to(tl.float32, bitcast=True), high.to(tl.float32, bitcast=True)


@triton.jit
def _read(columns: tl.tensor, residuals: tl.tensor, live: tl.tensor) -> tl.tuple:
    """Entries are read once in a pass, so they must not push the gathered vectors out of the cache."""
    return (
        tl.load(columns, mask=live, other=0, eviction_policy="evict_first"),
        tl.load(residuals, mask=live, other=0.0, eviction_policy="evict_first"),
    )


@triton.jit
def _sum_spans(
    spans: tl.tensor,
    first: tl.tensor,
    end: tl.tensor,
    entries: tl.tuple,
    term: tl.tuple,
    out: tl.tensor,
    ROWS: tl.constexpr,
    LANES: tl.constexpr,
    VISIT: tl.constexpr,
    AHEAD: tl.constexpr,
) -> None:
    """Hand over and sum ROWS spans from `first`. Sums go to each span's slot of `out`."""
    columns, residuals = entries
    handover, fixed_handover, fixed = term
    span = first + tl.arange(0, ROWS)[:, None].to(tl.int64)
    real = span < end
    rows = tl.load(spans + 4 * span + ROW, mask=real, other=0)
    firsts = tl.load(spans + 4 * span + FIRST, mask=real, other=0)
    counts = tl.load(spans + 4 * span + COUNT, mask=real, other=0).to(tl.int32)
    u_leaving, u_entering = _unpack(tl.load(handover + rows))
    lane = tl.arange(0, LANES)[None, :]
    products, squares = tl.zeros((ROWS, LANES), tl.float32), tl.zeros((ROWS, LANES), tl.float32)
    columns, residuals = columns + firsts + lane, residuals + firsts + lane
    coming = _read(columns, residuals, lane < counts)
    for done in range(0, tl.max(counts), LANES):
        live = lane < counts - done
        if AHEAD:
            column, r = coming
            coming = _read(columns + done + LANES, residuals + done + LANES, lane < counts - done - LANES)
        else:
            column, r = _read(columns + done, residuals + done, live)
        if VISIT != "first":
            v = tl.load(fixed + column, mask=live, other=0.0)
        if VISIT != "again":
            v_leaving, v_entering = _unpack(tl.load(fixed_handover + column, mask=live, other=0))
            r += u_entering * v_entering - u_leaving * v_leaving
            tl.store(residuals + done, r, mask=live, eviction_policy="evict_first")
            if VISIT == "first":
                v = v_entering
        products += r * v
        squares += v * v
    targets = tl.load(spans + 4 * span + SLOT, mask=real, other=0)
    tl.store(out + 2 * targets, tl.sum(products, axis=1, keep_dims=True), mask=real)
    tl.store(out + 2 * targets + 1, tl.sum(squares, axis=1, keep_dims=True), mask=real)


@triton.jit(do_not_specialize=["slabs_end", "long_end", "medium_end", "short_end"])
def sum_term(
    spans: tl.tensor,
    slabs_end: tl.tensor,
    long_end: tl.tensor,
    medium_end: tl.tensor,
    short_end: tl.tensor,
    entries: tl.tuple,  # columns, residuals
    term: tl.tuple,  # the rows' handover, the columns' handover, the columns' current values
    partials: tl.tensor,  # float32 [slabs, 2]
    sums: tl.tensor,  # float32 [rows, 2]
    active: tl.tensor,
    TILE: tl.constexpr,
    VISIT: tl.constexpr,
    AHEAD: tl.constexpr,
) -> None:
    """One launch serves all the bins: a program's number says which is its own."""
    MEDIUM_ROWS: tl.constexpr = TILE // MEDIUM_LANES
    SHORT_ROWS: tl.constexpr = TILE // SHORT_LANES
    program = tl.program_id(0).to(tl.int64)
    first_short = long_end + tl.cdiv(medium_end - long_end, MEDIUM_ROWS)
    if tl.load(active):
        if program < slabs_end:
            _sum_spans(spans, program, slabs_end, entries, term, partials, 1, TILE, VISIT, AHEAD)
        elif program < long_end:
            _sum_spans(spans, program, long_end, entries, term, sums, 1, TILE, VISIT, AHEAD)
        elif program < first_short:
            first = long_end + (program - long_end) * MEDIUM_ROWS
            _sum_spans(spans, first, medium_end, entries, term, sums, MEDIUM_ROWS, MEDIUM_LANES, VISIT, AHEAD)
        else:
            first = medium_end + (program - first_short) * SHORT_ROWS
            _sum_spans(spans, first, short_end, entries, term, sums, SHORT_ROWS, SHORT_LANES, VISIT, AHEAD)


@triton.jit
def add_slabs(
    groups: tl.tensor, partials: tl.tensor, sums: tl.tensor, active: tl.tensor, LANES: tl.constexpr
) -> None:
    """A program adds up the slabs of one row."""
    if tl.load(active):
        group = groups + 4 * tl.program_id(0).to(tl.int64)
        first, count = tl.load(group + FIRST), tl.load(group + COUNT)
        lane, both = tl.arange(0, LANES)[:, None], tl.arange(0, 2)
        totals = tl.zeros((LANES, 2), tl.float32)
        for done in range(0, count, LANES):
            places = 2 * (first + done + lane) + both[None, :]
            totals += tl.load(partials + places, mask=done + lane < count, other=0.0)
        tl.store(sums + 2 * tl.load(group + ROW) + both, tl.sum(totals, axis=0))


@triton.jit(do_not_specialize=["row_count"])
def solve_term(
    sums: tl.tensor,
    penalties: tl.tensor,
    least: tl.tensor,
    current: tl.tensor,
    gains: tl.tensor,
    active: tl.tensor,
    row_count: tl.tensor,
) -> None:
    if tl.load(active):
        rows = tl.program_id(0).to(tl.int64) * GAIN_ROWS + tl.arange(0, GAIN_ROWS)
        real = rows < row_count
        curvatures = tl.load(sums + 2 * rows + 1, mask=real, other=0.0)
        curvatures += tl.load(penalties + rows, mask=real, other=1.0)
        best = tl.load(sums + 2 * rows, mask=real, other=0.0) / curvatures
        best = tl.where(best < least, least, best)
        best = tl.where(tl.abs(best) < NEGLIGIBLE, 0.0, best)
        changes = best - tl.load(current + rows, mask=real, other=0.0)
        tl.store(gains + tl.program_id(0), tl.sum(curvatures * changes * changes))
        tl.store(current + rows, best, mask=real)


@triton.jit
def subtract_scores(
    spans: tl.tensor,
    entries: tl.tuple,
    solved: tl.tuple,  # factors [rows, STRIDE], biases
    fixed: tl.tuple,
    STRIDE: tl.constexpr,
    BIASES: tl.constexpr,
    LANES: tl.constexpr,
    CHUNK: tl.constexpr,
) -> None:
    """A program takes one span, LANES entries by CHUNK coordinates at a time."""
    columns, residuals = entries
    span = spans + 4 * tl.program_id(0).to(tl.int64)
    row, first, count = tl.load(span + ROW), tl.load(span + FIRST), tl.load(span + COUNT)
    lane = tl.arange(0, LANES)
    for done in range(0, count, LANES):
        places, live = first + done + lane, done + lane < count
        column = tl.load(columns + places, mask=live, other=0).to(tl.int64)
        products = tl.zeros((LANES, CHUNK), tl.float32)
        for start in range(0, STRIDE, CHUNK):
            k = start + tl.arange(0, CHUNK)[None, :]
            x = tl.load(solved[0] + row * STRIDE + k, mask=k < STRIDE, other=0.0)
            y = tl.load(fixed[0] + column[:, None] * STRIDE + k, mask=live[:, None] & (k < STRIDE), other=0.0)
            products += x * y
        scores = tl.sum(products, axis=1)
        if BIASES:
            scores += tl.load(solved[1] + row) + tl.load(fixed[1] + column)
        tl.store(residuals + places, tl.load(residuals + places, mask=live) - scores, mask=live)
