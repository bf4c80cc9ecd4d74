"""Count the vector loads that tiles and reorderings save. It needs no GPU, and nothing is timed.

    python -m benchmarks.reuse [--scale 1.0] [--output FOLDER]

The real sets are those under TRITONMF_DATA. The full Netflix shape needs 4 GB.
"""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks import harness, sets
from tritonmf.data.interactions import Interactions
from tritonmf.datasets import synthetic
from tritonmf.inspection import Inspection
from tritonmf.layout.survey import SHAPES

REAL_SETS = ("ml-latest-small", "jester", "gowalla", "lastfm-2k")
# A side's loads depend on the order of its own rows alone, so "rows" and "columns" repeat these.
TABULATED = ("none", "both", "similar")


def data_sets(scale: float) -> Iterator[tuple[str, Interactions]]:
    for name in filter(sets.available, REAL_SETS):
        yield name, sets.load(name, implicit=False)[0]
    yield "Netflix shape" + ("" if scale == 1 else f" × {scale}"), synthetic("netflix", scale, device="cpu")


def table(reports: dict[str, dict[str, Any]]) -> str:
    """In Markdown, the share of an iteration's loads that is saved, over both half-steps."""
    heights = [height for height, _ in SHAPES]
    lines = [["set", "entries", "reorder", *(f"height {height}" for height in heights)]]
    lines.append(["---"] * len(lines[0]))
    for name, report in reports.items():
        labels = [name, f"{report['entries']:,}"]
        for strategy in TABULATED:
            counts = [count for count in report["reuse"] if count["reorder"] == strategy]
            loads = [
                sum(count["loads"] for count in counts if count["height"] == height) for height in heights
            ]
            lines.append(
                [*labels, f"`{strategy}`", *(f"{1 - n / (2 * report['entries']):.1%}" for n in loads)]
            )
            labels = ["", ""]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--scale", type=float, default=1.0, help="the share of Netflix's entries")
    parser.add_argument("--output", type=Path, default=harness.RESULTS, metavar="FOLDER")
    options = parser.parse_args()
    reports = {name: Inspection.of(data, "cpu").to_dict() for name, data in data_sets(options.scale)}
    harness.store("reuse", {"sets": reports}, options.output)
    print(table(reports))


if __name__ == "__main__":
    main()
