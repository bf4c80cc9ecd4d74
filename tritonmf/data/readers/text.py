"""Entries from blocks of delimited text, parsed on all cores."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain

from tritonmf.cpu.threads import run_chunks
from tritonmf.data.columns import EntryError
from tritonmf.data.entries import Entries
from tritonmf.data.readers.collecting import IdColumn, Piece, finish_times, joined
from tritonmf.data.readers.files import Block, LineError
from tritonmf.data.readers.options import Options
from tritonmf.data.readers.parsing import Parser
from tritonmf.data.readers.sniffing import Layout, sniff
from tritonmf.data.readers.spreading import in_order, worth_scanning


def read_text(
    open_blocks: Callable[[], Iterator[Block]],
    size: int,
    options: Options,
    find_layout: Callable[[Block, Options], Layout] = sniff,
) -> Entries:
    """The entries of a file of `size` bytes. `open_blocks` is called again only to find an error's line."""
    blocks = open_blocks()
    first = next(blocks, Block(b"\n", 1))
    layout = find_layout(first, options)
    first = first.after(layout.skipped_lines)
    parser = Parser(layout, options.decimal)
    if options.decimal is None and layout.roles.value is not None:
        parser = Parser(layout, parser.evident_mark(first))
    if worth_scanning(size):
        parser = parser.scanning(first)

    users, items = IdColumn(), IdColumn()
    values: list[Piece] = []
    times: list[Piece] = []
    destinations = {"user": users.add, "item": items.add, "value": values.append, "time": times.append}
    counts = []
    for pieces in in_order(
        partial(_parsed, parser), chain([first], blocks), [users.catch_up, items.catch_up]
    ):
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


def _parsed(parser: Parser, block: Block) -> dict[str, Piece]:
    try:
        return parser.parse(block)
    except LineError as error:
        raise _with_origin(error, block) from None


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
