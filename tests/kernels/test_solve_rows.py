"""The Triton ALS row kernels against the float64 reference."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from benchmarks.row_problems import TOLERANCES, VARIANTS, RowProblem, als_kernels, border_lengths
from tritonmf.layout.classes import row_spans
from tritonmf.protocols.als import Unknowns
from tritonmf.protocols.backend import Side
from tritonmf.reference import als as reference

# The interpreter computes with NumPy, which warns of a 0/0 or an overflow even in a lane that is masked.
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

# The default limits are thousands of entries, which the interpreter would take minutes over.
SMALL = {"long_entries": 128, "slab_entries": 48}
SLABS = {"write_partials", "solve_partials"}


def problem_of(
    backend, variant, factors, config=SMALL, lengths=None, method="auto", precision="auto", **data
):
    if config is SMALL and method in ("auto", "cg"):  # Every kernel gets some rows.
        config = SMALL | {"gathered_entries": 64 * (factors > 32), "dual_entries": 16 * (factors > 32)}
    kernels = als_kernels(backend.hardware, variant, factors, config, method=method, precision=precision)
    data.setdefault("tolerance", TOLERANCES[kernels.case.precision] / 20)
    return RowProblem.random(kernels, lengths or border_lengths(kernels), backend.device, **data)


def assert_matches(problem, found=None):
    found = found or problem.solved()
    assert problem.error(found) < TOLERANCES[problem.kernels.case.precision]
    assert not found.factors[:, problem.kernels.case.factors :].any()


def converged(problem, passes):
    """Confidences that span seven orders of magnitude need more steps than CG takes in one pass."""
    for _ in range(passes):
        problem = replace(problem, unknowns=replace(problem.unknowns, start=problem.solved()))
    return problem.unknowns.start


def names(launches):
    return {call.name for call in launches}


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize(
    ("factors", "method", "precision", "kernels"),
    [
        (1, "cg", "float16", {"solve_fused", *SLABS}),
        (31, "cg", "float32", {"solve_fused", *SLABS}),
        (100, "cg", "float16", {"solve_dual", "solve_gathered", "solve_fused", *SLABS}),
        (33, "exact", "float32", {"solve_dual", "solve_fused", *SLABS}),
        (70, "subspace", "float16", {"solve_subspace"}),
        (130, "exact", "float16", {"solve_dual", "write_partials"}),
    ],
)
def test_rows_either_side_of_each_limit(backend, launches, variant, factors, method, precision, kernels):
    problem = problem_of(backend, variant, factors, method=method, precision=precision)
    assert_matches(problem)
    assert names(launches) == kernels
    assert all(call.named["fixed"].table.dtype == getattr(torch, precision) for call in launches)


@pytest.mark.parametrize("variant", ["biases", "weighted"])
@pytest.mark.parametrize(
    ("factors", "method", "precision", "lengths", "kernels"),
    [
        (70, "exact", "float16", [0, 32, 33, 129], {"solve_dual", "solve_fused", *SLABS}),
        (128, "cg", "float32", [16, 17, 65, 129], {"solve_dual", "solve_gathered", "solve_fused", *SLABS}),
        (
            200,
            "cg",
            "float16",
            [32, 33, 65, 129],
            {"solve_gathered", "solve_regathered", "write_partials", "solve_stored"},
        ),
        (1024, "cg", "float16", [0, 1, 64, 65], {"solve_dual", "solve_regathered"}),
        (4096, "cg", "float16", [3], {"solve_dual"}),
        (200, "subspace", "float32", [0, 1, 70], {"solve_subspace"}),
        (64, "subspace", "float32", [1, 70], {"solve_dual", "solve_fused"}),
    ],
)
def test_other_ranks_in_place(backend, launches, variant, factors, method, precision, lengths, kernels):
    config = SMALL | {"tile_entries": 64} if factors > 128 else SMALL
    problem = problem_of(backend, variant, factors, config, lengths, method, precision)
    assert_matches(problem, problem.solved(in_place=True))
    assert names(launches) == kernels


@pytest.mark.parametrize("variant", ["biases", "binary", "weighted"])
@pytest.mark.parametrize(("factors", "method"), [(40, "cg"), (130, "cg"), (70, "subspace")])
def test_the_gram_loop_that_is_not_the_default(backend, variant, factors, method):
    config = SMALL | {"carry": variant != "weighted", "slab_tile_entries": 16}
    assert_matches(problem_of(backend, variant, factors, config, [65, 128, 129], method))


@pytest.mark.parametrize("variant", ["biases", "weighted"])
@pytest.mark.parametrize(("factors", "library"), [(40, False), (40, True), (130, False)])
def test_relaxed_rows_go_past_their_solutions(backend, variant, factors, library):
    config = SMALL | {"dual_entries": 16, "library_solve": library}
    problem = problem_of(backend, variant, factors, config, [0, 16, 17, 65, 129], precision="float32")
    plain, start = problem.expected(), problem.unknowns.start
    problem = replace(problem, step=replace(problem.step, relaxation=1.5))
    found = problem.solved(in_place=True)
    for name in ("factors", "biases")[: 1 + problem.kernels.case.biases]:
        wanted = getattr(start, name).lerp(getattr(plain, name), 1.5)
        wanted[0] = 0
        torch.testing.assert_close(getattr(found, name), wanted, rtol=0, atol=2e-5 * wanted.norm())


def test_each_length_reaches_its_own_kernel(backend, launches):
    problem_of(backend, "ratings", 64, lengths=[129, 0, 1, 16, 17, 32, 33, 64, 65, 128]).solved()
    reached = [(call.name, call.arguments[0][:, 2].tolist()) for call in launches]
    assert reached == [
        ("write_partials", [43, 43, 43]),
        ("solve_partials", [3]),
        ("solve_dual", [16, 1]),
        ("solve_gathered", [17, 32]),
        ("solve_gathered", [33, 64]),
        ("solve_fused", [65, 128]),
    ]


def test_the_default_limit_of_the_fused_kernel(backend, launches):
    assert_matches(problem_of(backend, "biases", 64, "heuristic", [8192, 8193]))
    assert [(call.name, *call.grid) for call in launches] == [
        ("write_partials", 2),
        ("solve_partials", 1),
        ("solve_fused", 1),
    ]


@pytest.mark.parametrize("variant", VARIANTS)
def test_gates_solves_whole_grams_in_batches(backend, launches, variant):
    problem = problem_of(backend, variant, 100, "gates", [0, 1, 5, 40, 130])
    problem.kernels.capacity = 3
    assert_matches(problem)
    assert [(call.name, *call.grid) for call in launches] == [("write_partials", 3), ("write_partials", 1)]


@pytest.mark.parametrize("variant", VARIANTS)
def test_cumf_takes_six_steps_on_16_bit_grams(backend, launches, variant):
    problem = problem_of(backend, variant, 5, "cumf", [0, 1, 40, 130], tolerance=1.0)
    assert problem.error() < 5e-3
    assert names(launches) == SLABS
    assert launches[-1].named["partials"].grams.dtype == torch.float16
    assert launches[-1].named["form"].steps == 6


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize(("factors", "precision"), [(33, "float16"), (130, "float32")])
def test_accumulate_grams_adds_in_true_units(backend, variant, factors, precision):
    problem = problem_of(backend, variant, factors, lengths=[0, 1, 70, 129], precision=precision)
    size, sums = factors + problem.kernels.case.biases, []
    for kernels in (problem.kernels, reference.Kernels(problem.kernels.case)):
        grams, right = backend.zeros(4 * size, size).view(4, size, size), backend.zeros(4, size)
        schedule, staged = kernels.schedule(problem.rows), kernels.stage(problem.step)
        kernels.accumulate_grams(schedule, staged, grams.fill_(1e-3), right.fill_(1e-3))
        sums.append((grams, right))
    (grams, right), (wanted_grams, wanted_right) = sums
    scales = wanted_grams.diagonal(dim1=1, dim2=2).sqrt()
    assert ((grams - wanted_grams) / scales[:, None] / scales[:, :, None]).abs().max() < TOLERANCES[precision]
    assert ((right - wanted_right).norm(dim=1) / wanted_right.norm(dim=1)).max() < TOLERANCES[precision]


@pytest.mark.parametrize("variant", ["binary", "weighted"])
@pytest.mark.parametrize(("factors", "method"), [(64, "cg"), (64, "exact"), (70, "subspace")])
def test_confidences_to_ten_million_in_float16(backend, variant, factors, method):
    lengths = [1, 8, 400] if variant == "binary" else [1, 16, 40, 100, 400]
    config = SMALL | {"tile_entries": 64, "slab_entries": 256}
    problem = problem_of(
        backend, variant, factors, config, lengths, method, "float16", confidence=1e7, columns=100_000
    )
    assert problem.kernels.case.precision == "float16"
    assert (
        problem.error(converged(problem, passes=4 if (variant, method) == ("weighted", "cg") else 1)) < 5e-3
    )


def test_one_huge_confidence_leaves_other_rows_alone(backend):
    problem = problem_of(backend, "weighted", 8, lengths=[1, 50, 200])
    wanted = problem.expected()
    problem.rows.values[0] = 1e20
    with np.errstate(over="ignore", invalid="ignore"):
        found = problem.solved()
    torch.testing.assert_close(
        found.factors[1:], wanted.factors[1:], rtol=0, atol=2e-3 * wanted.factors[1:].abs().max()
    )


@pytest.mark.parametrize("confidence", [1.0, -1.0, -5.0])
def test_entries_with_no_weight_or_no_preference(backend, confidence):
    problem = problem_of(backend, "binary", 64, lengths=[5, 40, 100, 129], confidence=confidence)
    found, wanted = problem.solved(), problem.expected()
    torch.testing.assert_close(found.factors, wanted.factors, rtol=2e-3, atol=2e-4)


@pytest.mark.parametrize("scale", [1e-7, 1e6])
def test_factors_far_outside_the_range_of_float16(backend, scale):
    problem = problem_of(backend, "ratings", 64, lengths=[5, 40, 100, 129], penalty=2 * scale**2)
    problem.step.fixed.factors.mul_(scale)
    problem.step.spread.mul_(scale**2)
    problem.unknowns.start.factors.div_(scale)
    assert_matches(problem)


@pytest.mark.parametrize("variant", ["biases", "weighted"])
def test_a_solved_row_stays_solved(backend, variant):
    problem = problem_of(backend, variant, 64, lengths=[40, 100, 129], precision="float32", tolerance=0.1)
    assert problem.error() > 1e-3
    assert_matches(replace(problem, unknowns=replace(problem.unknowns, start=problem.expected())))


@pytest.mark.parametrize("factors", [64, 200])
def test_a_residual_of_exactly_zero_is_not_divided_by(backend, factors):
    problem = problem_of(backend, "biases", factors, lengths=[5, 40, 100, 129])
    for tensor in (
        problem.rows.values,
        *vars(problem.step.fixed).values(),
        *vars(problem.unknowns.start).values(),
    ):
        tensor.zero_()
    found = problem.solved()
    assert not found.factors.any() and not found.biases.any()


@pytest.mark.parametrize(("factors", "method"), [(100, "cg"), (100, "exact"), (150, "exact")])
def test_tiny_penalties_still_fit_fewer_entries_than_factors(backend, factors, method):
    problem = problem_of(backend, "biases", factors, lengths=[1, 16, 40, 70], method=method, penalty=1e-9)
    found, rows, fixed = problem.solved(), problem.rows, problem.step.fixed
    owners, columns = rows.row_of_entries(), rows.columns
    fitted = (
        (found.factors[owners] * fixed.factors[columns]).sum(1) + found.biases[owners] + fixed.biases[columns]
    )
    assert (fitted - rows.values).abs().max() < (1e-2 if method == "cg" else 1e-3)


def test_a_row_of_only_dislikes_ends_at_zero(backend):
    problem = problem_of(backend, "weighted", 31, lengths=[1, 5])
    problem.rows.values.abs_().neg_()
    assert not problem.expected().factors.any()
    assert_matches(problem)


def test_a_block_with_no_entries_gets_zeros(backend, launches):
    found = problem_of(backend, "weighted", 10, lengths=[0, 0]).solved()
    assert not found.factors.any() and not launches


def test_solving_never_waits_for_the_device(backend, monkeypatch):
    problem = problem_of(backend, "weighted", 130, lengths=[0, 5, 129], method="exact", precision="float16")
    kernels, schedule = problem.kernels, problem.kernels.schedule(problem.rows)
    wanted = problem.solved()
    for name in (
        "item",
        "tolist",
        "cpu",
        "numpy",
        "nonzero",
        "__bool__",
        "__int__",
        "__float__",
        "__index__",
    ):
        monkeypatch.setattr(torch.Tensor, name, lambda *_, name=name: pytest.fail(f"{name} reads the device"))
    kernels.solve_rows(schedule, kernels.stage(problem.step), problem.unknowns)
    monkeypatch.undo()
    assert torch.equal(problem.unknowns.out.factors, wanted.factors)


def _at_the_end(tensor, skipped, folder):
    """A tensor with `skipped` more rows in front, which on a CPU take no memory: they are a file's hole."""
    shape = (skipped + len(tensor), *tensor.shape[1:])
    if tensor.is_cuda:
        whole = tensor.new_empty(shape)
    else:
        path = folder / f"{len(list(folder.iterdir()))}.bin"
        whole = torch.from_file(str(path), True, torch.Size(shape).numel(), dtype=tensor.dtype).view(shape)
        path.unlink()
    whole[skipped:] = tensor
    return whole


@pytest.mark.parametrize(("factors", "method"), [(128, "cg"), (256, "cg"), (128, "subspace")])
def test_offsets_past_two_to_the_31(backend, tmp_path, factors, method):
    if backend.device.type == "cuda" and torch.cuda.mem_get_info()[0] < 40 << 30:
        pytest.skip("needs 40 GiB on the GPU")
    problem = problem_of(backend, "ratings", factors, SMALL | {"tile_entries": 64}, [5, 40, 100, 129], method)
    kernels, rows, entries_before, rows_before = problem.kernels, problem.rows, 2**31, 2**31 // factors
    far = replace(
        rows,
        columns=_at_the_end(rows.columns + rows_before, entries_before, tmp_path),
        values=_at_the_end(rows.values, entries_before, tmp_path),
    )
    spans = row_spans(rows) + rows.offsets.new_tensor([rows_before, entries_before, 0, 0])
    staged = kernels.stage(problem.step)
    staged = staged._replace(table=_at_the_end(staged.table, rows_before, tmp_path))
    side = Side(_at_the_end(problem.unknowns.start.factors, rows_before, tmp_path))
    penalties = _at_the_end(problem.unknowns.penalties, rows_before, tmp_path)
    kernels.solve_rows(kernels.schedule_spans(far, spans), staged, Unknowns(side, side, penalties, None))
    assert_matches(problem, Side(side.factors[rows_before:]))
