"""The docs' examples run, their links lead somewhere, and their tables are the stored results."""

import re
from pathlib import Path

import pytest

from benchmarks import report
from benchmarks.gpu import report as gpu_report
from benchmarks.harness import RESULTS

ROOT = Path(__file__).parents[1]
PAGES = {path.name: path for path in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")))}


def examples(name):
    return re.findall(r"^```python\n(.*?)^```", PAGES[name].read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.filterwarnings("ignore:.*skipped")
@pytest.mark.parametrize("name", [name for name in PAGES if examples(name)])
def test_the_examples_run(name, example_folder):
    namespace = {}
    for example in examples(name):
        exec(compile(example, name, "exec"), namespace)
    assert len(namespace) > 1


@pytest.mark.parametrize("name", PAGES)
def test_links_lead_to_files(name):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", PAGES[name].read_text())
    assert [target for target in targets if not (PAGES[name].parent / target).exists()] == []


def test_the_benchmark_tables_are_the_stored_results():
    page = PAGES["benchmarks.md"].read_text()
    assert "<!-- table: " in page
    assert report.with_tables(page) == page
    assert gpu_report.tables(RESULTS / "gpu-nvidia-h200.json") in PAGES["gpu.md"].read_text()
