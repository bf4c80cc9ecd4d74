"""Cases that ask how fast the GPU is."""

from __future__ import annotations

from importlib import import_module
from typing import Any

import numpy as np

import tritonmf as tmf
from benchmarks import sets
from benchmarks.gpu.bench import Bench, Skipped
from benchmarks.gpu.floors import iteration_floor, top_k_floor
from benchmarks.peers import als as peers

ABLATION_ITERATIONS = 4


def iteration(bench: Bench, name: str, shape: str, factors: int) -> dict[str, Any]:
    """An iteration against its floor, each kernel's share of it, and a whole default fit from host arrays."""
    data = bench.data(shape, name)
    bench.model(name, factors, iterations=1).fit(data, progress=False)
    with bench.kernel_seconds() as kernels:
        bench.model(name, factors, iterations=2).fit(data, progress=False)
    columns = data.users, data.items, data.values
    from_arrays, seconds = bench.timed(lambda: tmf.Interactions(*columns))
    model = bench.model(name, factors)
    figures = bench.fit(model, from_arrays)
    floor = iteration_floor(bench, model)
    return figures | {
        "from_arrays_seconds": seconds + figures["fit_seconds"],
        "floor_seconds": floor,
        "over_floor": figures["iteration_seconds"] / floor,
        "kernel_seconds": {kernel: total / 2 for kernel, total in kernels.most_common()},
        "precision": model.plan.precision,
        "config": model.plan.config,
    }


def top_k(bench: Bench, shape: str, factors: int) -> dict[str, Any]:
    """The top 10 for all users of a trained model, without the items that they have."""
    model = bench.model("implicit-als", factors, iterations=4).fit(
        bench.data(shape, "implicit-als"), progress=False
    )
    seconds = min(bench.timed(lambda: model.recommend(k=10))[1] for _ in range(3))
    floor = top_k_floor(bench, model)
    return {"seconds": seconds, "floor_seconds": floor, "over_floor": seconds / floor}


def ablation(bench: Bench, shape: str, factors: int) -> dict[str, Any]:
    """The published forms and ours. `ratio` is a form's time over ours."""
    data = bench.data(shape, "als")
    forms: dict[str, dict[str, Any]] = {}

    def measure(label: str, **settings: Any) -> dict[str, Any]:
        model = bench.model("als", factors, iterations=ABLATION_ITERATIONS, **settings)
        forms[label] = bench.fit(model, data) | {"objective": model.loss(data)}
        forms[label]["ratio"] = forms[label]["iteration_seconds"] / forms["ours"]["iteration_seconds"]
        return model.plan.config

    measure("ours")
    measure("ours in float32", precision="float32")
    measure("gates", config="gates")
    measure("gates in float16", config="gates", precision="float16")
    measure("cumf", config="cumf")
    bals = measure("bals", config="bals")
    measure("bals without reordering", config=bals | {"reorder": "none"}, solver="exact")
    return forms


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

    def theirs(iterations: int) -> Any:
        peer = import_module("implicit.als").AlternatingLeastSquares(
            ours.factors,
            settings["regularization"],
            use_gpu=not bench.tiny,
            iterations=iterations,
            random_state=0,
        )
        peer.fit(matrix, show_progress=False)
        return peer

    theirs(1)
    _, once = bench.timed(lambda: theirs(1))
    peer, seconds = bench.timed(lambda: theirs(ours.iterations))
    peer = peer if bench.tiny else peer.to_cpu()
    scored = tmf.ImplicitALS.from_factors(
        peer.user_factors, peer.item_factors, device=bench.device, **settings
    )
    each = (seconds - once) / (ours.iterations - 1)
    return {
        "ours": figures,
        "implicit": {"fit_seconds": seconds, "iteration_seconds": each, "objective": scored.loss(matrix)},
        "fit_ratio": seconds / figures["fit_seconds"],
        "iteration_ratio": each / figures["iteration_seconds"],
    }


def tune(bench: Bench, name: str, shape: str, factors: int) -> dict[str, Any]:
    """The winner goes to the user's cache, from which `tritonmf configs export` takes it."""
    model = bench.model(name, factors, config=None)
    budget, trials = bench.allowance - 40, 2 if bench.tiny else None
    run = tmf.autotune.tune(
        bench.data(shape, name), model=model, budget=budget, trials=trials, progress=False
    )
    return {"run": run.id, "trials": sum(len(case.trials) for case in run.cases), "results": run.results}
