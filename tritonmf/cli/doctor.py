"""`tritonmf doctor`."""

from __future__ import annotations

from typing import Annotated, Any

from typer import Exit, Option

from tritonmf.cli.common import AsJson, Reading, Settings, print_json
from tritonmf.cli.tuning import ModelOption, OptionalData


def doctor(
    settings: Settings,
    reading: Reading,
    data: OptionalData = None,
    model: Annotated[ModelOption, Option(help="The model whose fit to explain.")] = "implicit-als",
    as_json: AsJson = False,
) -> None:
    """Show versions and devices, check the kernels, and say which configuration a fit would use and why.

    The status is 1 if the kernels fail to compile or give a wrong answer.

    \b
      tritonmf doctor
      tritonmf doctor ratings.csv --model als --factors 128
    """
    from tritonmf.autotune.diagnosis import diagnose

    unfitted = settings.model(model)
    report = diagnose(unfitted, None if data is None else reading.read(data), unfitted.device)
    if as_json:
        print_json(report)
    else:
        print("\n".join(f"{name:<9} {text}" for name, text in _lines(report)))
    if not report["check"]["passed"]:
        raise Exit(1)


def _lines(report: dict[str, Any]) -> list[tuple[str, str]]:
    cache, check, fit = report["cache"], report["check"], report["fit"]
    verdict = (
        f"they compile, and the worst row is within {check['error']:.1e} of the float64 reference"
        if check["passed"]
        else f"FAILED: {check['cause']}"
    )
    stored = f"{cache['path']}: {cache['entries']} entries, and {cache['shipped']} are shipped"
    size = "{users:,} users × {items:,} items, {entries:,} entries".format_map(fit["profile"])
    return [
        ("versions", ", ".join(f"{name} {version}" for name, version in report["versions"].items())),
        *((device["device"], _device(device)) for device in report["devices"]),
        ("cache", stored + (f"; {cache['damage']}" if cache["damage"] else "")),
        ("fit", f"{fit['model']} on {fit['device']}, {fit['variant']} in {fit['precision']}, for {size}"),
        ("config", f"{fit['source']} ({fit['reason']})"),
        ("", ", ".join(f"{name}={value}" for name, value in fit["config"].items())),
        ("kernels", verdict),
    ]


def _device(device: dict[str, Any]) -> str:
    if "obstacle" in device:
        return device["obstacle"]
    if device["backend"] == "cpu":
        return f"{device['name']}, {device['processors']} threads"
    return f"{device['name']}, {device['architecture']}, {device['processors']} multiprocessors"
