"""The lookup that every fit makes, and the files behind it."""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

import tritonmf as tmf
from tritonmf.configs import tables
from tritonmf.configs.case import Case, DataProfile, Hardware
from tritonmf.configs.entries import Entry, Key, Stamp, current_stamp
from tritonmf.configs.resolve import choose_config
from tritonmf.configs.tables import add_to_cache, cache_path, read_table, write_table
from tritonmf.cpu import als
from tritonmf.devices import training_backend

HARDWARE = Hardware("cpu", "Model A", 4)
PROFILE = DataProfile(100_000, 20_000, 10_000_000, 5_000, 40_000)
CASE = Case("als", 64, PROFILE, "float32", "cg", biases=True)


def entry(prefetch=77, case=CASE, hardware=HARDWARE, **changes):
    config = {"prefetch_entries": prefetch, "chunk_entries": 1 << 18}
    made = Entry(
        Key.of(case, hardware), case.profile, current_stamp("cpu"), config, 0.1, 1.2, "run-1", "2026"
    )
    return replace(made, **changes)


def scaled(factor):
    return replace(CASE, profile=DataProfile(*(round(size * factor) for size in vars(PROFILE).values())))


def chosen(case=CASE, hardware=HARDWARE, given=None):
    choice = choose_config(given, case, hardware)
    return choice.source, choice.config.prefetch_entries


@pytest.fixture
def shipped(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "SHIPPED", tmp_path)
    return tmp_path / "model-a.json"


def test_the_order_is_given_then_cache_then_shipped_then_heuristic(shipped, cache_dir):
    assert chosen()[0] == "heuristic"
    assert not list(cache_dir.iterdir())
    write_table(shipped, [entry(16)])
    assert chosen() == ("shipped", 16)
    add_to_cache([entry(77)])
    assert chosen() == ("cache", 77)
    assert chosen(given={"prefetch_entries": 4}) == ("given", 4)
    assert chosen(given="heuristic")[0] == "heuristic"


def test_every_shipped_table_reads_whole():
    tables_found = [read_table(path) for path in tables.SHIPPED.glob("*.json")]
    assert sum(map(len, tables_found)) == len(tables.shipped_entries())


@pytest.mark.parametrize(
    ("case", "hardware", "words"),
    [
        (CASE, replace(HARDWARE, name="Model B"), "device Model A, not Model B"),
        (CASE, replace(HARDWARE, processors=8), "processors 4, not 8"),
        (replace(CASE, factors=65), HARDWARE, "padded_factors 64, not 128"),
        (replace(CASE, method="exact"), HARDWARE, "variant cg+biases, not exact+biases"),
    ],
)
def test_an_entry_for_anything_else_is_not_used_and_the_plan_says_why(case, hardware, words):
    add_to_cache([entry()])
    choice = choose_config(None, case, hardware)
    assert choice.source == "heuristic"
    assert words in choice.reason


def test_the_nearest_profile_wins_and_slightly_different_data_shares_an_entry():
    add_to_cache([entry(4, scaled(0.1)), entry(16), entry(77, scaled(10))])
    assert [chosen(scaled(factor))[1] for factor in (0.05, 0.9, 1.1, 7)] == [4, 16, 16, 77]
    assert chosen(replace(CASE, factors=50)) == ("cache", 16)
    add_to_cache([entry(0, scaled(1.05))])
    assert sorted(found.config["prefetch_entries"] for found in read_table(cache_path())) == [0, 4, 77]


def test_far_smaller_data_keeps_the_entry_but_not_its_sizes():
    add_to_cache([entry()])
    choice, by_rule = (choose_config(given, scaled(0.001), HARDWARE) for given in (None, "heuristic"))
    assert (choice.source, choice.config) == ("cache", replace(by_rule.config, prefetch_entries=77))
    assert choose_config(None, scaled(0.5), HARDWARE).config.chunk_entries == 1 << 18


@pytest.mark.parametrize(
    ("change", "words"), [({"compiler": "numba 0.1"}, "numba 0.1"), ({"source": "0"}, "kernels")]
)
def test_a_stale_entry_is_used_and_marked(change, words):
    add_to_cache([entry()])
    assert not choose_config(None, CASE, HARDWARE, attempt=pytest.fail).stale
    add_to_cache([entry(stamp=replace(current_stamp("cpu"), **change))])
    choice = choose_config(None, CASE, HARDWARE)
    assert (choice.source, choice.stale) == ("cache", True)
    assert words in choice.reason.partition("stale: ")[2]


def test_a_fit_falls_back_when_a_stale_entry_no_longer_compiles(ratings, monkeypatch):
    case, hardware = replace(scaled(0.002), factors=16), training_backend("cpu").hardware
    add_to_cache([entry(case=case, hardware=hardware, stamp=Stamp("numba 0.1", "0"))])
    model = tmf.ALS(factors=16, iterations=2, device="cpu")
    assert (model.fit(ratings).plan.config_source, model.plan.config_stale) == ("cache", True)
    solve_rows = als.Kernels.solve_rows

    def broken(self, *arguments):
        if self.config.prefetch_entries == 77:
            raise RuntimeError("out of resources")
        solve_rows(self, *arguments)

    monkeypatch.setattr(als.Kernels, "solve_rows", broken)
    assert model.fit(ratings).plan.config_source == "heuristic"
    assert "out of resources" in str(model.plan)


@pytest.mark.parametrize("config", [{"retired_field": 1}, {"chunk_entries": -1}, {"chunk_entries": "many"}])
def test_an_entry_that_is_no_longer_valid_gives_way_to_the_shipped_one(config, shipped):
    write_table(shipped, [entry(16)])
    add_to_cache([entry(config=config)])
    assert chosen() == ("shipped", 16)


@pytest.mark.parametrize(
    "text", [b"", b'{"tritonmf": "conf', b"\xff\xfe\xfd", b"[]", b'{"tritonmf": "configs", "version": 1}']
)
def test_a_corrupt_cache_stops_neither_a_fit_nor_a_tuner_and_its_text_is_kept(text, cache_dir):
    cache_path().write_bytes(text)
    assert str(cache_path()) in choose_config(None, CASE, HARDWARE).reason
    add_to_cache([entry()])
    assert chosen() == ("cache", 77)
    assert [path.read_bytes() for path in cache_dir.glob("configs.damaged-*")] == [text]


def test_one_damaged_entry_does_not_cost_the_others():
    entries = [{"key": 3}, entry().to_dict() | {"profile": {}}, entry().to_dict()]
    cache_path().write_text(json.dumps({"tritonmf": "configs", "version": 1, "entries": entries}))
    assert chosen() == ("cache", 77)


def test_a_newer_cache_is_neither_used_nor_replaced():
    cache_path().write_text(text := '{"tritonmf": "configs", "version": 2, "entries": []}')
    assert "upgrade" in choose_config(None, CASE, HARDWARE).reason
    with pytest.raises(ValueError, match="newer format 2"):
        add_to_cache([entry()])
    with pytest.raises(ValueError, match="newer format 2"):
        tmf.autotune.tune()
    assert cache_path().read_text() == text


def test_a_cache_folder_that_cannot_exist_does_not_stop_a_fit(ratings, tmp_path, monkeypatch):
    (tmp_path / "home").touch()
    monkeypatch.setenv("TRITONMF_CACHE_DIR", str(tmp_path / "home" / "cache"))
    assert tmf.ALS(factors=16, iterations=1, device="cpu").fit(ratings).plan.config_source == "heuristic"


def test_writers_at_the_same_time_lose_no_entry():
    entries = [entry(hardware=replace(HARDWARE, processors=count)) for count in range(1, 17)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda one: add_to_cache([one]), entries))
    assert sorted(found.key.processors for found in read_table(cache_path())) == list(range(1, 17))


def test_a_configuration_saved_for_16_factors_is_refused_with_256(ratings, tmp_path):
    config = tmf.ALS(factors=16, iterations=1, device="cpu").fit(ratings).plan.config
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(ValueError, match="made for padded_factors=16, but this fit has padded_factors=256"):
        tmf.ALS(factors=256, device="cpu", config=tmp_path / "config.json").fit(ratings)
