"""LIBMF (Chin, Zhuang, Juan and Lin), through the shared library that TRITONMF_LIBMF names.

PyPI's build has no SIMD, so docs/sgd-ccd.md builds one with AVX.
"""

from __future__ import annotations

import ctypes
import os
import time
from collections.abc import Callable
from ctypes import POINTER, c_bool, c_float, c_int, c_longlong, c_void_p
from dataclasses import dataclass
from functools import cache

import numpy as np

from tritonmf.cpu.threads import thread_count
from tritonmf.data.interactions import Interactions

VARIABLE = "TRITONMF_LIBMF"

# Ratings for arrays of the training data's user and item codes.
Predictor = Callable[[np.ndarray, np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Settings:
    """The defaults are LIBMF's, but for `factors`. `regularization` is λ in λ·n‖x‖², in the values' units."""

    factors: int = 64
    iterations: int = 20
    regularization: float = 0.1
    learning_rate: float = 0.1
    bins: int = 20


class _Problem(ctypes.Structure):
    _fields_ = (("users", c_int), ("items", c_int), ("entries", c_longlong), ("samples", c_void_p))


class _Parameters(ctypes.Structure):
    _fields_ = (
        *((name, c_int) for name in ("loss", "factors", "threads", "bins", "iterations")),
        *((name, c_float) for name in ("user_l1", "user_l2", "item_l1", "item_l2", "rate")),
        *((name, c_bool) for name in ("nonnegative", "quiet", "copy_data")),
    )


class _Model(ctypes.Structure):
    _fields_ = (
        *((name, c_int) for name in ("loss", "users", "items", "factors")),
        ("mean", c_float),
        *((name, POINTER(c_float)) for name in ("user_factors", "item_factors")),
    )


def available() -> bool:
    return VARIABLE in os.environ


@cache
def _library() -> ctypes.CDLL:
    library = ctypes.CDLL(os.environ[VARIABLE])
    library.mf_train.argtypes, library.mf_train.restype = (POINTER(_Problem), _Parameters), POINTER(_Model)
    return library


def fit(train: Interactions, settings: Settings) -> tuple[Predictor, float]:
    """A fitted model and the seconds that `mf_train` took, on as many threads as tritonmf uses."""
    samples = np.rec.fromarrays([train.user_codes, train.item_codes, train.values], formats="i4,i4,f4")
    problem = _Problem(*train.shape, len(samples), samples.ctypes.data)
    threads = thread_count()
    parameters = _Parameters(
        factors=settings.factors,
        threads=threads,
        bins=max(settings.bins, 2 * threads + 1),
        iterations=settings.iterations,
        user_l2=settings.regularization,
        item_l2=settings.regularization,
        rate=settings.learning_rate,
        quiet=True,
        copy_data=True,  # without the copy it has to undo its shuffle afterwards
    )
    library = _library()
    started = time.perf_counter()
    pointer = library.mf_train(problem, parameters)
    seconds = time.perf_counter() - started
    model, mean = pointer.contents, pointer.contents.mean
    users = np.ctypeslib.as_array(model.user_factors, (model.users, model.factors)).copy()
    items = np.ctypeslib.as_array(model.item_factors, (model.items, model.factors)).copy()
    library.mf_destroy_model(ctypes.byref(pointer))

    def predict(user_codes: np.ndarray, item_codes: np.ndarray) -> np.ndarray:
        # A row with no entries holds NaN, for which LIBMF answers with the mean.
        return np.nan_to_num(np.einsum("ef,ef->e", users[user_codes], items[item_codes]), nan=mean)

    return predict, seconds
