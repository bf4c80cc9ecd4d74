"""Time tritonmf beside its peers on the CPU, and rewrite the tables of docs/benchmarks.md.

python -m benchmarks [SUITE ...] [--quick] [--results FOLDER]
"""

from __future__ import annotations

import argparse
import warnings
from importlib import import_module
from pathlib import Path

from benchmarks import report
from benchmarks.harness import RESULTS, store

SUITES = ("implicit_als", "high_rank", "rating_als", "solvers", "growth", "serving", "reading", "commands")


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__.splitlines()[0])
    parser.add_argument(
        "suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(SUITES)}; all by default"
    )
    parser.add_argument("--quick", action="store_true", help="rehearse at a tiny size")
    parser.add_argument("--results", type=Path, default=RESULTS, help="another folder leaves the docs alone")
    options = parser.parse_args(arguments)
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"there is no suite {min(unknown)!r}")
    if options.quick and options.results == RESULTS:
        parser.error("--quick needs --results, or it would replace the published figures")
    for suite in options.suites or SUITES:
        rows = []
        with warnings.catch_warnings(action="ignore"):
            for row in import_module(f"benchmarks.suites.{suite}").run(options.quick):
                print(" | ".join(report.cells(row)), flush=True)
                rows.append(row)
        store(suite, {"rows": rows}, options.results)
    if options.results == RESULTS:
        report.rewrite_docs()


if __name__ == "__main__":
    main()
