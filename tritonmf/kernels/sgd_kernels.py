"""SGD's two schedules (CuMF_SGD: Xie, Tan, Fong and Liang, HPDC 2017), for the steps of `protocols/sgd.py`:

    e = value − b − c − x·y         x ← keep·(x + rate·e·y)         b ← bias_keep·(b + bias_rate·e)

A program steps one sample in each of its lanes at a time. A side is (factors [rows, stride] in float32 or
float16, biases [rows], rates [rows, 4]), and all arithmetic is in float32.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from tritonmf.layout import samples
from tritonmf.protocols import sgd

USER, ITEM, VALUE = map(tl.constexpr, (samples.USER, samples.ITEM, samples.VALUE))
RATE, KEEP, BIAS_RATE, BIAS_KEEP = map(tl.constexpr, (sgd.RATE, sgd.KEEP, sgd.BIAS_RATE, sgd.BIAS_KEEP))


class Form(NamedTuple):
    """The variant of the step, known at compile time."""

    lanes: int
    stride: int
    width: int  # the power of two that holds the stride
    biases: bool
    nonnegative: bool
    atomic: bool


@triton.jit
def _read_samples(records: tl.tensor, places: tl.tensor, live: tl.tensor) -> tl.tuple:
    user = tl.load(records + 3 * places + USER, mask=live, other=0)
    item = tl.load(records + 3 * places + ITEM, mask=live, other=0)
    value = tl.load(records + 3 * places + VALUE, mask=live, other=0)
    return user, item, value.to(tl.float32, bitcast=True)


@triton.jit
def _cells(factors: tl.tensor, rows: tl.tensor, live: tl.tensor, form: tl.constexpr) -> tl.tuple:
    """The rows' addresses [lanes, width], and which of them exist."""
    k = tl.arange(0, form.width)
    return factors + rows[:, None] * form.stride + k[None, :], live[:, None] & (k < form.stride)[None, :]


@triton.jit
def _gather(side: tl.tuple, rows: tl.tensor, live: tl.tensor, form: tl.constexpr) -> tl.tuple:
    """Vectors, biases and their rates. L1 is bypassed: it would keep a hot row stale for good."""
    factors, biases, rates = side
    cells, real = _cells(factors, rows, live, form)
    vectors = tl.load(cells, mask=real, other=0.0, cache_modifier=".cg").to(tl.float32)
    rate = tl.load(rates + 4 * rows + RATE)
    bias, bias_rate = tl.zeros_like(rate), tl.zeros_like(rate)
    if form.biases:
        bias = tl.load(biases + rows, cache_modifier=".cg")
        bias_rate = tl.load(rates + 4 * rows + BIAS_RATE)
    return vectors, bias, rate, bias_rate


@triton.jit
def _write(cells: tl.tensor, old: tl.tensor, new: tl.tensor, mask: tl.tensor, form: tl.constexpr) -> None:
    if form.atomic:
        tl.atomic_add(cells, (new - old).to(cells.dtype.element_ty), mask=mask, sem="relaxed")
    else:
        tl.store(cells, new.to(cells.dtype.element_ty), mask=mask)


@triton.jit
def _move(
    side: tl.tuple,
    rows: tl.tensor,
    live: tl.tensor,
    gathered: tl.tuple,
    others: tl.tensor,
    errors: tl.tensor,
    form: tl.constexpr,
) -> None:
    factors, biases, rates = side
    vectors, bias, rate, bias_rate = gathered
    keep = tl.load(rates + 4 * rows + KEEP)
    moved = keep[:, None] * (vectors + (rate * errors)[:, None] * others)
    if form.nonnegative:
        moved = tl.where(moved < 0, 0.0, moved)  # unlike a maximum, this lets NaN through to be seen
    cells, real = _cells(factors, rows, live, form)
    _write(cells, vectors, moved, real, form)
    if form.biases:
        moved_bias = tl.load(rates + 4 * rows + BIAS_KEEP) * (bias + bias_rate * errors)
        _write(biases + rows, bias, moved_bias, live, form)


@triton.jit
def _step(
    sample: tl.tuple,
    live: tl.tensor,
    users: tl.tuple,
    items: tl.tuple,
    gain_limit: tl.tensor,
    form: tl.constexpr,
) -> None:
    user, item, value = sample
    user, item = user.to(tl.int64), item.to(tl.int64)
    of_user = _gather(users, user, live, form)
    of_item = _gather(items, item, live, form)
    x, user_bias, user_rate, user_bias_rate = of_user
    y, item_bias, item_rate, item_bias_rate = of_item
    errors = value - user_bias - item_bias - tl.sum(x * y, axis=1)
    gains = tl.sum(user_rate[:, None] * (y * y) + item_rate[:, None] * (x * x), axis=1)
    gains += (user_rate + item_rate) * tl.abs(errors) + user_bias_rate + item_bias_rate
    errors /= tl.maximum(gains / gain_limit, 1.0)
    _move(users, user, live, of_user, y, errors, form)
    _move(items, item, live, of_item, x, errors, form)


@triton.jit(do_not_specialize=["run_count", "lanes"])
def hogwild_epoch(
    records: tl.tensor,
    runs: tl.tensor,  # int64 [run_count, 2]
    run_count: tl.tensor,
    lanes: tl.tensor,  # how many of a program's lanes may be used
    users: tl.tuple,
    items: tl.tuple,
    gain_limit: tl.tensor,
    form: tl.constexpr,
) -> None:
    """Programs take runs of consecutive samples in turn, so the grid's size sets the samples in flight."""
    lane = tl.arange(0, form.lanes)
    for run in range(tl.program_id(0).to(tl.int64), run_count, tl.num_programs(0)):
        first = tl.load(runs + 2 * run)
        count = (tl.load(runs + 2 * run + 1) - first).to(tl.int32)
        live = (lane < lanes) & (lane < count)
        sample = _read_samples(records, first + lane, live)
        for done in range(0, count, lanes):
            # Reading the next samples now leaves one wait for memory in a step, instead of two.
            coming = (lane < lanes) & (done + lanes + lane < count)
            upcoming = _read_samples(records, first + done + lanes + lane, coming)
            _step(sample, live, users, items, gain_limit, form)
            sample, live = upcoming, coming


@triton.jit(do_not_specialize=["workers"])
def wavefront_wave(
    records: tl.tensor,
    blocks: tl.tensor,  # int64 [workers, 2]
    workers: tl.tensor,
    users: tl.tuple,
    items: tl.tuple,
    gain_limit: tl.tensor,
    form: tl.constexpr,
) -> None:
    """Each lane is a worker that steps through its own block. No program ever waits for another."""
    worker = tl.program_id(0) * form.lanes + tl.arange(0, form.lanes)
    firsts = tl.load(blocks + 2 * worker, mask=worker < workers, other=0)
    counts = tl.load(blocks + 2 * worker + 1, mask=worker < workers, other=0) - firsts
    sample = _read_samples(records, firsts, counts > 0)
    for done in range(tl.max(counts)):
        upcoming = _read_samples(records, firsts + done + 1, done + 1 < counts)
        _step(sample, done < counts, users, items, gain_limit, form)
        tl.debug_barrier()  # a bias is written by one thread, and the next step may read it in another
        sample = upcoming
