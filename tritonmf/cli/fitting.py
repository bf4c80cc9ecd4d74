"""`tritonmf fit`."""

from __future__ import annotations

import io
from contextlib import ExitStack, redirect_stderr
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Option

from tritonmf.cli.common import (
    AsJson,
    DataFile,
    ListLength,
    ModelName,
    ModelOutput,
    Reading,
    Settings,
    check_output,
    note,
    print_json,
)
from tritonmf.cli.measuring import measure, print_figures
from tritonmf.scale.launch import torchrun_group, writes


def fit(
    name: ModelName,
    data: DataFile,
    output: ModelOutput,
    settings: Settings,
    reading: Reading,
    test: Annotated[Path | None, Option(help="A file to measure the fitted model on.")] = None,
    test_size: Annotated[
        float | None, Option(help="Hold out this share of DATA to measure on; the model never sees it.")
    ] = None,
    split: Annotated[
        Literal["entry", "user", "time"] | None, Option(help="How --test-size divides DATA.")
    ] = None,
    k: ListLength = 10,
    validation: Annotated[Path | None, Option(help="A file to measure on after each iteration.")] = None,
    metric: Annotated[str | None, Option(help="What to measure there, such as rmse or recall@20.")] = None,
    patience: Annotated[
        int | None, Option(help="Stop after this many iterations without gain, and keep the best.")
    ] = None,
    checkpoint: Annotated[Path | None, Option(help="Save each iteration here, and resume from it.")] = None,
    as_json: AsJson = False,
) -> None:
    """Fit a model to a file and save it.

    The defaults are derived from the data. Columns are found by their usual names, or by position.

    \b
      tritonmf fit implicit-als plays.csv -o plays.tmf --test-size 0.2
      tritonmf fit als train.csv -o ratings.tmf --factors 128 --test test.csv
      torchrun --nproc-per-node 8 -m tritonmf fit als ratings.parquet -o ratings.tmf
    """
    model = settings.model(name)
    if test is not None and test_size is not None:
        raise ValueError("give --test or --test-size, not both")
    if split is not None and test_size is None:
        raise ValueError("--split needs --test-size")
    with torchrun_group(model.device) as group, ExitStack() as stack:
        if writes(group):
            check_output(output, data, test, validation, checkpoint)
        else:
            stack.enter_context(redirect_stderr(io.StringIO()))
        train = reading.read(data)
        held_out = None if test is None else reading.read(test)
        if held_out is not None and held_out.values is None and not model.implicit:
            raise ValueError(f"{test} has no values to compare ratings with: name their column with --value")
        if test_size is not None:
            train, held_out = train.split(test_size, model.seed, split or "entry")
        watched = None if validation is None else reading.read(validation)
        model.fit(
            train, validation=watched, metric=metric, patience=patience, checkpoint=checkpoint, group=group
        )
        if not writes(group):
            return
    model.save(output)
    seconds = sum(record.seconds for record in model.history)
    note(f"{model.plan}\n{len(model.history)} iterations in {seconds:.3f} s; saved {output}")

    report: dict[str, Any] = {"model": str(output), "plan": model.plan, "history": model.history}
    if held_out is not None:
        report["test"] = measure(model, held_out, k)
    if as_json:
        print_json(report)
    elif held_out is not None:
        print_figures(model, report["test"], k)
