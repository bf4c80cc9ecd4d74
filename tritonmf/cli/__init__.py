"""The command line. Commands import what they need when they run, so that `--help` is instant."""

from __future__ import annotations

import atexit
import io
import os
import sys
import warnings
from collections.abc import Sequence
from typing import NoReturn

# What the library raises for a user's mistake. Anything else is a fault of ours, and keeps its traceback.
MISTAKES = (ValueError, TypeError, KeyError, OSError, MemoryError, FloatingPointError)


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    """Run one command and exit."""
    from tritonmf.cli.app import app

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # A locale's own encoding cannot hold every id.
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *rest: print(f"warning: {message}", file=sys.stderr)
            status = app(arguments, prog_name="tritonmf", standalone_mode=False)
        sys.stdout.flush()
    except (BrokenPipeError, SystemExit) as error:
        # The reader, `head` say, has what it wanted. Within a command, Typer turns that into a failure.
        if isinstance(error, SystemExit) and not isinstance(error.__context__, BrokenPipeError):
            raise
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 0
    except MISTAKES as error:
        _fail(error.args[0] if isinstance(error, KeyError) else error, 1)
    except Exception as error:
        if not hasattr(error, "format_message"):  # Typer has no public base class for usage errors.
            raise
        _fail(f"{error.format_message()}\nSee 'tritonmf --help'.", 2)
    sys.exit(status or 0)


def program() -> None:
    """`main` as the whole of a process, which then ends without taking its objects apart one by one.

    For torch and Numba that takes half a second. Commands close their own files, and the threads and exit
    handlers of their libraries still finish first: handlers run in reverse order, so this one is the last.
    """
    succeeded = False

    @atexit.register
    def leave() -> None:
        if succeeded:
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(0)

    try:
        main()
    except SystemExit as ending:
        succeeded = ending.code == 0
        raise


def _fail(message: object, status: int) -> NoReturn:
    print(f"error: {message}", file=sys.stderr)
    sys.exit(status)
