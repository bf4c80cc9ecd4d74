"""Cases that ask how fast the GPU is."""

from __future__ import annotations

import statistics
from collections.abc import Mapping
from importlib import import_module
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

import tritonmf as tmf
from benchmarks import sets
from benchmarks.gpu.bench import Bench, Skipped
from benchmarks.gpu.floors import iteration_floor, top_k_floor
from benchmarks.peers import als as peers
from tritonmf.autotune.samples import staircase

ABLATION_ITERATIONS = 3
FORMS: Mapping[str, Mapping[str, Any]] = {
    "ours": {},
    "ours in float32": {"precision": "float32"},
    "gates": {"config": "gates"},
    "gates in float16": {"config": "gates", "precision": "float16"},
    "cumf": {"config": "cumf"},
    "bals": {"config": "bals"},
}

# `implicit` and we each list the best ten items for so many users.
LISTED_USERS = 50_000


def compile_ahead(bench: Bench, name: str, factors: int, **settings: Any) -> dict[str, Any]:
    """Put a fit's kernels in Triton's cache, on a matrix that has rows of every length."""
    data = bench.data("", name) if bench.tiny else staircase(20_000, 64)
    model = bench.model(name, factors, iterations=1, **settings).fit(data, progress=False)
    model.recommend(k=10)
    return {"compile_seconds": model.plan.compile_seconds}


def compile_forms(bench: Bench, factors: int) -> dict[str, Any]:
    return {label: compile_ahead(bench, "als", factors, **settings) for label, settings in FORMS.items()}


def iteration(bench: Bench, name: str, shape: str, factors: int, **settings: Any) -> dict[str, Any]:
    """A whole default fit from host arrays, and its iteration against the floor."""
    data = bench.data(shape, name)
    from_arrays, seconds = bench.timed(
        lambda: tmf.Interactions(data.user_codes, data.item_codes, data.values)
    )
    model = bench.model(name, factors, **settings)
    figures = bench.fit(model, from_arrays)
    return figures | {
        "from_arrays_seconds": seconds + figures["fit_seconds"],
        "floor_seconds": iteration_floor(bench, model),
        "precision": model.plan.precision,
        **({"top_k": _top_k(bench, model)} if model.implicit else {}),
    }


def by_kernel(bench: Bench, name: str, shape: str, factors: int, **settings: Any) -> dict[str, Any]:
    """As `iteration` in a process that has made this fit before, with each kernel's share of an iteration."""
    data, model = bench.data(shape, name), bench.model(name, factors, **settings)
    bench.model(name, factors, iterations=1, **settings).fit(data, progress=False)
    with bench.kernel_seconds() as kernels:
        model.fit(data, progress=False)
    return iteration(bench, name, shape, factors, **settings) | {
        "kernel_seconds": {kernel: total / model.iterations for kernel, total in kernels.most_common()},
        "config": model.plan.config,
    }


def _top_k(bench: Bench, model: Any) -> dict[str, float]:
    """The top 10 for all users, without the items that they have. The first call places the items."""
    model.recommend(model.user_ids[:1], k=10)
    return {
        "seconds": bench.timed(lambda: model.recommend(k=10))[1],
        "floor_seconds": top_k_floor(bench, model),
    }


def ablation(bench: Bench, shape: str, factors: int) -> dict[str, Any]:
    """The published forms and ours."""
    data = bench.data(shape, "als")
    forms: dict[str, dict[str, Any]] = {}

    def measure(label: str, **settings: Any) -> dict[str, Any]:
        model = bench.model("als", factors, iterations=ABLATION_ITERATIONS, **settings)
        forms[label] = bench.fit(model, data) | {"objective": model.loss(data)}
        return model.plan.config

    configs = {label: measure(label, **settings) for label, settings in FORMS.items()}
    measure("bals without reordering", config=configs["bals"] | {"reorder": "none"}, solver="exact")
    return {"forms": forms}


def against_implicit(bench: Bench, shape: str, factors: int) -> dict[str, Any]:
    """Whole fits of one objective from a CSR matrix. `implicit` gets the confidences as its values."""
    if not peers.installed("implicit") or not (bench.tiny or import_module("implicit.gpu").HAS_CUDA):
        raise Skipped("implicit is not installed with its CUDA build")
    data = bench.data(shape, "implicit-als")
    first = bench.model("implicit-als", factors, iterations=1).fit(data, progress=False)
    matrix = sets.as_matrix(data)
    matrix.data = 1 + np.float32(first.plan.alpha) * np.log1p(matrix.data)
    settings = {"confidence": "scaled", "alpha": 1, "regularization": first.plan.regularization}
    ours = bench.model("implicit-als", factors, **settings)
    figures = bench.fit(ours, matrix) | {"objective": ours.loss(matrix)}

    def theirs(part: Any, times: list[float]) -> Any:
        peer = import_module("implicit.als").AlternatingLeastSquares(
            ours.factors,
            settings["regularization"],
            use_gpu=not bench.tiny,
            iterations=ours.iterations,
            random_state=0,
        )
        peer.fit(part, show_progress=False, callback=lambda number, seconds, loss: times.append(seconds))
        return peer

    times: list[float] = []
    with threadpool_limits(1, "blas"):  # as `implicit` asks
        theirs(matrix[:100], [])
        peer, seconds = bench.timed(lambda: theirs(matrix, times))
    users = np.arange(min(LISTED_USERS, data.shape[0]))
    theirs_seen = matrix[users]
    ours_listing, theirs_listing = (
        min(bench.timed(listing)[1] for _ in range(2))
        for listing in (lambda: ours.recommend(users, k=10), lambda: peer.recommend(users, theirs_seen, N=10))
    )
    on_host = peer if bench.tiny else peer.to_cpu()
    scored = tmf.ImplicitALS.from_factors(
        on_host.user_factors, on_host.item_factors, device="cpu", **settings
    )
    return {
        "ours": figures | {"top_k_seconds": ours_listing},
        "implicit": {
            "fit_seconds": seconds,
            "iteration_seconds": statistics.mean(times[1:]),
            "objective": scored.loss(matrix),
            "top_k_seconds": theirs_listing,
        },
    }
