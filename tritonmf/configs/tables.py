"""Tables of tuned configurations: the user's cache, the shipped ones, and exports, all in one JSON format."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

from platformdirs import user_cache_path

from tritonmf.configs.entries import Entry
from tritonmf.files import FORMAT_VERSION, AnyPath, atomic_write

KIND = "configs"
SHIPPED = Path(__file__).with_name("shipped")

# A writer holds the lock for milliseconds.
LOCK_SECONDS = 30


class NewerFormatError(ValueError):
    """A later release wrote the file, so it is neither read nor replaced."""


def cache_folder() -> Path:
    """Where the cache and the logs live."""
    given = os.environ.get("TRITONMF_CACHE_DIR")
    return Path(given).expanduser().absolute() if given else user_cache_path("tritonmf", appauthor=False)


def cache_path() -> Path:
    return cache_folder() / "configs.json"


def check_format(path: AnyPath, kind: str, header: object) -> None:
    """Refuse a JSON document that is of another kind or of a newer format."""
    if (
        not isinstance(header, dict)
        or header.get("tritonmf") != kind
        or type(header.get("version")) is not int
    ):
        raise ValueError(f"{path} is not a tritonmf {kind} file")
    if header["version"] > FORMAT_VERSION:
        raise NewerFormatError(
            f"{path} has the newer format {header['version']}, and this release reads format "
            f"{FORMAT_VERSION}: upgrade tritonmf"
        )


def read_table(path: AnyPath) -> tuple[Entry, ...]:
    """Every entry of a file. Raises ValueError if any is damaged."""
    entries, damage = _parse(Path(path))
    if damage:
        raise ValueError(damage)
    return entries


def usable_entries(path: Path) -> tuple[tuple[Entry, ...], str | None]:
    """The entries that can be read, and what is wrong with the rest. A missing file is an empty table."""
    try:
        status = path.stat()
        return _parse_once(path, status.st_ino, status.st_mtime_ns, status.st_size)
    except (FileNotFoundError, NotADirectoryError):
        return (), None
    except (OSError, ValueError) as error:
        return (), str(error)


def shipped_entries() -> list[Entry]:
    names = sorted(name for name in os.listdir(SHIPPED) if name.endswith(".json"))
    return [entry for name in names for entry in usable_entries(SHIPPED / name)[0]]


def table_text(entries: Iterable[Entry]) -> str:
    document = {
        "tritonmf": KIND,
        "version": FORMAT_VERSION,
        "entries": [entry.to_dict() for entry in entries],
    }
    return json.dumps(document, indent=2) + "\n"


def write_table(path: AnyPath, entries: Iterable[Entry]) -> None:
    with atomic_write(path) as temporary:
        temporary.write_text(table_text(entries), encoding="utf-8")


def refuse_newer_cache() -> None:
    """Raise now, before the work, what `add_to_cache` would raise after it."""
    if cache_path().is_file():
        _parse(cache_path())


def add_to_cache(entries: Sequence[Entry]) -> None:
    """Store entries, each in place of any for the same key and data."""
    with _editing_cache() as kept:
        kept[:] = [old for old in kept if not any(map(old.competes_with, entries))] + list(entries)


def clear_cache(*, stale_only: bool = False) -> int:
    """Remove entries, and return how many."""
    with _editing_cache() as kept:
        before = len(kept)
        kept[:] = [entry for entry in kept if stale_only and not entry.staleness()]
    return before - len(kept)


@contextmanager
def _editing_cache() -> Iterator[list[Entry]]:
    """The cache's entries, to change in place while other writers wait. Readers need no lock."""
    from filelock import FileLock

    path = cache_path()
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock"), timeout=LOCK_SECONDS):
        found, damage = _parse(path) if path.exists() else ((), None)
        entries = list(found)
        yield entries
        if damage:  # It may be a slip in an edit by hand, so the text is kept.
            path.with_name(f"configs.damaged-{time.time_ns()}.json").write_bytes(path.read_bytes())
        write_table(path, entries)


@lru_cache(maxsize=64)
def _parse_once(path: Path, *identity: int) -> tuple[tuple[Entry, ...], str | None]:
    return _parse(path)


def _parse(path: Path) -> tuple[tuple[Entry, ...], str | None]:
    try:
        document = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        return (), f"{path} is not JSON: {error}"
    try:
        check_format(path, KIND, document)
    except NewerFormatError:
        raise
    except ValueError as error:
        return (), str(error)
    if not isinstance(document.get("entries"), list):
        return (), f"{path} is damaged: it has no list of entries"
    entries, damage = [], None
    for stored in document["entries"]:
        try:
            entries.append(Entry.from_dict(stored))
        except ValueError as error:
            damage = f"{path} is damaged: {error}"
    return tuple(entries), damage
