"""Entries from blocks of delimited text, parsed on all cores."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from itertools import chain

from tritonmf.cpu.threads import run_chunks, thread_count
from tritonmf.data.columns import EntryError
from tritonmf.data.entries import Entries
from tritonmf.data.readers.collecting import IdColumn, Piece, finish_times, joined
from tritonmf.data.readers.files import Block, LineError
from tritonmf.data.readers.options import Options
from tritonmf.data.readers.parsing import Parser
from tritonmf.data.readers.sniffing import Layout, sniff

BLOCKS_PER_THREAD = 32


def read_text(
    open_blocks: Callable[[], Iterator[Block]],
    options: Options,
    find_layout: Callable[[Block, Options], Layout] = sniff,
) -> Entries:
    """The entries of a text. `open_blocks` is called a second time only to find the line of an error."""
    blocks = open_blocks()
    first = next(blocks, Block(b"\n", 1))
    layout = find_layout(first, options)
    first = first.after(layout.skipped_lines)
    parser = Parser(layout, options.decimal)
    if options.decimal is None and layout.roles.value is not None:
        parser = Parser(layout, parser.evident_mark(first))

    users, items = IdColumn(), IdColumn()
    values: list[Piece] = []
    times: list[Piece] = []
    destinations = {"user": users.add, "item": items.add, "value": values.append, "time": times.append}
    counts = []
    for pieces in _parsed(parser, chain([first], blocks), [users.catch_up, items.catch_up]):
        counts.append(len(pieces.get("user", ())))
        for role in list(pieces):
            destinations[role](pieces.pop(role))
    if not any(counts):
        raise ValueError("there are no entries.")

    try:
        all_times = finish_times(times, options.dayfirst, options.decimal) if times else None
    except EntryError as error:
        raise _located(error, parser, open_blocks(), counts) from None
    all_values = joined(values) if values else None
    (user_index, user_codes), (item_index, item_codes) = run_chunks(
        lambda side: (users, items)[side].finish(), 2
    )
    return Entries(user_index, item_index, user_codes, item_codes, all_values, all_times, layout.report)


def _parsed(
    parser: Parser, blocks: Iterator[Block], chores: list[Callable[[], None]]
) -> Iterator[dict[str, Piece]]:
    """Each block's pieces, in order. One thread reads or decompresses while the others parse.

    The chores run once in each round, beside the parsing.
    """
    numbered = enumerate(blocks)
    lock = threading.Lock()

    def work(task: int) -> tuple[int, dict[str, Piece] | ValueError] | None:
        if task < len(chores):
            chores[task]()
            return None
        with lock:
            number, block = next(numbered, (0, None))
        if block is None:
            return None
        try:
            return number, parser.parse(block)
        except LineError as error:
            # Kept for its turn, so that the first bad line is the one reported.
            return number, _with_origin(error, block)

    while results := dict(filter(None, run_chunks(work, BLOCKS_PER_THREAD * thread_count()))):
        for _, result in sorted(results.items()):
            if isinstance(result, ValueError):
                raise result
            yield result


def _located(error: EntryError, parser: Parser, blocks: Iterator[Block], counts: list[int]) -> ValueError:
    position = error.position
    for block, count in zip(blocks, counts, strict=False):
        if position < count:
            line = parser.line_of(block.after(parser.layout.skipped_lines), position)
            return _with_origin(LineError(error.problem, line), block)
        position -= count
    return error


def _with_origin(error: LineError, block: Block) -> ValueError:
    return ValueError(f"{block.origin}, {error}") if block.origin else error
