"""The memory planner's choices, its refusals, and the bytes that processes exchange."""

import errno
import os
import re
import subprocess
import sys
import tracemalloc
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tritonmf as tmf
from benchmarks.traffic import HUGEWIKI, table
from tests.scale import jobs
from tritonmf.configs.case import Case, DataProfile, Hardware
from tritonmf.configs.resolve import choose_config
from tritonmf.data.ids import Ids
from tritonmf.layout.grouping import cut_rows
from tritonmf.models.workload import Workload, expected_case
from tritonmf.scale import memory, planner
from tritonmf.scale.cutting import even_bounds, offsets_of
from tritonmf.scale.division import cheapest_division
from tritonmf.scale.sizing import Load

SMALL = {"factors": 8, "iterations": 1, "device": "cpu"}
MODELS = [tmf.ALS, tmf.ImplicitALS, tmf.SGD, tmf.CCD]
NETFLIX = DataProfile(480_189, 17_770, 99_000_000, 1, 1)


def test_the_plan_shows_the_choice_and_its_numbers():
    data = jobs.dataset("even")
    roomy, tight = (tmf.ALS(**SMALL, memory_limit=limit).fit(data).plan for limit in (10**7, 10**5))
    assert (roomy.placement, roomy.memory_available) == ("resident", 10**7)
    assert roomy.memory_needed == roomy.memory_resident == tight.memory_resident > 20 * len(data)
    assert re.search(r"placement +streamed.*\nmemory +about .* kB .*memory_limit is 100 kB", str(tight))


@pytest.mark.parametrize("model", MODELS)
def test_what_cannot_fit_is_refused_at_once_with_the_least_limit_that_works(model, monkeypatch):
    data = jobs.dataset("tiny")
    with monkeypatch.context() as patch:
        patch.setattr(Workload, "build", None)
        with pytest.raises(MemoryError, match="memory_limit is 10 bytes") as refusal:
            model(**SMALL, memory_limit=10).fit(data)
    assert isinstance(refusal.value, ValueError)
    least = int(re.search(r"needs ([\d,]+) bytes", str(refusal.value))[1].replace(",", ""))
    assert model(**SMALL, memory_limit=least).fit(data).plan.memory_needed <= least
    with pytest.raises(MemoryError):
        model(**SMALL, memory_limit=least - 5).fit(data)


def test_the_planner_allows_for_repeats_that_it_cannot_see_yet():
    data = jobs.dataset("large")
    clicks = tmf.Interactions(data.users, data.items)
    repeated = tmf.Interactions(
        np.append(data.users[1:], data.users[1]), np.append(data.items[1:], data.items[1])
    )
    plain, merged = (tmf.ImplicitALS(**SMALL).fit(given).plan.memory_needed for given in (clicks, repeated))
    assert merged > plain + 12 * len(data)  # Counts in both orientations, and the events apart from them.
    assert "streamed" in tmf.ImplicitALS(**SMALL, memory_limit=merged - 1).fit(repeated).plan.placement


def test_the_free_memory_is_the_default_limit_and_caps_a_given_one(monkeypatch):
    data = jobs.dataset("even")
    monkeypatch.setattr(planner, "NEGLIGIBLE_BYTES", 0)
    monkeypatch.setattr(memory, "free_host_bytes", lambda: 100_000)
    for limit in (None, 10**9):
        plan = tmf.ALS(**SMALL, memory_limit=limit).fit(data).plan
        assert "streamed" in plan.placement
        assert "100 kB are free" in plan.memory
    monkeypatch.setattr(memory, "free_host_bytes", lambda: 50)
    with pytest.raises(MemoryError, match=r"needs [\d,]+ bytes.*the free memory is 50 bytes"):
        tmf.ALS(**SMALL).fit(data)


@pytest.mark.parametrize(
    ("line", "folder", "limit", "used"),
    [
        ("0::/jobs/one", "", "memory.max", "anon"),
        ("4:memory:/jobs/one", "memory", "memory.limit_in_bytes", "total_rss"),
    ],
)
def test_a_container_limits_the_free_memory(tmp_path, monkeypatch, line, folder, limit, used):
    for group, most in (("jobs", "5000"), ("jobs/one", "max")):
        (tmp_path / folder / group).mkdir(parents=True)
        (tmp_path / folder / group / limit).write_text(f"{most}\n")
        (tmp_path / folder / group / "memory.stat").write_text(f"file 700\n{used} 1000\n")
    (tmp_path / "own").write_text(f"7:cpu:/elsewhere\n{line}\n")
    monkeypatch.setattr(memory, "CGROUPS", tmp_path)
    monkeypatch.setattr(memory, "OWN_CGROUPS", tmp_path / "own")
    assert memory.free_host_bytes() == 4000


def test_a_gpu_is_never_asked_to_sort_more_than_torch_can():
    codes, ids = np.zeros(1, np.int32), Ids.range(10**6)
    data = tmf.Interactions.from_codes(ids, ids, codes, codes)
    data.user_codes = data.item_codes = np.broadcast_to(codes, 2**31)
    gpu, plenty = Hardware("triton", "H200", 132, "sm_90"), SimpleNamespace(free_bytes=lambda: 2**40)
    choice = choose_config("heuristic", expected_case(tmf.ImplicitALS(), data), gpu)
    request = planner.Request(data, choice, gpu)
    assert planner.resident_placement(request, plenty) is None
    load = Load(request.footprint(), {"user": 10**6, "item": 10**6}, len(data), 10**6, None, 1, 0)
    sizes = load.fitted_to(2**40)
    assert (sizes.streamed, sizes.block_entries) == (False, 2**31 - 1)


def test_a_full_disk_is_an_error_that_names_the_remedy(monkeypatch):
    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "posix_fallocate", full, raising=False)
    with pytest.raises(OSError, match="set TMPDIR"):
        tmf.ALS(**SMALL, memory_limit=100_000).fit(jobs.dataset("even"))


def test_a_streamed_layout_makes_no_array_as_long_as_the_entries():
    data = tmf.datasets.synthetic((2000, 1000, 600_000), device="cpu")
    model = tmf.ALS(**SMALL, regularization=0.1, memory_limit=1_000_000).fit(data)
    tracemalloc.start()
    try:
        model.fit(data)
        assert tracemalloc.get_traced_memory()[1] < 4 * len(data) / 2
    finally:
        tracemalloc.stop()


def test_a_resident_fit_loads_nothing_of_streaming_or_groups():
    program = (
        "import sys, tritonmf as tmf\n"
        "tmf.ImplicitALS(factors=8, device='cpu').fit(tmf.Interactions([1, 2], [1, 2]))\n"
        "print(*(name for name in sys.modules if name.startswith(('tritonmf.scale.', 'psutil'))))"
    )
    loaded = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    ).stdout
    assert "tritonmf.scale.planner" in loaded
    assert not {"tritonmf.scale.group", "tritonmf.scale.blocked"} & set(loaded.split())


def test_als_takes_the_division_that_moves_fewer_bytes():
    assert cheapest_division(Case("als", 64, NETFLIX), 4) == (None, 3 * 64 * (480_189 + 17_770))
    assert cheapest_division(Case("als", 64, HUGEWIKI), 4) == ("user", 3 * 39_780 * (64 * 65 // 2 + 2 * 64))
    assert cheapest_division(Case("als", 4096, HUGEWIKI), 4)[0] is None
    assert cheapest_division(Case("als", 64, HUGEWIKI), 1) == (None, 0)


def test_the_docs_table_of_bytes_moved_is_the_planners():
    page = (Path(__file__).parents[2] / "docs" / "scale.md").read_text()
    assert table() in page


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    st.lists(st.integers(0, 30), min_size=1, max_size=40).filter(any), st.integers(1, 6), st.integers(1, 40)
)
def test_shards_and_blocks_cover_the_rows_within_their_bounds(lengths, parts, most):
    offsets = offsets_of(np.array(lengths))
    bounds = even_bounds(offsets, parts)
    assert (bounds[0], bounds[-1], len(bounds)) == (0, len(lengths), parts + 1)
    assert np.diff(bounds).min() >= 0
    assert np.diff(offsets[list(bounds)]).max() <= sum(lengths) / parts + max(lengths)

    borders = cut_rows(offsets, most, parts)
    assert (borders[0], borders[-1]) == (0, len(lengths))
    assert 1 <= np.diff(borders).min() <= np.diff(borders).max() <= parts
    assert ((np.diff(offsets[borders]) <= most) | (np.diff(borders) == 1)).all()
