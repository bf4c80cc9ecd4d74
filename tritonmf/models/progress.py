"""The progress bar of a fit, on standard error."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tritonmf.models.plan import Record


@contextmanager
def progress_bar(wanted: bool | str, title: str, total: int, done: int) -> Iterator[Callable[[Record], None]]:
    """Yields the function to call with each record. "auto" shows the bar on a terminal or in a notebook."""
    if wanted == "auto":
        wanted = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    if not wanted:
        yield lambda record: None
        return

    from rich import progress
    from rich.console import Console

    columns = (
        title,
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(True, True),
    )
    with progress.Progress(
        *columns, "{task.description}", console=Console(stderr=True), redirect_stdout=False
    ) as bar:
        task = bar.add_task("", total=total, completed=done)

        def show(record: Record) -> None:
            figures = (f"{name} {value:.4g}" for name, value in record.items() if name != "iteration")
            bar.update(task, completed=record.iteration, description=", ".join(figures))

        yield show
