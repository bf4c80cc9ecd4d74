"""What a fresh process loads, and what it leaves of its host's state."""

import gc
import subprocess
import sys
import weakref

import pytest

from tritonmf.startup import collector_paused

PROGRAM = """
import sys, tritonmf as tmf
for model in (tmf.ALS, tmf.SGD, tmf.CCD, tmf.ImplicitALS):
    model(factors=8, iterations=1, device="cpu").fit("ratings.csv").write_recommendations("lists.csv")
print(*{"pandas", "scipy.linalg", "numba.np.arraymath"} & set(sys.modules))
"""


def test_cached_kernels_run_without_the_compiler_and_files_are_read_without_pandas(example_folder):
    subprocess.run([sys.executable, "-c", PROGRAM], check=True, capture_output=True)
    assert subprocess.check_output([sys.executable, "-c", PROGRAM], text=True) == "\n"


def test_a_blas_that_is_loaded_within_a_fit_is_held_to_one_thread():
    program = (
        "import numpy, threadpoolctl; from tritonmf.cpu import threads\n"
        "counts = lambda: {found['num_threads'] for found in threadpoolctl.threadpool_info()}\n"
        "before = counts()\n"
        "with threads.one_thread_each(): threads.load_scipy_blas(); print(counts())\n"
        "print(counts() == before)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "{1}\nTrue\n"


class Cycle:
    def __init__(self):
        self.itself = self


def test_the_collector_comes_back_and_still_finds_the_hosts_cycles():
    cycle = weakref.ref(Cycle())
    with pytest.raises(ImportError), collector_paused("absent"):
        assert not gc.isenabled()
        raise ImportError
    assert gc.isenabled()
    gc.collect()
    assert cycle() is None


def test_a_host_keeps_its_collector_off_and_its_objects_frozen():
    gc.freeze()
    try:
        with collector_paused("absent"):
            pass
        assert gc.get_freeze_count() > 1000
        gc.disable()
        with collector_paused("absent"):
            pass
        assert not gc.isenabled()
    finally:
        gc.unfreeze()
        gc.enable()
