"""Tiling, and the dispatch of tiles, lose and invent no entry."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tritonmf.layout import tiles as tiling
from tritonmf.layout.classes import COUNT, FIRST, LENGTH, ROW, row_spans
from tritonmf.layout.dispatch import Batching, Tiling, column_slabs, hot_tiles, whole_bands
from tritonmf.layout.rows import CompressedRows
from tritonmf.layout.tiles import Tiles, count_runs

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=60)
sizes = st.integers(1, 12) | st.sampled_from([50, 2**31 - 1])
steps = st.sampled_from([16, 32])
scores = st.sampled_from([0, 1.2, 2])
batchings = st.builds(Batching, st.integers(1, 30), st.integers(1, 60))


@st.composite
def patterns(draw):
    """Boolean matrices from empty to full, with hot columns and empty rows."""
    random = np.random.default_rng(draw(st.integers(0, 999)))
    rows, columns = draw(st.integers(0, 20)), draw(st.integers(1, 90))
    chances = draw(st.sampled_from([0, 0.1, 0.6, 2, 1e9])) * np.outer(
        random.random(rows), random.random(columns)
    )
    return (random.random((rows, columns)) < chances) & (random.random((rows, 1)) < 0.9)


def compressed(pattern):
    offsets = torch.tensor([0, *pattern.sum(1).cumsum()], dtype=torch.int64)
    return CompressedRows(offsets, torch.from_numpy(pattern.nonzero()[1]).int(), None, pattern.shape[1])


def numbered(pattern):
    """(place among the entries, row, column) of every entry."""
    return [(place, *cell) for place, cell in enumerate(np.argwhere(pattern).tolist())]


def span_entries(rows, span):
    row, first, count, length = span
    assert length == rows.lengths()[row]
    return [(place, row, int(rows.columns[place])) for place in range(first, first + count)]


def panel_entries(panels, tile, member, step):
    """As a kernel finds them: from the list and the bits alone."""
    first, count, first_step = panels.lists[tile].tolist()
    words = panels.masks[first_step : first_step - (-count // step), member].tolist()
    span, found = panels.spans[tile, member].tolist(), []
    listed = panels.columns[first : first + count].tolist()
    for index, word in enumerate(words):
        columns = [listed[index * step + bit] for bit in range(32) if word >> bit & 1]
        found += [
            (place, span[ROW], column) for place, column in enumerate(columns, span[FIRST] + (word >> 32))
        ]
    assert len(found) == span[COUNT]
    return found


def dispatched_entries(rows, part, step, batching):
    found = [entry for span in part.rest(row_spans(rows)).tolist() for entry in span_entries(rows, span)]
    for tile in [] if part.whole is None else part.whole.tolist():
        for member in range(part.panels.spans.shape[1]):
            found += panel_entries(part.panels, tile, member, step)
    for batch in part.batches:
        slots = {}
        for tile, places in zip(batch.tiles.tolist(), batch.tile_slots.tolist(), strict=True):
            slots |= {
                slot: panel_entries(part.panels, tile, member, step) for member, slot in enumerate(places)
            }
        for span, slot in zip(batch.slabs.tolist(), batch.slab_slots.tolist(), strict=True):
            assert 0 < span[COUNT] <= batching.slab_entries
            slots[slot] = span_entries(rows, span)
        assert sorted(slots) == list(range(batch.size)), "two programs write one partial Gram"
        assert batch.groups[:, FIRST].tolist() == [0, *batch.groups[:, COUNT].cumsum(0).tolist()[:-1]]
        for group in batch.groups.tolist():
            own = [entry for slot in range(group[COUNT]) for entry in slots[group[FIRST] + slot]]
            assert [row for _, row, _ in own] == [group[ROW]] * group[LENGTH]
            found += own
    return sorted(found)


@seeded
@given(patterns(), sizes, sizes)
def test_tiles_hold_each_entry_once(pattern, height, width):
    rows = compressed(pattern)
    tiles = Tiles.of(rows, height, width)
    found, corners = [], []
    for tile, band in enumerate(tiles.bands.tolist()):
        listed = tiles.columns[tiles.column_offsets[tile] : tiles.column_offsets[tile + 1]].tolist()
        own = [
            (place, row, listed[tiles.local_indices[place]])
            for row, first, count, _ in tiles.runs[
                tiles.run_offsets[tile] : tiles.run_offsets[tile + 1]
            ].tolist()
            for place in range(first, first + count)
        ]
        corners.append((band, listed[0] // width))
        assert {(row // height, column // width) for _, row, column in own} == {corners[-1]}
        assert listed == sorted({column for _, _, column in own})
        assert tiles.reuse()[tile] == len(own) / len(listed)
        found += own
    assert sorted(found) == numbered(pattern)
    assert corners == sorted(set(corners))
    assert count_runs(rows, width) == len(tiles.runs)
    assert count_runs(compressed(pattern.T), height) == len(tiles.columns)


@seeded
@given(patterns(), sizes, sizes, scores, steps, batchings)
def test_hot_tiles_and_the_rest_hold_each_entry_once(pattern, height, width, score, step, batching):
    rows = compressed(pattern)
    part = hot_tiles(rows, Tiling(height, width, score, step), batching, overhead=0)
    assert dispatched_entries(rows, part, step, batching) == numbered(pattern)
    for batch in part.batches:
        assert batch.size <= batching.capacity or len(batch.groups) == height


@seeded
@given(patterns(), sizes, sizes, scores, steps)
def test_whole_bands_and_the_rest_hold_each_entry_once(pattern, height, width, score, step):
    rows = compressed(pattern)
    part = whole_bands(rows, Tiling(height, width, score, step))
    assert dispatched_entries(rows, part, step, None) == numbered(pattern)


@seeded
@given(patterns(), st.integers(1, 20), st.integers(0, 2), batchings)
def test_column_slabs_hold_each_entry_once_and_run_slab_by_slab(pattern, width, least_run, batching):
    rows = compressed(pattern)
    part = column_slabs(rows, row_spans(rows), width, least_run, batching)
    assert dispatched_entries(rows, part, 0, batching) == numbered(pattern)
    for batch in part.batches:
        firsts = rows.columns[batch.slabs[:, FIRST]] // width
        assert torch.equal(firsts, rows.columns[batch.slabs[:, FIRST] + batch.slabs[:, COUNT] - 1] // width)
        assert firsts.tolist() == sorted(firsts.tolist())


def test_the_score_sends_only_the_dense_corner_to_tiles():
    pattern = np.eye(40, dtype=bool)
    pattern[:8, :10] = True
    rows, shape, batching = compressed(pattern), Tiling(4, 10, 2, 16), Batching(100, 100)
    for part in (whole_bands(rows, shape), hot_tiles(rows, shape, batching, overhead=10)):
        assert part.rest(row_spans(rows))[:, ROW].tolist() == list(range(8, 40))
    assert hot_tiles(rows, shape, batching, overhead=11).panels is None


def test_memory_follows_the_entries_not_the_cells():
    count = 100_000
    columns = torch.arange(count, dtype=torch.int32) * 20_000
    tiles = Tiles.of(CompressedRows(torch.arange(count + 1), columns, None, 2**31 - 1), 1, 1)
    assert sum(part.nbytes for part in vars(tiles).values() if torch.is_tensor(part)) <= 65 * count


def test_counts_do_not_depend_on_the_pieces(monkeypatch):
    rows = compressed(np.random.default_rng(0).random((30, 40)) < 0.3)
    whole = count_runs(rows, 7)
    monkeypatch.setattr(tiling, "PIECE", 5)
    assert count_runs(rows, 7) == whole


def test_a_tile_needs_a_size():
    with pytest.raises(ValueError, match="at least 1, not 0 × 4"):
        Tiles.of(compressed(np.ones((2, 2), dtype=bool)), 0, 4)
