"""How far the objective moves under each reordering, use of tiles and published form, at default settings.

    python -m benchmarks.agreement --device cpu                   reorderings
    python -m benchmarks.agreement --device cuda                  the tiles and published forms
    TRITON_INTERPRET=1 python -m benchmarks.agreement --device interpreter --corner 32

Each figure is a fit's objective over that of the CPU's with the same solver, less 1.
The exit status is 1 past 0.5%.
"""

from __future__ import annotations

import argparse
import sys
from collections import Counter
from typing import Any

import numpy as np

import tritonmf as tmf
from benchmarks import harness, sets
from tritonmf.configs.base import PRESETS
from tritonmf.kernels.launching import recorded
from tritonmf.layout.reorder import STRATEGIES

MODELS = {"ml-latest-small": "ALS", "jester": "ALS", "gowalla": "ImplicitALS", "lastfm-2k": "ImplicitALS"}
LIMIT = 0.005


def corner(data: tmf.Interactions, size: int) -> tmf.Interactions:
    """The most popular items, and the users who have the most of them."""
    chosen = np.isin(data.item_codes, np.bincount(data.item_codes).argsort(kind="stable")[-size:])
    lengths = np.bincount(data.user_codes[chosen])
    part = data[chosen & np.isin(data.user_codes, lengths.argsort(kind="stable")[-size:])]
    return tmf.Interactions(part.users, part.items, part.values)


def configs(device: str, data: tmf.Interactions) -> dict[str, Any]:
    if device == "cpu":
        return {name: {"reorder": name} for name in STRATEGIES if name != "none"}
    return {
        "shared": {"reorder": "similar", "tile_kernel": "shared", "tile_reuse": 0},
        "dense": {"reorder": "both", "tile_kernel": "dense", "tile_reuse": 0},
        "l2": {"l2_columns": max(min(data.shape) // 4, 1), "l2_entries": 1},
        **{name: name for name in PRESETS},
    }


def compare(kind: type, data: tmf.Interactions, device: str) -> dict[str, Any]:
    """For each configuration, its gap and the kernels that it launched."""
    baselines = {
        solver: kind(device="cpu", config="heuristic", solver=solver).fit(data, progress=False).loss(data)
        for solver in ("cg", "exact")
    }
    results = {}
    for name, config in configs(device, data).items():
        with recorded() as launches:
            model = kind(device=device, config=config).fit(data, progress=False)
        kernels = Counter(call.name for call in launches)
        results[name] = {"gap": model.loss(data) / baselines[model.plan.solver] - 1, "kernels": kernels}
        print(f"  {name:<8}{results[name]['gap']:>+10.4%}  {' '.join(kernels)}", flush=True)
    return results


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--corner", type=int, metavar="N", help="keep only N users and N items of each set")
    options = parser.parse_args()
    results: dict[str, Any] = {}
    for name in filter(sets.available, MODELS):
        data = sets.load(name, implicit=False)[0]
        data = corner(data, options.corner) if options.corner else data
        print(f"{name}: {data.shape[0]:,} × {data.shape[1]:,}, {len(data):,} entries", flush=True)
        fits = compare(getattr(tmf, MODELS[name]), data, options.device)
        results[name] = {"shape": data.shape, "entries": len(data), "fits": fits}
    harness.store(f"agreement-{options.device.partition(':')[0]}", {"sets": results})
    return int(
        not all(abs(fit["gap"]) < LIMIT for result in results.values() for fit in result["fits"].values())
    )


if __name__ == "__main__":
    sys.exit(main())
