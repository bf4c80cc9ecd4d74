"""`implicit`, irspack and cmfrec, set up to minimise the same objectives as ours.

The implicit-feedback ones take a CSR matrix of confidences, and return (user factors, item factors).
"""

from __future__ import annotations

import contextlib
import io
from importlib.util import find_spec
from typing import Any

from threadpoolctl import ThreadpoolController

from tritonmf.cpu.threads import thread_count


def installed(name: str) -> bool:
    return find_spec(name) is not None


def _one_blas_thread() -> Any:
    """`implicit` asks for this: BLAS threads inside its own would fight them."""
    return ThreadpoolController().limit(limits=1, user_api="blas")


def implicit_model(confidences: Any, factors: int, regularization: float, iterations: int) -> Any:
    from implicit.cpu.als import AlternatingLeastSquares

    with _one_blas_thread():
        model = AlternatingLeastSquares(
            factors, regularization, iterations=iterations, num_threads=thread_count(), random_state=0
        )
        model.fit(confidences, show_progress=False)
    return model


def implicit(confidences: Any, factors: int, regularization: float, iterations: int) -> tuple[Any, Any]:
    model = implicit_model(confidences, factors, regularization, iterations)
    return model.user_factors, model.item_factors


def irspack(extra: Any, factors: int, regularization: float, iterations: int) -> tuple[Any, Any]:
    """`extra` holds each confidence less 1."""
    from irspack import IALSRecommender

    settings = {"alpha0": 1.0, "nu": 0.0, "loss_type": "ORIGINAL", "n_threads": thread_count()}
    with contextlib.redirect_stdout(io.StringIO()):  # It always draws a progress bar.
        model = IALSRecommender(
            extra, factors, reg=regularization, train_epochs=iterations, **settings
        ).learn()
    return model.get_user_embedding(), model.get_item_embedding()


def cmfrec(ratings: Any, factors: int, regularization: float, iterations: int) -> tuple[Any, ...]:
    """From a COO matrix: the mean, both sides' biases, then both sides' factors. λ is scaled by count."""
    from cmfrec import CMF

    speed = {"finalize_chol": False, "precompute_for_predictions": False, "nthreads": thread_count()}
    with _one_blas_thread():
        model = CMF(k=factors, lambda_=regularization, scale_lam=True, niter=iterations, **speed).fit(ratings)
    return model.glob_mean_, model.user_bias_, model.item_bias_, model.A_, model.B_
