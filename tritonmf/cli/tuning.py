"""`tritonmf tune` and `tritonmf logs`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Exit, Option

from tritonmf.cli.common import AsJson, Reading, Settings, check_output, note, print_json

OptionalData = Annotated[Path | None, Argument(help="A data file, as for tritonmf fit.")]
ModelOption = Literal["als", "implicit-als", "sgd", "ccd"]

# The status of a program that Ctrl-C ended.
INTERRUPTED = 130


def tune(
    settings: Settings,
    reading: Reading,
    data: OptionalData = None,
    model: Annotated[ModelOption | None, Option(help="The model to tune. [default: all four]")] = None,
    budget: Annotated[float, Option(help="Seconds for the whole run.", metavar="SECONDS")] = 300,
    trials: Annotated[int | None, Option(min=1, help="The most trials for each case.")] = None,
    as_json: AsJson = False,
) -> None:
    """Find the fastest kernel configurations for this device; every later fit uses them.

    With DATA it tunes for that file. Without, it covers the usual ranks and shapes of data, the most common
    first, for as long as the budget lasts. Ctrl-C keeps the best so far, and the same command resumes.

    \b
      tritonmf tune
      tritonmf tune plays.csv --model implicit-als --factors 128 --budget 60
    """
    from tritonmf import autotune
    from tritonmf.autotune.summary import describe_run

    # The rank, device and seed suit any model. Other settings belong to one.
    common = Settings(factors=settings.factors, device=settings.device, seed=settings.seed)
    if settings != common and model is None:
        raise ValueError("settings other than --factors, --device and --seed need --model")
    run = autotune.tune(
        None if data is None else reading.read(data),
        model=model if model is None or settings == common else settings.model(model),
        factors=settings.factors,
        device=settings.device or "auto",
        budget=budget,
        trials=trials,
        seed=settings.seed or 0,
        progress=True,
    )
    if as_json:
        print_json(run.to_dict(trials=False))
    else:
        print(describe_run(run, details=False))
    if run.status == "interrupted":
        note("interrupted: the same command resumes this run")
        raise Exit(INTERRUPTED)
    if not run.results:
        raise ValueError(f"no candidate passed: tritonmf logs {run.id} gives the causes")
    note(f"for each trial: tritonmf logs {run.id} --html report.html")


def logs(
    run: Annotated[str | None, Argument(help="A run's id, or the start of it; a log file; or last.")] = None,
    as_json: AsJson = False,
    html: Annotated[Path | None, Option(help="Write the run as one page of charts.", metavar="FILE")] = None,
) -> None:
    """List the runs of tune and search, or show what one tried and why its winner won.

    \b
      tritonmf logs
      tritonmf logs last --html report.html
    """
    from tritonmf.autotune import load_run, runs
    from tritonmf.autotune.summary import describe_run, describe_runs

    if run is None and html is None:
        found = runs()
        if as_json:
            print_json([each.to_dict(trials=False) for each in found])
        else:
            print(describe_runs(found) if found else "There are no runs yet: tritonmf tune makes one.")
        return
    loaded = load_run(run or "last")
    if html is not None:
        from tritonmf.autotune.report import write_report

        check_output(html, loaded.log_path, loaded.journal_path)
        write_report(loaded, html)
        note(f"wrote {html}")
    if as_json:
        print_json(loaded.to_dict())
    else:
        print(describe_run(loaded, details=True))
