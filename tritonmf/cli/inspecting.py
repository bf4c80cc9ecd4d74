"""`tritonmf inspect`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from tritonmf.cli.common import AsJson, DataFile, Device, Reading, check_output, note, print_json


def inspect(
    data: DataFile,
    reading: Reading,
    plot: Annotated[
        Path | None, Option(help="Draw the density before and after reordering: .png, .svg, .pdf or .jpg.")
    ] = None,
    factors: Annotated[int, Option(min=1, max=4096, help="The rank for which memory is estimated.")] = 64,
    device: Device = "auto",
    as_json: AsJson = False,
) -> None:
    """Show a data file's size, row lengths, memory needs, and the loads that tiles would save."""
    from tritonmf.inspection import Inspection, fit_memory, picture_format

    if plot is not None:
        picture_format(plot)
        check_output(plot, data)
    entries = reading.read(data)
    inspection = Inspection.of(entries, device)
    if plot is not None:
        inspection.plot(plot)
        note(f"wrote {plot}")
    report = inspection.to_dict()
    report["memory"] = fit_memory(entries, factors, device, repeats=report["repeated"] > 0)
    if as_json:
        print_json(report)
    else:
        _print_size(report)
        _print_memory(report["memory"])
        _print_reuse(report["reuse"])


def _print_size(report: dict[str, Any]) -> None:
    print(
        f"{report['users']:,} users × {report['items']:,} items, {report['entries']:,} entries "
        f"({100 * report['density']:.3g}% of cells), {report['repeated']:,} repeats merged"
    )
    names = [name for name in report["row_lengths"]["users"] if not name.startswith("share")]
    print(f"\n{'entries of':<10}" + "".join(f"{name:>10}" for name in names) + "  the longest 1% hold")
    for side, lengths in report["row_lengths"].items():
        figures = "".join(f"{round(lengths[name], 1):>10,}" for name in names)
        print(f"{side:<10}{figures}{lengths['share_of_longest_percent']:>21.1%}")


def _print_memory(memory: dict[str, Any]) -> None:
    from tritonmf.scale.planner import spoken

    print(
        f"\nEstimated memory of a fit with {memory['factors']} factors on {memory['device']}, unless streamed"
    )
    for name, count in memory["bytes"].items():
        print(f"{name:<14}{spoken(count):>10}")


def _print_reuse(counts: list[dict[str, Any]]) -> None:
    print("\nBy tile shape: entries per vector loaded, 1 without tiles (and entries per row of a tile)")
    for side in ("users", "items"):
        lines: dict[str, dict[str, str]] = {}
        for count in counts:
            if count["side"] == side:
                figure = f"{count['reuse']:.2f} ({count['entries_per_run']:,.1f})"
                lines.setdefault(count["reorder"], {})[f"{count['height']} × {count['width']}"] = figure
        print(f"\n{'solving ' + side:<18}" + "".join(f"{shape:>20}" for shape in lines["none"]))
        for name, figures in lines.items():
            print(f"{'reorder=' + name:<18}" + "".join(f"{figure:>20}" for figure in figures.values()))
