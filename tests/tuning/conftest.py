import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tritonmf as tmf
from tritonmf.cli import main

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="session")
def ratings():
    """Planted ratings of 900 users, all of whom rated item 0: a row longer than the small check has."""
    random = np.random.default_rng(0)
    mask = random.random((900, 120)) < 0.15
    mask[:, 0] = True
    users, items = mask.nonzero()
    tastes, traits = random.normal(size=(900, 4)), random.normal(size=(120, 4))
    values = 3 + (tastes[users] * traits[items]).sum(axis=1) / 2 + random.normal(0, 0.5, len(users))
    return tmf.Interactions(users, items, values)


@pytest.fixture(scope="session")
def ratings_file(ratings, tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "ratings.csv"
    ratings.to_pandas().to_csv(path, index=False)
    return path


@pytest.fixture
def script(tmp_path):
    """Starts a plain script, which has no guard around its work. None outlives the test."""
    started = []

    def start(source, *arguments, **environment):
        path = tmp_path / f"script{len(started)}.py"
        path.write_text(source)
        paths = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
        command = [sys.executable, path, *map(str, arguments)]
        environment = os.environ | {"PYTHONPATH": paths} | environment
        started.append(subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()


@pytest.fixture
def command(capsys):
    """Runs the command line in this process, and returns its status, output and errors."""

    def run(*arguments):
        with pytest.raises(SystemExit) as ending:
            main([str(argument) for argument in arguments])
        return ending.value.code, *capsys.readouterr()

    return run
