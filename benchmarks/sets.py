"""The data sets of the benchmarks: public ones under TRITONMF_DATA, and generated ones."""

from __future__ import annotations

import os
from pathlib import Path

import scipy.sparse

import tritonmf as tmf

FOLDER = Path(os.environ.get("TRITONMF_DATA", Path(__file__).parents[2] / "shared" / "data"))

# The public shape and the scale of each generated set. Its name gives about the number of entries.
GENERATED = {
    "tiny": ((300, 200, 6_000), 1.0),
    "ml-20m 100k": ("ml-20m", 0.005),
    "ml-20m 1M": ("ml-20m", 0.05),
    "ml-20m 10M": ("ml-20m", 0.5),
    "lastfm-360k 17M": ("lastfm-360k", 1.0),
    "netflix 3M": ("netflix", 0.03),
    "netflix 99M": ("netflix", 1.0),
}


def available(name: str) -> bool:
    return name in GENERATED or (FOLDER / name).is_dir()


def load(name: str, implicit: bool) -> tuple[tmf.Interactions, tmf.Interactions]:
    """(train, test). A generated set holds out a fiftieth."""
    if name in GENERATED:
        return tmf.datasets.synthetic(*GENERATED[name], device="cpu", implicit=implicit).split(0.02)
    return tmf.read(FOLDER / name / "train.csv.gz"), tmf.read(FOLDER / name / "test.csv.gz")


def as_matrix(data: tmf.Interactions) -> scipy.sparse.csr_matrix:
    """The form that every peer takes."""
    return scipy.sparse.csr_matrix((data.values, (data.user_codes, data.item_codes)), shape=data.shape)
