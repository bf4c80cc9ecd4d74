"""`python -m benchmarks.compile`. A whole run writes benchmarks/results/compile-triton-VERSION.json."""

from __future__ import annotations

import argparse
import json
import pkgutil
import re
import sys
from collections.abc import Callable, Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

import triton

from tritonmf.configs.case import Hardware
from tritonmf.kernels.compiling import TARGETS, CompiledKernel, compiled_for

FOLDER = Path(__file__).parent

# The target for which kernels must be good, not only valid.
FIRST_TARGET = "sm_90"


def all_cases(hardware: Hardware) -> Iterator[tuple[str, Callable[[], object]]]:
    for module in pkgutil.iter_modules([str(FOLDER)]):
        if module.name.startswith("cases_"):
            yield from import_module(f"{__package__}.{module.name}").cases(hardware)


def faults(kernel: CompiledKernel, hardware: Hardware) -> list[str]:
    """What is wrong with a kernel, judged from the types in its own code."""
    code, first = kernel.stages["ttir"], hardware.architecture == FIRST_TARGET
    half_products = re.search(r"tt\.dot .*xf16>", code)
    # Of the ALS kernels, those with the argument `entries` gather rows of the fixed side.
    gathers = "form" in kernel.constants and "entries" in kernel.parameters
    found = {
        "too much shared memory": kernel.shared_memory > hardware.shared_memory_bytes,
        "a prefetch overwrites an operand in use": kernel.overwrites_operand,
        "spills": first and kernel.spills,
        "no tensor-core instructions": first and half_products and not kernel.matrix_instructions,
        "no 128-bit gathers": first and gathers and kernel.widest_load < 128,
    }
    return [fault for fault, present in found.items() if present]


def compile_case(name: str, run: Callable[[], object], hardware: Hardware) -> list[dict[str, Any]]:
    """A record for each of the case's kernels, or one for its failure."""
    heading = {"case": name, "target": hardware.architecture}
    try:
        with compiled_for(hardware.architecture) as kernels:
            run()
    except Exception as error:
        return [heading | {"faults": [f"does not compile: {error!r:.300}"]}]
    return [
        heading
        | {
            "kernel": kernel.name,
            "tile": kernel.constants.get("TILE"),
            "warps": kernel.constants.get("num_warps"),
            "registers": kernel.registers,
            "spills": kernel.spills,
            "shared": kernel.shared_memory,
        }
        | (
            {"load": kernel.widest_load, "matrix": kernel.matrix_instructions}
            if hardware.architecture == FIRST_TARGET
            else {}
        )
        | {"faults": faults(kernel, hardware)}
        for kernel in kernels
    ] or [heading | {"faults": ["launches nothing"]}]


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.compile", description=__doc__)
    parser.add_argument("--only", default="", metavar="REGEX", help="the cases whose names match")
    parser.add_argument("--targets", nargs="+", choices=list(TARGETS), default=list(TARGETS))
    arguments = parser.parse_args()
    lines, failed = [], 0
    for target in arguments.targets:
        for name, run in all_cases(TARGETS[target]):
            if re.search(arguments.only, name):
                for record in compile_case(name, run, TARGETS[target]):
                    failed += bool(record["faults"])
                    lines.append(json.dumps(record))
                    print(lines[-1], flush=True)
    if not arguments.only and set(arguments.targets) == set(TARGETS):
        path = FOLDER.parent / "results" / f"compile-triton-{triton.__version__}.json"
        path.parent.mkdir(exist_ok=True)
        path.write_text("[\n" + ",\n".join(lines) + "\n]\n")
    print(f"Triton {triton.__version__}: {len(lines)} kernels, {failed} with faults", file=sys.stderr)
    return 1 if failed or not lines else 0


if __name__ == "__main__":
    sys.exit(main())
