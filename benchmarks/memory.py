"""The memory planner's estimates against measured peaks, and an ALS fit's bytes for each entry (Linux).

    python -m benchmarks.memory [--scale 0.2] [--device cpu] [--full] [--only WORDS]

Each case fits the Netflix shape times `scale` at 64 factors, in fresh processes, from shuffled int32 and
float32 arrays. The peak is how far a process's resident memory rises during `fit`; on a GPU, how far
torch's allocations do. The bytes for each entry also count what `Interactions` adds to the arrays.
Resident memory includes mapped files' pages, which the system can take back; private memory does not.
`--full` adds two of the cases on all 99 million entries.
"""

import argparse
import multiprocessing
import os
import re
import tempfile
import threading
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist

import tritonmf as tmf
from benchmarks.harness import store
from tritonmf.cpu.threads import load_scipy_blas

COLUMNS = ("users", "items", "values")
ENTRY_BYTES = 12
SAMPLING_SECONDS = 0.0005


@dataclass(frozen=True)
class Case:
    model: str
    limit: float | None = None  # as a share of the data's bytes
    processes: int = 1
    settings: dict = field(default_factory=dict)
    values: bool = True
    times: bool = False


CASES = {
    "ALS": Case("ALS"),
    "ALS, with times": Case("ALS", times=True),
    "ALS, reordered": Case("ALS", settings={"config": {"reorder": "both"}}),
    "ALS, 250 factors": Case("ALS", settings={"factors": 250}),
    "ImplicitALS": Case("ImplicitALS"),
    "ImplicitALS, no values": Case("ImplicitALS", values=False),
    "SGD": Case("SGD"),
    "CCD": Case("CCD"),
    "ALS, limit 1": Case("ALS", 1.0),
    "ALS, limit 0.25": Case("ALS", 0.25),
    "ImplicitALS, limit 1": Case("ImplicitALS", 1.0),
    "SGD, limit 1": Case("SGD", 1.0),
    "SGD, limit 0.25": Case("SGD", 0.25),
    "CCD, limit 1": Case("CCD", 1.0),
    "ALS, 2 processes": Case("ALS", processes=2),
    "SGD, 2 processes": Case("SGD", processes=2),
}
FULL_SIZE = ("ALS", "ALS, limit 0.25")


def status(name):
    return 1024 * int(re.findall(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def host_peaks(run):
    """The result, the rise of all resident memory (exact), and that of private memory (sampled)."""
    Path("/proc/self/clear_refs").write_text("5")
    private, resident, done = [status("RssAnon")], status("VmHWM"), threading.Event()

    def sample():
        while not done.wait(SAMPLING_SECONDS):
            private[1:] = [max(private[-1], status("RssAnon"))]

    sampler = threading.Thread(target=sample)
    sampler.start()
    try:
        result = run()
    finally:
        done.set()
        sampler.join()
    return result, status("VmHWM") - resident, private[-1] - private[0]


def measure(case, folder, device, rank):
    group = None
    if case.processes > 1:
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        meeting = dist.FileStore(str(folder / f"meeting-{case.model}"), case.processes)
        dist.init_process_group("gloo", store=meeting, rank=rank, world_size=case.processes)
        group = dist.group.WORLD
    users, items, values = (np.load(folder / f"{name}.npy") for name in COLUMNS)
    columns = users, items, values if case.values else None, np.arange(len(users)) if case.times else None
    limit = case.limit and int(case.limit * ENTRY_BYTES * len(users))

    def fit(data, limit):
        settings = {"iterations": 1, "device": device, "memory_limit": limit} | case.settings
        return getattr(tmf, case.model)(**settings).fit(data, group=group).plan

    # Loading the kernels and libraries takes memory, which is no part of a fit.
    load_scipy_blas()
    fit(tmf.Interactions(*(None if part is None else part[:1000] for part in columns)), limit and 1 << 19)
    before = status("RssAnon")
    data = tmf.Interactions(*columns)
    ids = status("RssAnon") - before
    if device.startswith("cuda"):
        torch.cuda.reset_peak_memory_stats()
    plan, peak, private = host_peaks(lambda: fit(data, limit))
    if device.startswith("cuda"):
        peak, ids = torch.cuda.max_memory_allocated(), 0
    return {
        "entries": len(users),
        "placement": plan.placement,
        "limit": limit,
        "estimate": plan.memory_needed,
        "peak": peak,
        "error": plan.memory_needed / peak - 1,
        "peak_per_entry": (ids + peak) / len(users),
        "private_host_peak": private,
    }


def save_entries(folder, scale, device):
    data = tmf.datasets.synthetic("netflix", scale, device=device)
    order = np.random.default_rng(0).permutation(len(data))
    for name, column in zip(COLUMNS, (data.user_codes, data.item_codes, data.values), strict=True):
        np.save(folder / f"{name}.npy", column[order])


def in_fresh_processes(count, function, *arguments):
    """`function(*arguments, rank)` in each, since a used heap hides allocations."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(
        ["benchmarks.harness", "tritonmf.models.training", "tritonmf.scale.blocked"]
    )
    with ProcessPoolExecutor(count, context, max_tasks_per_child=1) as pool:
        return [job.result() for job in [pool.submit(function, *arguments, rank) for rank in range(count)]]


def run_cases(cases, scale, device):
    results = {}
    with tempfile.TemporaryDirectory() as name:
        save_entries(Path(name), scale, device)
        for title, case in cases.items():
            rows = in_fresh_processes(case.processes, measure, case, Path(name), device)
            row = results[title] = max(rows, key=lambda row: row["peak"])
            print(
                f"{title:<24} estimate {row['estimate'] / 1e6:6.0f} MB, peak {row['peak'] / 1e6:6.0f} MB "
                f"({row['error']:+4.0%}), {row['peak_per_entry']:4.1f} bytes an entry; "
                f"private {row['private_host_peak'] / 1e6:.0f} MB; {row['placement']}",
                flush=True,
            )
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=0.2)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--full", action="store_true")
    parser.add_argument("--only", help="Run the cases whose titles match this pattern, and store nothing.")
    arguments = parser.parse_args()
    cases = {title: case for title, case in CASES.items() if re.search(arguments.only or "", title)}
    results = {"device": arguments.device, "scale": arguments.scale}
    results["cases"] = run_cases(cases, arguments.scale, arguments.device)
    if arguments.full:
        results["full"] = run_cases({title: CASES[title] for title in FULL_SIZE}, 1.0, arguments.device)
    if arguments.only is None:
        store("memory" if arguments.device == "cpu" else "memory-gpu", results)


if __name__ == "__main__":
    main()
