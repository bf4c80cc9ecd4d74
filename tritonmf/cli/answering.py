"""The commands that ask a saved model: `evaluate`, `recommend`, `predict` and `similar`."""

from __future__ import annotations

import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, TextIO

from typer import Argument, Option

from tritonmf.cli.common import AsJson, Device, ListLength, ModelFile, Reading, check_output, print_json
from tritonmf.cli.measuring import measure, print_figures
from tritonmf.models.catalog import load

if TYPE_CHECKING:
    from tritonmf.serving.recommendations import Recommendations

Output = Annotated[
    Path | None, Option("--output", "-o", help="A .csv or .parquet file. [default: CSV on standard output]")
]
Candidates = Annotated[list[str] | None, Option("--candidate", help="List only this item; may be repeated.")]
Excluded = Annotated[list[str] | None, Option("--exclude", help="Never list this item; may be repeated.")]


def evaluate(
    model: ModelFile,
    test: Annotated[Path, Argument(help="Held-out entries.")],
    reading: Reading,
    k: ListLength = 10,
    unknown: Annotated[
        Literal["skip", "baseline", "error"], Option(help="For entries with an id that the model lacks.")
    ] = "skip",
    device: Device = "cpu",
    as_json: AsJson = False,
) -> None:
    """Measure a model on held-out entries, beside the trivial baseline.

    Rating models give RMSE and MAE. Implicit ones give metrics of each user's top k, training items left out.
    """
    loaded = load(model, device)
    figures = measure(loaded, reading.read(test), k, unknown)
    if as_json:
        print_json(figures)
    else:
        print_figures(loaded, figures, k)


def recommend(
    model: ModelFile,
    users: Annotated[list[str] | None, Argument(help="User ids. [default: all users]")] = None,
    k: ListLength = 10,
    output: Output = None,
    include_seen: Annotated[
        bool, Option("--include-seen", help="Also list a user's training items.")
    ] = False,
    candidates: Candidates = None,
    exclude: Excluded = None,
    unknown: Annotated[
        Literal["error", "baseline", "skip"],
        Option(help="For a user the model lacks; baseline lists the popular."),
    ] = "error",
    device: Device = "cpu",
    as_json: AsJson = False,
) -> None:
    """List the best items for users, as CSV with the header user,item,score.

    \b
      tritonmf recommend plays.tmf ana bo -k 20
      tritonmf recommend plays.tmf -o everyone.parquet
    """
    _check(output, as_json, model)
    loaded = load(model, device)
    question = users or None, k, not include_seen, candidates or None, exclude or None, unknown
    if as_json:
        _emit(loaded.recommend(*question), ("user", "item", "score"), output, as_json)
    else:
        loaded.write_recommendations(_target(output), *question)


def predict(
    model: ModelFile,
    pairs: Annotated[Path, Argument(help="A file of users and items. Other columns are ignored.")],
    reading: Reading,
    output: Output = None,
    clip: Annotated[bool, Option(help="Keep ratings within the training range.")] = True,
    unknown: Annotated[
        Literal["error", "baseline"],
        Option(help="For an id the model lacks; baseline uses the mean and biases."),
    ] = "error",
    device: Device = "cpu",
    as_json: AsJson = False,
) -> None:
    """Score pairs of a user and an item, as CSV with the header user,item,score, in the file's order."""
    from tritonmf.serving.recommendations import Recommendations

    _check(output, as_json, model, pairs)
    loaded = load(model, device)
    data = replace(reading, value=None, time=None, no_value=True, no_time=True).read(pairs)
    # As categories, each distinct id is looked up once.
    asked = data.user_index.categories(data.user_codes), data.item_index.categories(data.item_codes)
    scored = Recommendations(data.users, data.items, loaded.predict(*asked, clip, unknown))
    _emit(scored, ("user", "item", "score"), output, as_json)


def similar(
    model: ModelFile,
    items: Annotated[list[str], Argument(help="Item ids.")],
    k: ListLength = 10,
    output: Output = None,
    candidates: Candidates = None,
    exclude: Excluded = None,
    device: Device = "cpu",
    as_json: AsJson = False,
) -> None:
    """List the items nearest to others by cosine, as CSV with the header item,similar,score."""
    _check(output, as_json, model)
    found = load(model, device).similar_items(items, k, candidates or None, exclude or None)
    _emit(found, ("item", "similar", "score"), output, as_json)


def _target(output: Path | None) -> Path | TextIO:
    """As a path, /dev/stdout would replace the file that the shell is appending to."""
    return sys.stdout if output is None or str(output) in ("-", "/dev/stdout") else output


def _check(output: Path | None, as_json: bool, *inputs: Path) -> None:
    if isinstance(target := _target(output), Path):
        if as_json:
            raise ValueError("--json prints to standard output: give it or --output, not both")
        check_output(target, *inputs)


def _emit(result: Recommendations, columns: tuple[str, str, str], output: Path | None, as_json: bool) -> None:
    if as_json:
        rows: list[dict[str, Any]] = [dict(zip(columns, row, strict=True)) for row in result]
        print_json(rows)
    else:
        result.write(_target(output), columns)
