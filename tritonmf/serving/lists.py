"""Each user's best items under the caller's filters, and each item's or user's nearest neighbours."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tritonmf.data.events import Events
from tritonmf.data.frames import is_frame
from tritonmf.data.ids import Ids
from tritonmf.data.interactions import Interactions, as_interactions
from tritonmf.protocols.scoring import NO_ITEM, NO_ITEMS, Exclusions, pack, unpack
from tritonmf.serving import history
from tritonmf.serving.arguments import any_unknown, check_unknown, checked_k, id_list, recode, rows_of
from tritonmf.serving.audience import Audience
from tritonmf.serving.pieces import LONG, ids_at, in_pieces
from tritonmf.serving.recommendations import Recommendations, table_of
from tritonmf.serving.scorer import Scorer, Shelf

if TYPE_CHECKING:
    import pyarrow as pa

# A batch has at most this many queries, and this many listed items unless one list is longer.
MOST_QUERIES = 1 << 15
MOST_LISTED = 1 << 20
# Batches are this many times larger where they only view the model's tables and the whole result is kept.
# One call then keeps a GPU busy. The bound on the queries' numbers is for its memory.
WIDENING = 16
MOST_NUMBERS = 1 << 27


class Queries(NamedTuple):
    """What was asked for, in order."""

    ids: np.ndarray
    rows: np.ndarray  # -1 for an unknown id

    @classmethod
    def of(cls, index: Ids, asked: Any, side: str, unknown: str) -> Queries:
        """One id, many, or with None all of them."""
        check_unknown(unknown)
        if asked is None:
            return cls(index.array, np.arange(len(index)))
        if isinstance(asked, (str, int, np.integer)) and (row := index.find_one(asked)) >= 0:
            rows = np.array([row])
            return cls(index.take(rows), rows)
        asked = id_list(asked)
        rows = rows_of(index, asked, side, unknown)
        if unknown == "skip":
            rows = rows[rows >= 0]
        elif unknown == "baseline" and any_unknown(rows):
            names, codes = Ids.encode(asked, f"{side} id")
            return cls(names.take(codes), rows)
        return cls(index.take(rows), rows)


class Lists(NamedTuple):
    """Lists end to end, in row numbers."""

    counts: np.ndarray | int  # of each list, or of all alike
    scores: np.ndarray
    items: np.ndarray

    @classmethod
    def of(cls, keys: np.ndarray) -> Lists:
        if keys.size == 0 or (last := keys[:, -1]).item(last.argmin()) != NO_ITEM:
            return cls(keys.shape[1], *_unpacked(keys.ravel()))
        filled = keys != NO_ITEM
        counts, short = np.full(len(keys), keys.shape[1]), np.flatnonzero(last == NO_ITEM)
        counts[short] = filled[short].sum(axis=1)
        return cls(counts, *_unpacked(keys[filled]))


def _unpacked(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if len(keys) < LONG:
        return unpack(keys)
    scores, items = np.empty(len(keys), np.float32), np.empty(len(keys), np.int32)

    def fill(part: slice) -> None:
        scores[part], items[part] = unpack(keys[part])

    in_pieces(fill, len(keys))
    return scores, items


class Filter(NamedTuple):
    """`candidates` or `exclude`: ascending items for all queries, or events with a row for each query."""

    shared: np.ndarray | None = None
    events: Events | None = None
    rows: np.ndarray = NO_ITEMS

    @classmethod
    def of(cls, given: Any, queries: Queries, items: Ids, side: str, unknown: str) -> Filter:
        if given is None:
            return NO_FILTER
        data = _as_pairs(given, items)
        if data is None:
            rows = rows_of(items, id_list(given), side, unknown)
            return cls(shared=np.unique(rows[rows >= 0]).astype(np.int32))
        rows = data.user_index.find(queries.ids)
        asked = np.isin(data.user_codes, rows)
        columns = recode(items, data.item_index, data.item_codes[asked], side, unknown)
        users, columns = data.user_codes[asked][columns >= 0], columns[columns >= 0]
        return cls(events=history.grouped(users, columns, len(data.user_index)).merged("max"), rows=rows)


NO_FILTER = Filter()


def _as_pairs(given: Any, items: Ids) -> Interactions | None:
    """The filter as (query, item) data, or None if it is item ids. A string is an id before it is a path."""
    if isinstance(given, str):
        return as_interactions(given) if items.find_one(given) < 0 and os.path.isfile(given) else None
    if isinstance(given, list) and given and isinstance(given[0], tuple):
        users, chosen = zip(*given, strict=True)
        return Interactions(users, chosen)
    sparse = hasattr(type(given), "tocoo") or "sparse" in str(getattr(given, "layout", ""))
    tabular = isinstance(given, Interactions | os.PathLike) or is_frame(given)
    return as_interactions(given) if sparse or tabular else None


class Search:
    """One call's queries, k and filters, checked before any work. A subclass says what is ranked."""

    shelf: Shelf

    def __init__(
        self, queries: Queries, k: int, index: Ids, side: str, candidates: Any, exclude: Any, unknown: str
    ) -> None:
        self.queries, self.k, self.index = queries, min(checked_k(k), len(index)), index
        self.candidates = Filter.of(candidates, queries, index, side, unknown)
        self.exclude = Filter.of(exclude, queries, index, side, "skip")

    def parts(self, widening: int = 1) -> list[slice]:
        """The batches. There is one even without queries, so that an empty result has its types."""
        most = min(widening * MOST_QUERIES, MOST_NUMBERS // self.shelf.vectors.shape[1])
        step = max(1, min(most, widening * MOST_LISTED // self.k))
        return [slice(first, first + step) for first in range(0, len(self.queries.rows) or 1, step)]

    def tables(self) -> Iterator[pa.Table]:
        for part in self.parts():
            counts, scores, items = self.lists(part)
            yield table_of(self.queries.ids[part], counts, self.index, items, scores)

    def run(self) -> Recommendations:
        if len(self.queries.rows) == 1:
            return self._named(slice(None))
        filtered = self.candidates.events is not None or self.exclude.events is not None
        viewed = not filtered and history.as_run(self.queries.rows) is not None
        results = [self._named(part) for part in self.parts(WIDENING if viewed else 1)]
        return results[0] if len(results) == 1 else Recommendations.joined(results)

    def lists(self, part: slice) -> Lists:
        raise NotImplementedError

    def _named(self, part: slice) -> Recommendations:
        counts, scores, items = self.lists(part)
        return Recommendations(self.queries.ids[part].repeat(counts), ids_at(self.index, items), scores)

    def _narrowed(self, shelf: Shelf) -> Shelf:
        return shelf if self.candidates.shared is None else shelf.only(self.candidates.shared)

    def _ranked(
        self,
        shelf: Shelf,
        vectors: np.ndarray,
        part: slice | np.ndarray,
        offsets: np.ndarray,
        own: np.ndarray,
    ) -> Lists:
        """The lists of some queries, without the items in their `own` rows and those in `exclude`."""
        if self.exclude.events is not None:
            more = history.select(self.exclude.events, self.exclude.rows[part])
            both = history.appended(Events(offsets, own, None), more)
            offsets, own = both.offsets, both.items
        excluded = Exclusions(offsets, own, NO_ITEMS if self.exclude.shared is None else self.exclude.shared)
        if self.candidates.events is None:
            return Lists.of(shelf.top_k(vectors, self.k, excluded))
        offered = history.select(self.candidates.events, self.candidates.rows[part])
        return _best_offered(shelf, vectors, self.k, excluded, offered)


def _best_offered(shelf: Shelf, vectors: np.ndarray, k: int, excluded: Exclusions, offered: Events) -> Lists:
    """With candidates of its own for each query, there is nothing to scan: score them all, and sort."""
    rows, items = history.row_of_entries(offered.offsets), offered.items
    allowed = shelf.holds(items) & ~np.isin(items, excluded.everywhere)
    allowed &= ~history.contains(excluded.offsets, excluded.items, rows, items)
    rows, items = rows[allowed], items[allowed]
    products = shelf.scoring.pairs(shelf.scoring.place(vectors), shelf.placed, rows, items)
    keys, counts = pack(products + shelf.biases[items], items), np.bincount(rows, minlength=len(vectors))
    ranks = np.arange(len(rows)) - history.offsets_of(counts)[rows]
    return Lists(np.minimum(counts, k), *unpack(keys[np.lexsort((~keys, rows))[ranks < k]]))


class BestItems(Search):
    """The lists of `audience`, which is the scorer's own or has been folded in."""

    def __init__(
        self,
        scorer: Scorer,
        audience: Audience,
        queries: Queries,
        k: int,
        exclude_seen: bool = True,
        candidates: Any = None,
        exclude: Any = None,
        unknown: str = "error",
    ) -> None:
        super().__init__(queries, k, scorer.base.items, "item", candidates, exclude, unknown)
        audience = audience.for_reading(len(queries.rows))
        self.scorer, self.audience, self.exclude_seen = scorer, audience, exclude_seen
        self.shelf = self._narrowed(scorer.items)

    def lists(self, part: slice) -> Lists:
        rows, audience = self.queries.rows[part], self.audience
        vectors = audience.vectors(rows)
        if not audience.base.objective.implicit:
            lists = self._unseen(self.shelf, vectors, part)
            np.add(lists.scores, audience.offsets(rows).repeat(lists.counts), out=lists.scores)
            return lists
        if np.count_nonzero(vectors[:, 0]) == len(rows) or (warm := np.asarray(vectors.any(axis=1))).all():
            return self._unseen(self.shelf, vectors, part)
        # A zero vector ties every item, so popularity decides. A known user's scores stay at zero.
        places = np.arange(*part.indices(len(self.queries.rows)))
        popular = self.popular_lists(places[~warm])
        popular.scores[(rows[~warm] >= 0).repeat(popular.counts)] = 0
        return _interleaved(warm, self._unseen(self.shelf, vectors[warm], places[warm]), popular)

    def popular_lists(self, part: slice | np.ndarray) -> Lists:
        vectors = np.zeros((len(self.queries.rows[part]), 1), np.float32)
        return self._unseen(self._narrowed(self.scorer.popular), vectors, part)

    def _unseen(self, shelf: Shelf, vectors: np.ndarray, part: slice | np.ndarray) -> Lists:
        if not self.exclude_seen:
            return self._ranked(shelf, vectors, part, np.zeros(len(vectors) + 1, np.int64), NO_ITEMS)
        return self._ranked(shelf, vectors, part, *self.audience.seen(self.queries.rows[part]))


def _interleaved(chosen: np.ndarray, these: Lists, others: Lists) -> Lists:
    """`these` lists where `chosen` is true, and the `others` in between."""
    counts = history.interleaved(chosen, np.asarray(others.counts), np.asarray(these.counts))
    mask = chosen.repeat(counts)
    return Lists(
        counts, *(history.interleaved(mask, *pair) for pair in zip(others[1:], these[1:], strict=True))
    )


class Neighbours(Search):
    """The nearest by cosine among one side's `directions`. A query without a direction has none."""

    def __init__(
        self,
        directions: Shelf,
        index: Ids,
        side: str,
        asked: Any,
        k: int,
        candidates: Any,
        exclude: Any,
        unknown: str,
    ) -> None:
        check_unknown(unknown, ("error", "skip"))
        queries = Queries.of(index, asked, side, unknown)
        if len(directions.members) < len(index):
            directed = directions.holds(queries.rows)
            if np.count_nonzero(directed) < len(directed):
                queries = Queries(queries.ids[directed], queries.rows[directed])
        super().__init__(queries, k, index, side, candidates, exclude, unknown)
        self.shelf = self._narrowed(directions)

    def lists(self, part: slice) -> Lists:
        rows = self.queries.rows[part].astype(np.int32)
        vectors = self.shelf.vectors.take(rows, axis=0)
        counts, cosines, items = self._ranked(self.shelf, vectors, part, np.arange(len(rows) + 1), rows)
        return Lists(counts, np.maximum(np.minimum(cosines, 1), -1), items)
