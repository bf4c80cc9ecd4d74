"""The counting sort against torch's."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tritonmf.cpu import grouping
from tritonmf.cpu.backend import CpuBackend
from tritonmf.reference.backend import ReferenceBackend


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.integers(1, 40), st.integers(1, 40), st.sampled_from([0, 1, 50, 70_000]), st.booleans())
def test_compress_and_transpose_keep_the_order_of_entries(rows, columns, count, valued):
    random = torch.Generator().manual_seed(count)
    entries = [torch.randint(size, (count,), generator=random, dtype=torch.int32) for size in (rows, columns)]
    values = torch.arange(count, dtype=torch.float32) if valued else None
    results = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(grouping, "PIECE", 1000)
        for backend in (CpuBackend(), ReferenceBackend(CpuBackend().hardware)):
            by_row = backend.compress(*entries, values, (rows, columns))
            sums = backend.sum_columns(by_row, torch.arange(columns).double())
            results.append([vars(by_row), vars(backend.transpose(by_row)), sums])
    torch.testing.assert_close(*results, atol=0, rtol=0)


def test_a_row_out_of_range_is_refused_before_any_write():
    with pytest.raises(ValueError, match="was changed"):
        grouping.compress(np.array([0, -1], np.int32), 5, None, columns=np.zeros(2, np.int32))
