"""The tables and the plot of docs/benchmarks.md, from benchmarks/results: `python -m benchmarks.report`."""

from __future__ import annotations

import json
import re
from pathlib import Path

from benchmarks.harness import OURS, RESULTS
from benchmarks.markdown import duration, table_of

DOCS = Path(__file__).parents[1] / "docs"
HEADER = ("task", "data", "tritonmf", "fastest peer", "ratio", "our peak", "quality: ours, the peer's")
PLOTTED = {"implicit_als": "implicit ALS over irspack or implicit", "rating_als": "rating ALS over cmfrec"}


def _time(result: dict) -> str:
    """The median, and half of the range as a share of it."""
    median = result["median"]
    spread = (result["most"] - result["least"]) / 2 / median
    return duration(median) + (f" ±{spread:.0%}" if spread else "")


def cells(row: dict) -> list[str]:
    ours = row["entrants"][OURS]
    peers = {name: result for name, result in row["entrants"].items() if name != OURS}
    name = min(peers, key=lambda name: peers[name]["median"], default=None)
    theirs = peers[name].get("quality", {}) if name else {}
    quality = [
        f"{figure} {value / theirs[figure] - 1:+.2%}"
        if figure == "objective" and theirs
        else f"{figure.replace('_', ' ')} {value:.4g}" + (f", {theirs[figure]:.4g}" if theirs else "")
        for figure, value in ours.get("quality", {}).items()
    ]
    return [
        row["task"],
        row["data"],
        _time(ours),
        f"{_time(peers[name])} ({name})" if name else "",
        f"{row['ratio']:.1f}×" if name else "",
        f"{ours['peak_bytes'] / 1e6:,.0f} MB" if ours["peak_bytes"] >= 1e6 else "",
        "; ".join(quality),
    ]


def _rows(suite: str) -> list[dict]:
    return json.loads((RESULTS / f"{suite}.json").read_text())["rows"]


def table(suite: str) -> str:
    return table_of(HEADER, map(cells, _rows(suite)))


def with_tables(page: str) -> str:
    """A page with what stands between each `<!-- table: SUITE -->` and `<!-- end -->` made anew."""
    pattern = r"(<!-- table: (\w+) -->\n).*?(<!-- end -->)"
    return re.sub(pattern, lambda found: f"{found[1]}{table(found[2])}\n{found[3]}", page, flags=re.DOTALL)


def plot(path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 4.5), layout="constrained")
    for axes, (suite, title) in zip(figure.subplots(1, len(PLOTTED)), PLOTTED.items(), strict=True):
        rows = [row for row in _rows(suite) if row["ratio"]]
        labels = [f"{row['data']}, {row['task'].split(',')[0]}" for row in rows]
        axes.bar_label(axes.barh(labels, [row["ratio"] for row in rows]), fmt="%.1f×", padding=2)
        axes.axvline(1, color="black", linewidth=0.8)
        axes.margins(x=0.12)
        axes.set(title=title, xlabel="times as fast, whole fit")
        axes.invert_yaxis()
    figure.savefig(path, dpi=100)


def rewrite_docs() -> None:
    page = DOCS / "benchmarks.md"
    page.write_text(with_tables(page.read_text()))
    plot(DOCS / "benchmarks.png")


if __name__ == "__main__":
    rewrite_docs()
