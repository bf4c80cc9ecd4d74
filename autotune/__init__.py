"""Finding the fastest kernel configurations for a device, and reading the logs of that search.

from tritonmf import autotune

run = autotune.tune("plays.csv", model="implicit-als", factors=128, budget=60)
run.results[0].speedup
autotune.load_run("last").to_pandas()
"""

from tritonmf.autotune.history import Run, load_run, runs
from tritonmf.autotune.tuning import tune

__all__ = ["Run", "load_run", "runs", "tune"]
