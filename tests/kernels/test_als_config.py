"""The configuration of the Triton ALS kernels."""

import json
from dataclasses import replace
from itertools import product

import pytest

from benchmarks.row_problems import NETFLIX, VARIANTS, als_kernels
from tritonmf.configs.case import Case
from tritonmf.configs.triton_als import Config
from tritonmf.kernels.compiling import TARGETS

H100 = TARGETS["sm_90"]


@pytest.mark.parametrize("hardware", TARGETS.values(), ids=TARGETS)
def test_the_heuristic_is_valid_lies_in_the_space_and_survives_json(hardware):
    ranks = (1, 31, 33, 64, 100, 129, 512, 1024, 2048, 4096)
    choices = product(ranks, ("biases", "weighted"), ("auto", "exact", "subspace"), ("float16", "float32"))
    for rank, variant, method, precision in choices:
        case = Config.settle(Case("als", rank, NETFLIX, precision, method, **VARIANTS[variant]), hardware)
        config = Config.heuristic(case, hardware)
        assert (
            Config.from_dict(json.loads(json.dumps(config.to_dict(case, hardware))), case, hardware) == config
        )
        for field, values in Config.space(case, hardware).items():
            assert getattr(config, field) in values, (case, field)


@pytest.mark.parametrize(
    ("method", "preset", "settled"),
    [
        ("auto", None, ("cg", "float16")),
        ("subspace", None, ("subspace", "float16")),
        ("exact", None, ("exact", "float32")),
        ("auto", "gates", ("exact", "float32")),
        ("auto", "cumf", ("cg", "float32")),
    ],
)
def test_what_auto_becomes(method, preset, settled):
    case = Case("als", 64, NETFLIX, method=method)
    found = Config.settle(case, H100, preset)
    assert (found.method, found.precision) == settled
    assert Config.settle(replace(case, precision="float16"), H100, preset).precision == "float16"


@pytest.mark.parametrize(
    ("factors", "config", "method", "reason"),
    [
        (64, "gates", "cg", 'uses solver="exact"'),
        (256, "cumf", "auto", "at most 128 factors"),
        (64, {"tile_entries": 8}, "auto", "tile_entries=8"),
        (16, {"dual_entries": 16}, "auto", "dual_entries=16"),
        (64, {"gathered_entries": 32}, "exact", "gathered_entries=32"),
        (64, {"half_grams": True}, "exact", "need CG"),
        (64, {"warps": 3}, "auto", "warps=3"),
        (256, {"padded_factors": 16}, "auto", "made for padded_factors=16"),
    ],
)
def test_what_cannot_run_is_refused_with_the_reason(factors, config, method, reason):
    with pytest.raises(ValueError, match=reason):
        als_kernels(H100, "ratings", factors, config, method=method)
