"""A process's shard in both orientations, sorted on the host with only a piece in memory at a time.

Entries are first dealt into buckets of rows, each of which is then sorted alone. Both passes read and write
in runs, so the arrays may be mapped files that are larger than memory.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import torch

from tritonmf.cpu.grouping import compress
from tritonmf.data.events import Events
from tritonmf.data.interactions import Interactions
from tritonmf.data.passes import rows_between
from tritonmf.layout.grouping import Grouped, cut_rows, merge_repeats
from tritonmf.layout.rows import CompressedRows, Matrix
from tritonmf.layout.store import Store
from tritonmf.scale.cutting import count_rows
from tritonmf.scale.division import Division
from tritonmf.scale.peers import Peers

# Row numbers, then column numbers, then whatever else the entries carry.
Piece = Sequence[np.ndarray]


@dataclass(frozen=True)
class Sorter:
    division: Division
    peers: Peers
    piece: int  # entries
    shard_store: Store
    events_store: Store  # for what has every process's entries

    def lay_out(self, data: Interactions, values: np.ndarray | None, duplicates: str) -> Grouped:
        events = self._events(data, values)
        whole = merge_repeats(events, data, duplicates, self.piece, self.events_store)
        return Grouped(events, self._shard(whole), whole)

    def _shard(self, whole: CompressedRows) -> Matrix:
        users, items = (self.division.owned(side, self.peers.rank) for side in ("user", "item"))
        own_users = whole.slice(users.start, users.stop)
        if self.division.divided == "user":
            return Matrix(own_users, self._transposed(own_users, slice(0, whole.column_count)))
        own_items = self._transposed(whole, items)
        if self.division.divided == "item":
            return Matrix(self._transposed(own_items, slice(0, whole.row_count)), own_items)
        return Matrix(
            _padded(own_users, users, whole.row_count), _padded(own_items, items, whole.column_count)
        )

    def _events(self, data: Interactions, values: np.ndarray | None) -> Events:
        """Each process sorts its users' entries. All then get all, since a model needs them to recommend."""
        store, users = self.events_store, self.division.owned("user", self.peers.rank)
        offsets = count_rows((data.user_codes[s] for s in store.spans(len(data), self.piece)), data.shape[0])
        sources = {"items": data.item_codes, "values": values, "times": data.times}
        given = {name: source for name, source in sources.items() if source is not None}
        arrays = {name: store.array(len(data), source.dtype) for name, source in given.items()}
        pieces = (
            _within(users, [source[span] for source in (data.user_codes, *given.values())])
            for span in store.spans(len(data), self.piece)
        )
        begin, end = offsets[users.start], offsets[users.stop]
        own = [array[begin:end] for array in arrays.values()]
        self._regroup(pieces, offsets[users.start : users.stop + 1] - begin, own, data.shape[1])

        for source, (begin, end) in enumerate(pairwise(offsets[list(self.division.bounds["user"])].tolist())):
            for array in arrays.values():
                for span in store.spans(end - begin, self.piece):
                    self.peers.broadcast(torch.from_numpy(array[begin:end][span]), source)
        return Events(offsets, arrays["items"], arrays.get("values"), arrays.get("times"))

    def _transposed(self, rows: CompressedRows, wanted: slice) -> CompressedRows:
        """Some rows of the other orientation."""
        columns, starts = rows.columns.numpy(), rows.offsets.numpy()
        values = [] if rows.values is None else [rows.values.numpy()]
        pieces = (_within(wanted, [columns[span]])[0] for span in self._spans(len(columns)))
        offsets = count_rows(pieces, wanted.stop - wanted.start)
        outputs = [self.shard_store.array(int(offsets[-1]), array.dtype) for array in (columns, *values)]
        turned = (
            _within(
                wanted,
                [
                    columns[span],
                    rows_between(starts, span.start, span.stop),
                    *(array[span] for array in values),
                ],
            )
            for span in self._spans(len(columns))
        )
        self._regroup(turned, offsets, outputs)
        tensors = [torch.from_numpy(array) for array in (offsets, *outputs)]
        return CompressedRows(tensors[0], tensors[1], tensors[2] if values else None, rows.row_count)

    def _regroup(
        self, pieces: Iterable[Piece], offsets: np.ndarray, outputs: list[np.ndarray], column_count: int = 0
    ) -> None:
        """A stable sort by row into `outputs`, and within rows by column if their number is given."""
        borders = np.array(cut_rows(offsets, self.piece))
        bucket_of_row = np.repeat(np.arange(len(borders) - 1, dtype=np.int32), np.diff(borders))
        cursors, rows = offsets[borders[:-1]], self.shard_store.array(int(offsets[-1]), np.int32)
        for piece in pieces:
            if len(piece[0]):
                self._deal(piece, bucket_of_row[piece[0]], cursors, [rows, *outputs])
        for first, last in pairwise(borders.tolist()):
            if last - first > 1 or column_count:
                span = slice(offsets[first], offsets[last])
                _sort(rows[span] - first, last - first, [array[span] for array in outputs], column_count)
                self._release()

    def _deal(
        self, piece: Piece, buckets: np.ndarray, cursors: np.ndarray, outputs: list[np.ndarray]
    ) -> None:
        """Append each entry to its bucket."""
        starts, order = _stable_order(buckets, len(cursors))
        targets = np.repeat(cursors - starts[:-1], np.diff(starts))
        targets += np.arange(len(targets), dtype=np.int32)
        for output, array in zip(outputs, piece, strict=True):
            output[targets] = array[order]
            self._release()
        cursors += np.diff(starts)

    def _spans(self, count: int) -> Iterator[slice]:
        for span in self.events_store.spans(count, self.piece):
            yield span
            self.shard_store.release()

    def _release(self) -> None:
        self.events_store.release()
        self.shard_store.release()


def _within(wanted: slice, piece: Piece) -> Piece:
    """The entries of some rows, which are then numbered from 0."""
    inside = (piece[0] >= wanted.start) & (piece[0] < wanted.stop)
    rows, *others = piece if inside.all() else [array[inside] for array in piece]
    return [rows - wanted.start if wanted.start else rows, *others]


def _stable_order(keys: np.ndarray, key_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Where each key begins once sorted, and the order that sorts them."""
    return compress(keys, key_count, None, columns=np.arange(len(keys), dtype=np.int32))[:2]


def _sort(rows: np.ndarray, row_count: int, arrays: list[np.ndarray], column_count: int) -> None:
    if column_count:
        order = _stable_order(arrays[0], column_count)[1]
        order = order[_stable_order(rows[order], row_count)[1]]
    else:
        order = _stable_order(rows, row_count)[1]
    for array in arrays:
        array[:] = array[order]


def _padded(rows: CompressedRows, place: slice, count: int) -> CompressedRows:
    """Rows at their place among `count`, the others being empty."""
    if rows.row_count == count:
        return rows
    offsets = np.pad(rows.offsets.numpy(), (place.start, count - place.stop), mode="edge")
    return replace(rows, offsets=torch.from_numpy(offsets))
