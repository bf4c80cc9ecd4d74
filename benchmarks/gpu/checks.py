"""Cases that ask whether the GPU's results are right."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import torch

import tritonmf as tmf
from benchmarks import sets
from benchmarks.gpu.bench import MODELS, TINY_SHAPE, Bench, Skipped
from benchmarks.row_problems import TOLERANCES, RowProblem, als_kernels, border_lengths
from benchmarks.tile_problems import USES, tile_problem
from tritonmf.autotune.samples import without_values
from tritonmf.cpu.threads import thread_count
from tritonmf.kernels.launching import recorded

# How far a GPU's objective may be from the CPU's. SGD's depends on the order of its updates.
AGREEMENT = {"als": 0.005, "implicit-als": 0.005, "ccd": 0.005, "sgd": 0.03}


def verdict(passed: bool, **figures: Any) -> dict[str, Any]:
    return {"status": "ok" if passed else "failed", **figures}


def row_kernels(bench: Bench, variant: str, factors: int, **settings: str) -> dict[str, Any]:
    """Every row against the reference; then many programs at once, which must repeat bit for bit."""
    config = {"long_entries": 32, "slab_entries": 32} if bench.tiny else "heuristic"
    kernels = als_kernels(
        bench.backend.hardware, variant, 8 if bench.tiny else factors, **{"config": config} | settings
    )
    tolerance = TOLERANCES[kernels.case.precision] / 20
    return _alone_and_together(
        bench, RowProblem.random(kernels, border_lengths(kernels), bench.backend.device, tolerance=tolerance)
    )


def tile_kernels(bench: Bench, use: str, variant: str, factors: int, **settings: str) -> dict[str, Any]:
    """As `row_kernels`, for one use of tiles, whose kernels must have run."""
    backend = bench.backend
    problem = tile_problem(
        backend.hardware, use, variant, 8 if bench.tiny else factors, backend.device, **settings
    )
    with recorded() as launches:
        result = _alone_and_together(bench, problem)
    return (
        result
        if USES[use][1] <= {call.name for call in launches}
        else verdict(False, error="no tile was taken")
    )


def _alone_and_together(bench: Bench, problem: RowProblem) -> dict[str, Any]:
    kernels, tolerance = problem.kernels, TOLERANCES[problem.kernels.case.precision]
    with bench.backend.session():
        error = problem.error()
        alone = problem.solved().factors
        copies = 2 if bench.tiny else max(2, 2**28 // (problem.rows.entry_count * kernels.stride))
        together = problem.repeated(copies).solved(in_place=True).factors.view(copies, *alone.shape)
    # A library may factor a large batch by another algorithm than a small one.
    spread = float((together - alone).abs().max() / alone.abs().max())
    repeats = spread < tolerance if kernels.by_cholesky else spread == 0
    return verdict(error < tolerance and repeats, error=error, copies=copies, spread=spread)


def same_as_cpu(bench: Bench, name: str, data: str) -> dict[str, Any]:
    """A default fit's objective and quality, and its top 10, on the GPU and on the CPU."""
    if bench.tiny:
        train = test = bench.data(data, name)
    elif sets.available(data):
        train, test = sets.load(data, name == "implicit-als")
    else:
        raise Skipped(f"{data} is not under TRITONMF_DATA")
    ours, cpus = (
        bench.model(name, 64, device=device).fit(train, progress=False) for device in (bench.device, "cpu")
    )
    figures = {
        place: {"objective": model.loss(train), **model.evaluate(test, k=20)}
        for place, model in (("gpu", ours), ("cpu", cpus))
    }
    gap = figures["gpu"]["objective"] / figures["cpu"]["objective"] - 1
    scores = [
        tmf.ImplicitALS.from_factors(cpus.user_factors, cpus.item_factors, device=device)
        .recommend(k=10)
        .scores
        for device in (bench.device, "cpu")
    ]
    same_lists = bool(np.allclose(*scores, rtol=1e-4, atol=1e-6))
    return verdict(abs(gap) < AGREEMENT[name] and same_lists, gap=gap, same_lists=same_lists, **figures)


def streamed(bench: Bench, name: str) -> dict[str, Any]:
    """The same fit, resident and under a limit of a third of what that took."""
    data, device = bench.data("netflix", name), bench.backend.device

    def fit(limit: int | None) -> dict[str, Any]:
        model = bench.model(name, 64, iterations=3, memory_limit=limit)
        if not bench.tiny:
            torch.cuda.reset_peak_memory_stats(device)
        figures = bench.fit(model, data)
        peak = 0 if bench.tiny else torch.cuda.max_memory_allocated(device)
        return figures | {
            "peak_bytes": peak,
            "placement": model.plan.placement,
            "objective": model.loss(data),
        }

    resident = fit(None)
    limit = 1 << 30 if bench.tiny else resident["peak_bytes"] // 3
    limited = fit(limit)
    gap = limited["objective"] / resident["objective"] - 1
    passed = abs(gap) < AGREEMENT[name] and limited["peak_bytes"] <= limit
    return verdict(passed, gap=gap, limit=limit, resident=resident, streamed=limited)


def past_two_to_the_31(bench: Bench) -> dict[str, Any]:
    """A fit of 2.2 billion clicks must score its last entries as high as its first, and far above chance."""
    shape = TINY_SHAPE if bench.tiny else (4_000_000, 40_000, 2**31 + 2**25)
    if psutil.virtual_memory().total < 32 * shape[2]:
        raise Skipped(f"needs {32 * shape[2] >> 30} GiB of host memory")
    data = without_values(tmf.datasets.synthetic(shape, device=bench.device))
    model = bench.model("implicit-als", 32, iterations=3)
    figures = bench.fit(model, data)
    first, last = slice(None, 1 << 20), slice(-(1 << 20), None)
    users, items = data.user_codes, data.item_codes
    scores = {
        "first": model.predict(users[first], items[first]),
        "last": model.predict(users[last], items[last]),
        "chance": model.predict(users[last], np.arange(len(users[last])) % shape[1]),
    }
    means = {name: float(some.mean()) for name, some in scores.items()}
    passed = abs(means["last"] / means["first"] - 1) < 0.1 and means["last"] > 2 * means["chance"]
    return verdict(passed, entries=len(data), placement=model.plan.placement, **means, **figures)


def _touch_rows(bench: Bench) -> None:
    for variant in ("biases", "weighted"):
        for factors, method in ((100, "cg"), (200, "cg"), (33, "exact"), (100, "subspace")):
            config = {"long_entries": 160, "slab_entries": 96}
            kernels = als_kernels(bench.backend.hardware, variant, factors, config, method=method)
            problem = RowProblem.random(kernels, border_lengths(kernels), bench.backend.device, tolerance=0.1)
            problem.solved(in_place=True)


def _touch_tiles(bench: Bench) -> None:
    for variant, use in product(("biases", "weighted"), USES):
        factors = 8 if bench.tiny else 50
        tile_problem(bench.backend.hardware, use, variant, factors, bench.backend.device).solved(
            in_place=True
        )


def _touch_fits(bench: Bench) -> None:
    data = tmf.datasets.synthetic(TINY_SHAPE if bench.tiny else (300, 200, 6000), device="cpu")
    for name in MODELS:
        bench.model(name, 33, iterations=1).fit(data, progress=False).recommend(k=5)


# Small work for a sanitizer to watch. Together they launch every kernel.
SANITIZED = {"rows": _touch_rows, "tiles": _touch_tiles, "fits": _touch_fits}


def touch(part: str, device: str) -> None:
    bench = Bench(device)
    with bench.backend.session():
        SANITIZED[part](bench)


def sanitize(bench: Bench, tool: str, part: str) -> dict[str, Any]:
    code = f"from {__name__} import touch; touch({part!r}, {bench.device!r})"
    program = shutil.which("compute-sanitizer")
    if program is None and not bench.tiny:
        raise Skipped("compute-sanitizer is not on the PATH")
    watcher = [] if bench.tiny else [str(program), "--tool", tool, "--error-exitcode", "1"]
    # torch's own allocator would hide a read past one tensor inside a larger block.
    return _command(bench, [*watcher, sys.executable, "-c", code], PYTORCH_NO_CUDA_MEMORY_CACHING="1")


def test_suite(bench: Bench) -> dict[str, Any]:
    folders = [
        f"tests/{name}" for name in ("kernels", "tiles", "models", "serving", "solvers", "scale", "tuning")
    ]
    options = ["--collect-only"] if bench.tiny else ["-k", "cuda", "-n", str(thread_count() // 2)]
    return _command(bench, [sys.executable, "-m", "pytest", "-q", "--tb=line", *folders, *options])


def _command(bench: Bench, command: list[str], **environment: str) -> dict[str, Any]:
    done = subprocess.run(
        command,
        cwd=Path(__file__).parents[2],
        env=os.environ | environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=bench.allowance - 15,
    )
    return verdict(done.returncode == 0, output=done.stdout.splitlines()[-60 if done.returncode else -1 :])
