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
def _gather(
    term: tl.tuple, columns: tl.tensor, live: tl.tensor, VISIT: tl.constexpr, PACKED: tl.constexpr
) -> tl.tuple:
    """The columns' leaving, entering and current values, as far as the visit needs them, in one gather."""
    fixed_handover, fixed, packed = term[1], term[2], term[3]
    if VISIT == "again":
        current = tl.load(fixed + columns, mask=live, other=0.0)
        leaving, entering = current, current
    elif VISIT == "first":
        leaving, entering = _unpack(tl.load(fixed_handover + columns, mask=live, other=0))
        current = entering
    elif PACKED:
        places = 2 * columns.to(tl.int64)[:, :, None] + tl.arange(0, 2)
        pairs, rest = tl.split(tl.load(packed + places, mask=live[:, :, None], other=0))
        leaving, entering = _unpack(pairs)
        current = _unpack(rest)[0]
    else:
        leaving, entering = _unpack(tl.load(fixed_handover + columns, mask=live, other=0))
        current = tl.load(fixed + columns, mask=live, other=0.0)
    return leaving, entering, current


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
    PACKED: tl.constexpr,
) -> None:
    """Hand over and sum ROWS spans from `first`. Sums go to each span's slot of `out`."""
    columns, residuals = entries
    span = first + tl.arange(0, ROWS)[:, None].to(tl.int64)
    real = span < end
    rows = tl.load(spans + 4 * span + ROW, mask=real, other=0)
    firsts = tl.load(spans + 4 * span + FIRST, mask=real, other=0)
    counts = tl.load(spans + 4 * span + COUNT, mask=real, other=0).to(tl.int32)
    targets = tl.load(spans + 4 * span + SLOT, mask=real, other=0)
    u_leaving, u_entering = _unpack(tl.load(term[0] + rows))
    lane = tl.arange(0, LANES)[None, :]
    products, squares = tl.zeros((ROWS, LANES), tl.float32), tl.zeros((ROWS, LANES), tl.float32)
    columns, residuals = columns + firsts + lane, residuals + firsts + lane
    for done in range(0, tl.max(counts), LANES):
        live = lane < counts - done
        # Entries are read once in a pass, so they must not push the gathered vectors out of the cache.
        column = tl.load(columns + done, mask=live, other=0, eviction_policy="evict_first")
        r = tl.load(residuals + done, mask=live, other=0.0, eviction_policy="evict_first")
        v_leaving, v_entering, v = _gather(term, column, live, VISIT, PACKED)
        if VISIT != "again":
            r += u_entering * v_entering - u_leaving * v_leaving
            tl.store(residuals + done, r, mask=live, eviction_policy="evict_first")
        products += r * v
        squares += v * v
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
    term: tl.tuple,  # the rows' handover; the columns' handover, current values, and both in 16 bytes
    partials: tl.tensor,  # float32 [slabs, 2]
    sums: tl.tensor,  # float32 [rows, 2]
    active: tl.tensor,
    TILE: tl.constexpr,
    VISIT: tl.constexpr,
    PACKED: tl.constexpr,
) -> None:
    """One launch serves all the bins. Programs take its tasks in turn, and a task's number says its bin."""
    MEDIUM_ROWS: tl.constexpr = TILE // MEDIUM_LANES
    SHORT_ROWS: tl.constexpr = TILE // SHORT_LANES
    first_short = long_end + tl.cdiv(medium_end - long_end, MEDIUM_ROWS)
    tasks = first_short + tl.cdiv(short_end - medium_end, SHORT_ROWS)
    for task in range(tl.program_id(0), tl.where(tl.load(active), tasks, 0), tl.num_programs(0)):
        if task < long_end:
            out = partials if task < slabs_end else sums
            _sum_spans(spans, task, long_end, entries, term, out, 1, TILE, VISIT, PACKED)
        elif task < first_short:
            first = long_end + (task - long_end) * MEDIUM_ROWS
            _sum_spans(
                spans, first, medium_end, entries, term, sums, MEDIUM_ROWS, MEDIUM_LANES, VISIT, PACKED
            )
        else:
            first = medium_end + (task - first_short) * SHORT_ROWS
            _sum_spans(spans, first, short_end, entries, term, sums, SHORT_ROWS, SHORT_LANES, VISIT, PACKED)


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
