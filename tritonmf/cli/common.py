"""Options and output that several commands share."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import json
import math
import os
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_type_hints

from typer import Argument, Option

from tritonmf.models.catalog import model_type

if TYPE_CHECKING:
    from tritonmf.data.interactions import Interactions
    from tritonmf.models.base import Model

ModelName = Annotated[
    Literal["als", "implicit-als", "sgd", "ccd"],
    Argument(help="implicit-als for clicks, plays and purchases; als, sgd or ccd for ratings."),
]
DataFile = Annotated[
    Path,
    Argument(
        help="Delimited text, Parquet, Matrix Market, .npz or Netflix Prize files, plain or compressed."
    ),
]
ModelFile = Annotated[Path, Argument(help="A file that tritonmf fit wrote.")]
ModelOutput = Annotated[Path, Option("--output", "-o", help="Where to save the model.")]
AsJson = Annotated[bool, Option("--json", help="Print one JSON document.")]
ListLength = Annotated[int, Option("-k", min=1, help="The length of each list.")]
Device = Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")]


def _option(help: str, *names: str, metavar: str | None = None) -> Any:
    return Option(*names, help=help, metavar=metavar, show_default=False)


@dataclass(frozen=True)
class Reading:
    """How to read data files. A command takes these options by having a parameter of this type."""

    user: Annotated[
        str | None, _option("The user column: a name, or a position from 0.", metavar="COLUMN")
    ] = None
    item: Annotated[str | None, _option("The item column.", metavar="COLUMN")] = None
    value: Annotated[str | None, _option("The column of ratings or counts.", metavar="COLUMN")] = None
    time: Annotated[str | None, _option("The time column.", metavar="COLUMN")] = None
    no_value: Annotated[bool, _option("Read no values: each row counts as 1.", "--no-value")] = False
    no_time: Annotated[bool, _option("Read no times.", "--no-time")] = False
    separator: Annotated[str | None, _option("The field separator, if the file leaves doubt.")] = None
    header: Annotated[bool | None, _option("Whether there is a header, if the file leaves doubt.")] = None
    decimal: Annotated[str | None, _option("The decimal mark, '.' or ','.")] = None
    dayfirst: Annotated[bool | None, _option("Whether 01/02/2024 is in February.")] = None
    encoding: Annotated[str | None, _option("The text encoding, unless it is Unicode.")] = None

    def read(self, path: Path) -> Interactions:
        """The file's entries. The columns used and ignored go to standard error."""
        from tritonmf.data.reading import read

        options = dataclasses.asdict(self)
        for role in ("user", "item", "value", "time"):
            if options.pop(f"no_{role}", False):
                if options[role] is not None:
                    raise ValueError(f"give --{role} or --no-{role}, not both")
                options[role] = False
            elif (options[role] or "").isdecimal():
                options[role] = int(options[role])
        if self.separator == r"\t":  # A shell passes the backslash on.
            options["separator"] = "\t"
        data = read(path, **options)
        size = f"{len(data):,} entries, {data.shape[0]:,} users, {data.shape[1]:,} items"
        note(f"{path}: {size}" + (f"; {data.source}" if data.source else ""))
        return data


@dataclass(frozen=True)
class Settings:
    """A model's settings, taken as `Reading` is. Those that are not given keep the model's defaults."""

    factors: Annotated[int | None, _option("The length of each vector, 1 to 4096. [default: 64]")] = None
    iterations: Annotated[int | None, _option("Full passes over the data.")] = None
    regularization: Annotated[
        str | None, _option("The penalty λ, or its parts as JSON. [default: auto]", metavar="PENALTY")
    ] = None
    regularization_scale: Annotated[str | None, _option("count (λ times a row's entries) or none.")] = None
    biases: Annotated[bool | None, _option("Ratings: fit a mean and biases. [default: biases]")] = None
    alpha: Annotated[float | None, _option("implicit-als: an entry's weight; needs --confidence.")] = None
    confidence: Annotated[
        str | None, _option("implicit-als: log, linear (Spark's) or scaled (implicit's).")
    ] = None
    solver: Annotated[str | None, _option("als, implicit-als: cg, exact or subspace.")] = None
    learning_rate: Annotated[float | None, _option("sgd: the rate. [default: derived from the data]")] = None
    schedule: Annotated[str | None, _option("sgd: hogwild or wavefront.")] = None
    decay: Annotated[float | None, _option("sgd: β of one decaying rate for all rows.")] = None
    inner_iterations: Annotated[int | None, _option("ccd: the most rounds for a term in a sweep.")] = None
    nonnegative: Annotated[bool | None, _option("sgd, ccd: keep factors at or above 0.", "--nonnegative")] = (
        None
    )
    duplicates: Annotated[str | None, _option("For a repeated pair: last, sum, mean, max or error.")] = None
    device: Annotated[str | None, _option("auto, cpu, cuda or cuda:N. [default: auto]")] = None
    precision: Annotated[str | None, _option("What kernels read: float32 or float16.")] = None
    config: Annotated[
        str | None, _option("A JSON file of kernel settings, heuristic, gates, cumf or bals.")
    ] = None
    memory_limit: Annotated[
        str | None, _option("Device memory to use at most, such as 8G.", metavar="BYTES")
    ] = None
    seed: Annotated[int | None, _option("The seed of the start. [default: 0]")] = None

    def model(self, name: str) -> Model:
        """An unfitted model with these settings."""
        kind = model_type(name)
        given = {key: value for key, value in dataclasses.asdict(self).items() if value is not None}
        if foreign := given.keys() - kind().get_params().keys():
            raise ValueError(f"--{min(foreign).replace('_', '-')} is not a setting of {name}")
        if self.memory_limit is not None:
            given["memory_limit"] = _byte_count(self.memory_limit)
        if self.regularization is not None:
            given["regularization"] = _penalty(self.regularization)
        return kind(**given)


def _penalty(text: str) -> Any:
    """A number, or the dict that a search finds. The model judges anything else."""
    for parse in (float, json.loads):
        with suppress(ValueError):
            return parse(text)
    return text


def _byte_count(text: str) -> int:
    parts = re.fullmatch(r"(\d+(?:\.\d*)?(?:e\d+)?) ?(?:([kmgt])(i?))?b?", text.lower())
    if parts is None:
        raise ValueError(f"--memory-limit takes a number of bytes, such as 500M or 8GiB, not {text!r}")
    return int(float(parts[1]) * (1024 if parts[3] else 1000) ** " kmgt".index(parts[2] or " "))


def with_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the fields of each dataclass parameter as options, and hand the command the dataclass."""
    hints = get_type_hints(command, include_extras=True)
    groups = {
        name: hint
        for name, hint in hints.items()
        if isinstance(hint, type) and dataclasses.is_dataclass(hint)
    }
    parameters = []
    owners: list[Callable[..., Any]] = [command, *groups.values()]
    for owner in owners:
        annotations = get_type_hints(owner, include_extras=True)
        for name, parameter in inspect.signature(owner).parameters.items():
            if owner is not command or name not in groups:
                parameters.append(
                    parameter.replace(kind=parameter.KEYWORD_ONLY, annotation=annotations[name])
                )

    @functools.wraps(command)
    def run(**options: Any) -> None:
        built = {
            name: group(**{field.name: options.pop(field.name) for field in dataclasses.fields(group)})
            for name, group in groups.items()
        }
        command(**options, **built)

    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def check_output(output: Path, *inputs: Path | None) -> None:
    """Refuse, before the work, an output that cannot be written or that would replace an input."""
    if output.is_dir():
        raise ValueError(f"cannot write {output}: it is a folder")
    if not output.exists() and not os.access(output.resolve().parent, os.W_OK):
        raise ValueError(f"cannot write {output}: its folder is missing or read-only")
    if any(path is not None and path.resolve() == output.resolve() for path in inputs):
        raise ValueError(f"cannot write {output}: this command also uses it for something else")


def note(text: object) -> None:
    """Progress goes to standard error, so that standard output holds results alone."""
    print(text, file=sys.stderr)


def print_json(document: Any) -> None:
    """JSON has no NaN or infinity, so those become null."""
    print(json.dumps(_finite(document), indent=2, default=str))


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(part) for part in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
