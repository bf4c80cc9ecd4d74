"""`tritonmf fit` under torchrun, on loopback."""

import json
import os
import subprocess
import sys

import pytest
import torch

import tritonmf as tmf
from tests.scale import jobs
from tests.scale.cluster import LOOPBACK, PATIENCE_SECONDS
from tritonmf import devices
from tritonmf.scale.launch import torchrun_group, writes

# Runs `python -m tritonmf`. In the first attempt one worker dies after the second checkpoint.
DYING_ONCE = """
import os, runpy, signal
from tritonmf.models.checkpoint import Checkpoint

write = Checkpoint.write

def write_and_die(self, solver, standing):
    write(self, solver, standing)
    attempt, rank, done = os.environ["TORCHELASTIC_RESTART_COUNT"], os.environ["RANK"], len(standing.history)
    with open(f"written-{rank}", "a") as log:
        print(attempt, done, file=log)
    if (attempt, rank, done) == ("0", "1", 2):
        os.kill(os.getpid(), signal.SIGKILL)

Checkpoint.write = write_and_die
runpy.run_module("tritonmf", run_name="__main__")
"""


def test_a_restarted_fit_carries_on_and_one_process_writes(tmp_path):
    data = jobs.dataset("even")[:]
    data.to_pandas().to_csv(tmp_path / "ratings.csv", index=False)
    expected = tmf.ALS(factors=8, iterations=4, device="cpu").fit(data)
    (tmp_path / "dying.py").write_text(DYING_ONCE)
    command = (
        "-m torch.distributed.run --nproc-per-node 2 --max-restarts 1 --rdzv-backend c10d "
        "--rdzv-endpoint 127.0.0.1:0 --rdzv-conf is_host=1 --local-addr 127.0.0.1 dying.py "
        "fit als ratings.csv -o model.tmf --factors 8 --iterations 4 --device cpu --checkpoint fit --json"
    )
    finished = subprocess.run(
        [sys.executable, *command.split()],
        cwd=tmp_path,
        env=os.environ | {"GLOO_SOCKET_IFNAME": LOOPBACK},
        capture_output=True,
        text=True,
        timeout=2 * PATIENCE_SECONDS,
    )
    assert finished.returncode == 0, finished.stderr
    assert json.loads(finished.stdout)["plan"]["processes"] == 2
    assert finished.stderr.count("saved model.tmf") == 1
    assert (tmp_path / "written-1").read_text().splitlines() == ["0 0", "0 1", "0 2", "1 3", "1 4"]
    assert not (tmp_path / "fit").exists()
    jobs.assert_same_model([jobs.summary(tmf.load(tmp_path / "model.tmf"))], jobs.summary(expected))


def test_without_torchrun_there_is_no_group():
    with torchrun_group() as group:
        assert group is None
        assert writes(group)


def test_each_local_process_claims_its_own_gpu(monkeypatch):
    claimed = []
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    monkeypatch.setattr(devices, "find_spec", lambda name: True)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "set_device", claimed.append)
    assert devices.claim_local_gpu("cpu", 1, 2) is None
    assert (
        devices.claim_local_gpu("auto", 1, 2)
        == devices.claim_local_gpu("cuda:1", 0, 1)
        == torch.device("cuda:1")
    )
    assert claimed == ["cuda:1"] * 2
    with pytest.raises(ValueError, match="need a GPU each"):
        devices.claim_local_gpu("auto", 0, 3)
    with pytest.raises(ValueError, match="cannot share"):
        devices.claim_local_gpu("cuda:0", 0, 2)
