"""The commands, in the order of `--help`."""

from __future__ import annotations

from typing import Annotated

import typer

import tritonmf
from tritonmf.cli import answering, configs, demo, doctor, fitting, inspecting, searching, tuning
from tritonmf.cli.common import with_option_groups

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


@app.callback(invoke_without_command=True)
def _start(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Sparse matrix factorization for recommenders, on a GPU or a CPU.

    \b
    From a file of clicks, plays or purchases to recommendations:
      tritonmf fit implicit-als plays.csv -o plays.tmf --test-size 0.2
      tritonmf recommend plays.tmf ana bo

    For ratings, fit als instead. On a new GPU, run tritonmf tune once, and later fits use what it found.
    """
    if version or context.invoked_subcommand is None:
        print(tritonmf.__version__ if version else context.get_help())
        raise typer.Exit


for command in (
    demo.demo,
    fitting.fit,
    answering.evaluate,
    answering.recommend,
    answering.predict,
    answering.similar,
    inspecting.inspect,
    searching.search,
    tuning.tune,
    tuning.logs,
    doctor.doctor,
):
    app.command()(with_option_groups(command))
app.add_typer(configs.configs, name="configs")
