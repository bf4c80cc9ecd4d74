"""A sample of `python -m benchmarks.compile`, and the checks that it rests on."""

import json

# A tile that feeds a product and is summed in registers too, under a cap that makes it spill.
FAULTY = """
import json, torch, triton, triton.language as tl
from benchmarks.compile.__main__ import faults
from tritonmf.kernels.backend import TritonBackend
from tritonmf.kernels.compiling import TARGETS, compiled_for
from tritonmf.kernels.launching import launch

@triton.jit
def gram_and_sum(table, out, count):
    index = tl.arange(0, 64)
    square = index[:, None] * 64 + index[None, :]
    gram, total = tl.zeros([64, 64], tl.float32), tl.zeros([64, 64], tl.float32)
    for tile in range(count):
        y = tl.load(table + tile * 4096 + square)
        total += y.to(tl.float32)
        gram = tl.dot(tl.trans(y), y, gram)
    tl.store(out + square, gram * total)

backend, seconds = TritonBackend("interpreter"), []
with compiled_for("sm_90") as kernels, backend.counting_compilation():
    for _ in range(2):
        launch(gram_and_sum, (1,), torch.empty(4096).half(), torch.empty(4096), 5, maxnreg=64)
        seconds.append(backend.compile_seconds)
print(json.dumps([[faults(kernel, TARGETS["sm_90"]) for kernel in kernels], seconds]))
"""


def compiled(without_interpreter, only, *targets):
    output = without_interpreter("-m", "benchmarks.compile", "--only", only, "--targets", *targets)
    return [json.loads(line) for line in output.splitlines()]


def test_the_default_kernels_at_128_factors_are_good_on_sm_90(without_interpreter):
    records = compiled(without_interpreter, "^als/128/biases$", "sm_90")
    by_name = {record["kernel"]: record for record in records}
    assert set(by_name) == {
        "solve_gathered",
        "solve_fused",
        "write_partials",
        "solve_partials",
        "raise_peaks",
        "divide_columns",
    }
    assert not any(record["spills"] or record["faults"] for record in records)
    for name in ("solve_fused", "write_partials"):
        assert (by_name[name]["matrix"], by_name[name]["load"]) == (["HGMMA"], 128)
        assert 128 < by_name[name]["registers"] <= 255


def test_the_weighted_kernels_compile_for_other_gpus(without_interpreter):
    records = compiled(without_interpreter, "^als/16/weighted$", "sm_100", "gfx942")
    assert [record["target"] for record in records] == ["sm_100"] * 9 + ["gfx942"] * 9
    assert all(record["registers"] > 16 and not record["faults"] for record in records)


def test_a_faulty_kernel_is_found_out_and_only_its_first_launch_counts_as_compiling(
    without_interpreter, tmp_path
):
    (tmp_path / "faulty.py").write_text(FAULTY)
    found, (first, second) = json.loads(
        without_interpreter("-c", f"import runpy; runpy.run_path({str(tmp_path / 'faulty.py')!r})")
    )
    assert found == [["a prefetch overwrites an operand in use", "spills"]]
    assert 0 < first == second
