"""Row classes, slabs and batches."""

import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tritonmf.layout.classes import COUNT, ROW, classify, cut_into_batches, row_spans
from tritonmf.layout.rows import CompressedRows

LENGTHS = st.lists(st.integers(0, 200), max_size=20)
quickly = settings(derandomize=True, deadline=None, max_examples=40, database=None)


def spans_of(lengths):
    offsets = torch.tensor([0, *lengths]).cumsum(0)
    return row_spans(CompressedRows(offsets, torch.zeros(sum(lengths), dtype=torch.int32), None, 1))


@quickly
@given(LENGTHS)
def test_each_row_is_in_the_first_class_that_takes_it(lengths):
    classes = classify(spans_of(lengths), [0, 16, 64])
    for spans, (low, high) in zip(classes, [(0, 0), (1, 16), (17, 64), (65, 200)], strict=True):
        assert sorted(spans[:, ROW].tolist()) == [row for row, n in enumerate(lengths) if low <= n <= high]


def test_long_rows_go_first_and_similar_rows_keep_their_order():
    assert classify(spans_of([3, 40, 4, 100, 60]), [])[0][:, ROW].tolist() == [3, 1, 4, 0, 2]


@quickly
@given(LENGTHS, st.integers(1, 100), st.integers(1, 30))
def test_batches_hold_each_entry_once_and_stay_within_their_capacity(lengths, slab_entries, capacity):
    covered = []
    for batch in cut_into_batches(spans_of(lengths), slab_entries, capacity):
        assert len(batch.slabs) == batch.groups[:, COUNT].sum() <= capacity
        for row, first, count, length in batch.groups.tolist():
            assert length == lengths[row]
            for owner, begin, size, _ in batch.slabs[first : first + count].tolist():
                assert size <= slab_entries or count == capacity
                covered += [(owner, entry) for entry in range(begin, begin + size)]
    owners = [row for row, length in enumerate(lengths) for _ in range(length)]
    assert covered == [(row, entry) for entry, row in enumerate(owners)]
