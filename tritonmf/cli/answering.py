"""The commands that ask a saved model: `evaluate`, `recommend`, `predict` and `similar`."""

from __future__ import annotations

import sys
import warnings
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, TextIO

from typer import Argument, Option

from tritonmf.cli.common import AsJson, Device, ListLength, ModelFile, Reading, check_output, print_json
from tritonmf.cli.measuring import measure, print_figures
from tritonmf.models.catalog import load

if TYPE_CHECKING:
    from tritonmf.data.ids import Ids
    from tritonmf.serving.recommendations import Recommendations

Output = Annotated[
    Path | None, Option("--output", "-o", help="A .csv or .parquet file. [default: CSV on standard output]")
]
Candidates = Annotated[list[str] | None, Option("--candidate", help="List only this item; may be repeated.")]
Excluded = Annotated[list[str] | None, Option("--exclude", help="Never list this item; may be repeated.")]

# A spreadsheet takes a cell of a CSV file for a formula if it begins with one of these, even in quotes.
FORMULA_SIGNS = b"=+-@"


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
    _warn_of_formulas(output, as_json, loaded._fitted.users, loaded._fitted.items)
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
    _warn_of_formulas(output, as_json, data.user_index, data.item_index)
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
    loaded = load(model, device)
    _warn_of_formulas(output, as_json, loaded._fitted.items)
    found = loaded.similar_items(items, k, candidates or None, exclude or None)
    _emit(found, ("item", "similar", "score"), output, as_json)


def _target(output: Path | None) -> Path | TextIO:
    """As a path, /dev/stdout would replace the file that the shell is appending to."""
    return sys.stdout if output is None or str(output) in ("-", "/dev/stdout") else output


def _check(output: Path | None, as_json: bool, *inputs: Path) -> None:
    if isinstance(target := _target(output), Path):
        if as_json:
            raise ValueError("--json prints to standard output: give it or --output, not both")
        check_output(target, *inputs)


def _warn_of_formulas(output: Path | None, as_json: bool, *sides: Ids) -> None:
    """CSV can mark a cell as text only by changing it, and programs need their ids back as they were."""
    target = _target(output)
    if as_json or (
        target.suffix.lower() in (".parquet", ".pq") if isinstance(target, Path) else target.isatty()
    ):
        return
    if found := next(filter(None, (ids.one_beginning_with(FORMULA_SIGNS) for ids in sides)), None):
        warnings.warn(
            f"ids are written exactly, and a spreadsheet would run one such as {found!r:.60} as a formula. "
            "To view the CSV in one, import its id columns as text.",
            stacklevel=2,
        )


def _emit(result: Recommendations, columns: tuple[str, str, str], output: Path | None, as_json: bool) -> None:
    if as_json:
        rows: list[dict[str, Any]] = [dict(zip(columns, row, strict=True)) for row in result]
        print_json(rows)
    else:
        result.write(_target(output), columns)
