"""The CPU's SGD kernels, for the steps of `protocols/sgd.py`.

Neighbours in a shuffled tile rarely share a row, so the processor overlaps several steps by itself.
"""

from __future__ import annotations

import math
from functools import cache
from typing import Any

import numpy as np

from tritonmf.configs.case import Case, Hardware
from tritonmf.configs.cpu_sgd import Config
from tritonmf.cpu.jit import kernel
from tritonmf.cpu.sgd_samples import arrange
from tritonmf.cpu.simd import LANES, at, fma, load, maximum, padded, prefetch, put, splat, store, total
from tritonmf.cpu.threads import run_chunks, thread_count
from tritonmf.layout.rows import CompressedRows
from tritonmf.layout.samples import ITEM, USER, VALUE, Grid, Samples, hogwild, wavefront
from tritonmf.protocols.sgd import BIAS_KEEP, BIAS_RATE, KEEP, RATE, Epoch, Learner

ZERO = np.float32(0)

# Up to this stride a kernel is compiled with its loops unrolled; one more kernel serves all above.
LONGEST_UNROLLED = 128

# The most samples × stride in one call, so that Ctrl-C is seen within a second.
LARGEST_CALL = 1 << 29

# A Hogwild run: long enough that prefetching, which stops at its end, covers nearly all of it.
RUN_SAMPLES = 2048


@cache
def _compiled(unrolled: int, nonnegative: bool) -> Any:
    @kernel
    def run_spans(
        records: np.ndarray,
        values: np.ndarray,
        users: np.ndarray,
        user_biases: np.ndarray,
        user_rates: np.ndarray,
        items: np.ndarray,
        item_biases: np.ndarray,
        item_rates: np.ndarray,
        gain_limit: float,
        ahead: int,
        spans: np.ndarray,
    ) -> None:
        stride = unrolled if unrolled else users.shape[1]
        zero = splat(ZERO)
        for span in range(len(spans)):
            end = at(spans, 2 * span + 1)
            for sample in range(at(spans, 2 * span), end):
                if ahead and sample + ahead < end:
                    later = 3 * (sample + ahead)
                    for k in range(0, min(stride, LONGEST_UNROLLED), LANES):
                        prefetch(users, at(records, later + USER) * stride + k)
                        prefetch(items, at(records, later + ITEM) * stride + k)
                user, item = at(records, 3 * sample + USER), at(records, 3 * sample + ITEM)
                user_rate, item_rate = at(user_rates, 4 * user + RATE), at(item_rates, 4 * item + RATE)
                user_bias_rate = at(user_rates, 4 * user + BIAS_RATE)
                item_bias_rate = at(item_rates, 4 * item + BIAS_RATE)
                user_bias, item_bias = at(user_biases, user), at(item_biases, item)

                products = x_squares = y_squares = zero
                for k in range(0, stride, LANES):
                    x, y = load(users, user * stride + k), load(items, item * stride + k)
                    products = fma(x, y, products)
                    x_squares, y_squares = fma(x, x, x_squares), fma(y, y, y_squares)
                error = at(values, 3 * sample + VALUE) - user_bias - item_bias - total(products)
                gain = total(fma(splat(user_rate), y_squares, splat(item_rate) * x_squares))
                gain += (user_rate + item_rate) * abs(error) + user_bias_rate + item_bias_rate
                if gain > gain_limit:
                    error *= gain_limit / gain

                user_step, user_keep = splat(user_rate * error), splat(at(user_rates, 4 * user + KEEP))
                item_step, item_keep = splat(item_rate * error), splat(at(item_rates, 4 * item + KEEP))
                user_bias = at(user_rates, 4 * user + BIAS_KEEP) * (user_bias + user_bias_rate * error)
                item_bias = at(item_rates, 4 * item + BIAS_KEEP) * (item_bias + item_bias_rate * error)
                for k in range(0, stride, LANES):
                    x, y = load(users, user * stride + k), load(items, item * stride + k)
                    x, y = user_keep * fma(user_step, y, x), item_keep * fma(item_step, x, y)
                    if nonnegative:
                        x, y = maximum(zero, x), maximum(zero, y)
                    store(users, user * stride + k, x)
                    store(items, item * stride + k, y)
                put(user_biases, user, user_bias)
                put(item_biases, item, item_bias)

    return run_spans


class Kernels:
    def __init__(self, case: Case, config: Config, hardware: Hardware) -> None:
        self.case, self.config = case, config
        self.stride = padded(case.factors)
        self._kernel = _compiled(self.stride if self.stride <= LONGEST_UNROLLED else 0, case.nonnegative)

    def arrange(self, rows: CompressedRows, seed: int) -> Samples:
        workers = 1
        if self.case.method == "wavefront":
            fewest = math.sqrt(rows.entry_count * self.stride / LARGEST_CALL)
            workers = self.config.workers * max(math.ceil(fewest / self.config.workers), 1)
        return arrange(rows, Grid.fitting(rows, workers, self.config.band_rows, self.config.laps), seed)

    def run_epoch(self, samples: Samples, users: Learner, items: Learner, epoch: Epoch) -> None:
        records = samples.records.numpy()
        limits = np.float32(epoch.gain_limit), self.config.prefetch_samples
        arguments = records, records.view(np.float32), *_arrays(users), *_arrays(items), *limits

        def run_together(shares: Any) -> None:
            run_chunks(lambda share: self._kernel(*arguments, shares[share]), len(shares))

        if self.case.method == "wavefront":
            for wave in wavefront(samples, epoch.seed, epoch.number).numpy():
                run_together(wave)
        else:
            runs = hogwild(samples, RUN_SAMPLES, epoch.seed, epoch.number).numpy()
            shares = max(4 * thread_count(), math.ceil(len(records) * self.stride / LARGEST_CALL))
            run_together(np.array_split(runs, shares))


def _arrays(learner: Learner) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Absent biases are zeros, which their rates of 0 keep so."""
    biases = np.zeros(len(learner.factors), np.float32) if learner.biases is None else learner.biases.numpy()
    return learner.factors.numpy(), biases, learner.rates.numpy()
