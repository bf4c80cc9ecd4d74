"""`tritonmf configs`: the cache of tuned configurations."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from tritonmf.cli.common import AsJson, check_output, note, print_json

configs = Typer(
    help="List, share or clear the tuned configurations. An export serves machines with the same device.",
    no_args_is_help=True,
    rich_markup_mode=None,
)


@configs.command("list")
def list_entries(as_json: AsJson = False) -> None:
    """Show the cached and the shipped configurations."""
    from tritonmf.autotune.summary import table
    from tritonmf.configs.tables import cache_path, shipped_entries, usable_entries

    cached, damage = usable_entries(cache_path())
    if damage:
        note(damage)
    entries = [("cache", entry) for entry in cached] + [("shipped", entry) for entry in shipped_entries()]
    if as_json:
        print_json(
            [{"source": source, "stale": entry.staleness(), **entry.to_dict()} for source, entry in entries]
        )
        return
    rows = [
        [
            *(source, f"{entry.key.device} × {entry.key.processors}", entry.key.operation, entry.key.variant),
            *(
                entry.key.padded_factors,
                entry.key.precision,
                f"{entry.profile.entries:,}",
                f"{entry.speedup:.2f}×",
            ),
            *(entry.run, entry.staleness()),
        ]
        for source, entry in entries
    ]
    header = [
        "source",
        "device",
        "operation",
        "variant",
        "factors",
        "precision",
        "entries",
        "gain",
        "run",
        "stale",
    ]
    print(table(header, rows) if rows else f"Nothing is tuned in {cache_path()}: tritonmf tune does that.")


@configs.command()
def export(
    file: Annotated[Path | None, Argument(help="Where to write. [default: standard output]")] = None,
    output: Annotated[Path | None, Option("--output", "-o", help="The same as FILE.")] = None,
) -> None:
    """Write the cache as JSON, to import on other machines."""
    from tritonmf.configs.tables import cache_path, read_table, table_text, write_table

    if file is not None and output is not None:
        raise ValueError("give FILE or --output, not both")
    entries = read_table(cache_path()) if cache_path().exists() else ()
    if (target := file or output) is None:
        print(table_text(entries), end="")
        return
    check_output(target, cache_path())
    write_table(target, entries)
    note(f"wrote {len(entries)} entries to {target}")


@configs.command("import")
def import_entries(
    file: Annotated[Path, Argument(help="A file that tritonmf configs export wrote.")],
) -> None:
    """Add an export to the cache. Its entries replace those for the same device, kernel and data."""
    from tritonmf.configs.tables import add_to_cache, cache_path, read_table

    entries = read_table(file)
    add_to_cache(entries)
    print(f"Imported {len(entries)} entries into {cache_path()}.")


@configs.command()
def clear(
    stale: Annotated[
        bool, Option("--stale", help="Only entries tuned with other kernels or compilers.")
    ] = False,
) -> None:
    """Empty the cache. The logs stay."""
    from tritonmf.configs.tables import cache_path, clear_cache

    print(f"Removed {clear_cache(stale_only=stale)} entries from {cache_path()}.")
