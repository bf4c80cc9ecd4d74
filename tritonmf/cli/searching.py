"""`tritonmf search`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from tritonmf.cli import common
from tritonmf.cli.common import Reading, Settings, check_output, note, print_json
from tritonmf.cli.measuring import measure, print_figures


def search(
    name: common.ModelName,
    data: common.DataFile,
    output: common.ModelOutput,
    settings: Settings,
    reading: Reading,
    budget: Annotated[float, Option(help="Seconds, with the last fit.", metavar="SECONDS")] = 60,
    trials: Annotated[int | None, Option(min=1, help="The most settings to try. [default: 300]")] = None,
    validation: Annotated[Path | None, Option(help="A file to judge by. [default: a split of DATA]")] = None,
    metric: Annotated[str | None, Option(help="What to judge by, such as rmse or recall@20.")] = None,
    test: Annotated[
        Path | None, Option(help="A file to measure the result on; the search never sees it.")
    ] = None,
    k: common.ListLength = 10,
    as_json: common.AsJson = False,
) -> None:
    """Look for the best hyperparameters, then fit all of DATA with them and save the model.

    Settings that you give stay fixed, and the defaults stay unless others clearly beat them.

    \b
      tritonmf search implicit-als plays.csv -o plays.tmf --budget 120 --metric ndcg@20
      tritonmf logs last
    """
    from tritonmf.autotune import hyperparameters, load_run
    from tritonmf.autotune.summary import describe_run

    unfitted = settings.model(name)
    check_output(output, data, test, validation)
    train = reading.read(data)
    judging, held_out = (None if path is None else reading.read(path) for path in (validation, test))
    model = hyperparameters.search(unfitted, train, budget, judging, metric, trials=trials, progress=True)
    model.save(output)
    run = load_run(model.plan.search_run)
    note(f"{model.plan}\nsaved {output}")
    report: dict[str, Any] = {"model": str(output), "settings": model.get_params(), "plan": model.plan}
    if held_out is not None:
        report["test"] = measure(model, held_out, k)
    if as_json:
        print_json(report | {"run": run.to_dict(trials=False)})
        return
    print(f"{describe_run(run, details=False)}\n\n{model!r}")
    if held_out is not None:
        print_figures(model, report["test"], k)
