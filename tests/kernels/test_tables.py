"""The passes over a whole table of factors."""

import pytest
import torch

from tritonmf.kernels import tables


def table_of(backend, rows, stride):
    scales = torch.logspace(-9, 6, stride)
    return (torch.randn(rows, stride, generator=torch.Generator().manual_seed(0)) * scales).to(backend.device)


@pytest.mark.parametrize(("rows", "stride"), [(1, 8), (700, 104), (20, 4096)])
def test_each_column_of_the_16_bit_copy_has_its_own_unit(backend, rows, stride):
    table = table_of(backend, rows, stride)
    table[:, 3] = 0
    copy, units = tables.halved(table, 128)
    peaks = table.abs().amax(0)
    assert copy.dtype == torch.float16
    assert torch.equal(copy.abs().amax(0), 128 * (peaks > 0))
    assert ((copy * units - table).abs() <= 2**-11 * peaks).all()


def test_a_table_with_no_rows_has_units_above_zero(backend):
    copy, units = tables.halved(backend.zeros(0, 8), 128)
    assert copy.shape == (0, 8) and (units > 0).all()


@pytest.mark.parametrize(("rows", "stride"), [(1, 8), (130, 104), (65, 128), (5, 136)])
def test_a_transform_in_place_keeps_the_digits_of_float32(backend, rows, stride):
    table, matrix = table_of(backend, rows + 1, stride), table_of(backend, stride, stride).T.contiguous()
    before = table.double()
    backend.transform(table[:rows], matrix)
    sizes = before[:rows].abs() @ matrix.abs().double()
    assert ((table[:rows] - before[:rows] @ matrix.double()).abs() < 2e-6 * sizes).all()
    assert torch.equal(table[rows], before[rows])
