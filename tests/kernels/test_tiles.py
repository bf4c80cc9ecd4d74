"""The tile kernels against the float64 reference, from outputs filled with NaN."""

from dataclasses import replace

import pytest
import torch

from benchmarks.row_problems import NETFLIX, TOLERANCES, VARIANTS, RowProblem, als_kernels
from benchmarks.tile_problems import USES, tile_problem
from tritonmf.configs.case import Case, DataProfile
from tritonmf.configs.resolve import choose_config
from tritonmf.kernels.compiling import TARGETS
from tritonmf.kernels.launching import intercepted
from tritonmf.reference import als as reference
from tritonmf.scale.transfer import map_tensors

H100 = TARGETS["sm_90"]


@pytest.mark.parametrize("precision", TOLERANCES)
@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("use", USES)
def test_each_use_matches_the_reference(backend, launches, use, variant, precision):
    problem = tile_problem(backend.hardware, use, variant, 10, backend.device, precision=precision)
    assert problem.error() < TOLERANCES[precision]
    assert USES[use][1] <= {call.name for call in launches}


@pytest.mark.parametrize(
    ("use", "variant", "factors", "method"),
    [("dense", "biases", 200, "cg"), ("split", "weighted", 100, "cg"), ("shared", "biases", 20, "exact")],
)
def test_other_ranks_in_place(backend, launches, use, variant, factors, method):
    problem = tile_problem(backend.hardware, use, variant, factors, backend.device, method=method)
    assert problem.error(problem.solved(in_place=True)) < TOLERANCES[problem.kernels.case.precision]
    assert USES[use][1] <= {call.name for call in launches}


@pytest.mark.parametrize("variant", ["weighted", "binary"])
@pytest.mark.parametrize(("use", "rows"), [("dense", 16), ("shared", 4)])
def test_confidences_of_ten_million_in_16_bits(backend, launches, use, rows, variant):
    kernels = als_kernels(backend.hardware, variant, 10, USES[use][0])
    problem = RowProblem.random(kernels, [50] * rows, backend.device, confidence=1e7)
    assert problem.error() < 3e-3
    assert {call.name for call in launches} == USES[use][1]


def test_short_rows_of_high_confidence_in_a_dense_block(backend):
    kernels = als_kernels(backend.hardware, "weighted", 64, USES["dense"][0])
    assert (
        RowProblem.random(kernels, [20] * 16, backend.device, confidence=1e5, tolerance=1e-3).error() < 2e-3
    )


def test_each_row_of_a_dense_block_stops_as_it_would_alone(backend):
    problem = tile_problem(backend.hardware, "dense", "biases", 10, backend.device, precision="float32")
    problem = replace(problem, step=replace(problem.step, tolerance=0.3))
    alone = problem.solved(als_kernels(backend.hardware, "biases", 10, precision="float32"))
    assert problem.error(alone) > 0.01
    torch.testing.assert_close(problem.solved().factors, alone.factors, rtol=0, atol=1e-4)


@pytest.mark.parametrize("use", ["shared", "split", "l2"])
def test_grams_are_accumulated_from_a_schedule_that_has_moved(backend, use):
    problem = tile_problem(backend.hardware, use, "biases", 5, backend.device, precision="float32")
    sums = []
    for kernels in (problem.kernels, reference.Kernels(problem.kernels.case)):
        grams, right = (
            torch.ones(problem.rows.row_count, *shape, device=backend.device) for shape in [(6, 6), (6,)]
        )
        schedule = map_tensors(kernels.schedule(problem.rows), torch.clone)
        kernels.accumulate_grams(schedule, kernels.stage(problem.step), grams, right)
        sums.append((grams, right))
    torch.testing.assert_close(*sums, rtol=1e-5, atol=1e-4)


def test_one_block_is_divided_among_tiles_slabs_and_rows(backend, launches):
    config = {
        "tile_kernel": "shared",
        "shared_height": 2,
        "tile_reuse": 1.4,
        "l2_columns": 80,
        "l2_entries": 40,
    }
    kernels = als_kernels(backend.hardware, "biases", 5, config)
    assert RowProblem.random(kernels, [250, 250, 300, 9, 5, 300], backend.device).error() < 2e-3
    expected = [("solve_shared", 1), ("write_partials", 8), ("solve_partials", 2), ("solve_gathered", 2)]
    assert [(call.name, *call.grid) for call in launches] == expected


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("lengths", [[0] * 16, [3]])
def test_blocks_with_nothing_to_tile(backend, use, lengths):
    kernels = als_kernels(backend.hardware, "weighted", 5, USES[use][0])
    assert RowProblem.random(kernels, lengths, backend.device).error() < 2e-3


@pytest.mark.parametrize("use", ["shared", "split", "dense", "l2"])
def test_an_iteration_reads_nothing_back_from_the_device(use):
    """Tensors on the meta device have no contents, so any read raises."""
    problem, names = tile_problem(H100, use, "weighted", 10), set()
    parts = problem.kernels.schedule(problem.rows), problem.kernels.stage(problem.step), problem.unknowns
    with intercepted(lambda call, proceed: names.add(call.name)):
        problem.kernels.solve_rows(*map_tensors(parts, lambda tensor: tensor.to("meta")))
    assert USES[use][1] <= names


def usual(factors, profile=NETFLIX, config="heuristic", **settings):
    return choose_config(config, Case("als", factors, profile, **settings), H100).config


def test_the_heuristic_takes_tiles_only_where_the_counts_are_plain():
    larger = replace(NETFLIX, users=1_000_000)
    assert [usual(factors, larger).l2_columns for factors in (64, 128, 256)] == [0, 65536, 0]
    assert usual(128).l2_columns == 0
    assert {usual(factors).tile_kernel for factors in (32, 64, 128, 256, 512)} == {"none"}
    jokes = DataProfile(13_774, 100, 799_961, 93, 11_083)
    assert [usual(factors, jokes).tile_kernel for factors in (64, 256, 512)] == ["none", "dense", "none"]


def test_the_other_published_forms_use_no_tiles():
    for name in ("gates", "cumf"):
        config = usual(128, config=name)
        assert (config.tile_kernel, config.l2_columns, config.reorder) == ("none", 0, "none")


@pytest.mark.parametrize(
    ("factors", "config", "settings", "cause"),
    [
        (200, "bals", {}, "up to 128 factors"),
        (64, {"tile_kernel": "dense"}, {"method": "exact"}, "dense blocks need CG"),
        (128, {"tile_kernel": "shared", "shared_height": 4}, {}, "shared_height=4 is not among 1 to 2"),
        (256, {"tile_kernel": "dense", "dense_height": 32}, {}, "dense_height=32"),
        (256, {"l2_columns": 4096}, {}, "l2_columns=4096"),
        (64, {"tile_reuse": float("nan")}, {}, "tile_reuse must be 0 or more"),
    ],
)
def test_what_the_tile_kernels_cannot_run_is_refused(factors, config, settings, cause):
    with pytest.raises(ValueError, match=cause):
        usual(factors, config=config, **settings)
