"""What a kernel configuration is chosen for: the hardware, the operation and the shape of the data."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Hardware:
    """A device, as far as configurations depend on it."""

    backend: str  # "cpu" or "triton"
    name: str  # the processor's or GPU's model, or "interpreter"
    processors: int  # threads on a CPU, multiprocessors on a GPU
    architecture: str = ""  # such as "sm_90", "gfx942" or "znver3"
    cache_bytes: int = 0  # a GPU's L2
    shared_memory_bytes: int = 0  # the most that one GPU program may use


@dataclass(frozen=True)
class DataProfile:
    """The size and skew of a matrix."""

    users: int
    items: int
    entries: int
    longest_user: int
    longest_item: int


@dataclass(frozen=True)
class Case:
    """One use of an operation's kernels. All but `profile` select the code that runs."""

    operation: str  # "als", "sgd" or "ccd"
    factors: int
    profile: DataProfile
    precision: str = "auto"
    method: str = "auto"  # ALS's solver, SGD's schedule
    implicit: bool = False
    weighted: bool = False  # implicit feedback whose entries differ in confidence
    biases: bool = False
    nonnegative: bool = False

    @property
    def padded_factors(self) -> int:
        """The power of two, from 16, that holds the factors. Ranks that share it share configurations."""
        return max(16, 1 << (self.factors - 1).bit_length())

    @property
    def variant(self) -> str:
        """A name for the kernel variant, such as "cg+implicit+weighted"."""
        flags = ("implicit", "weighted", "biases", "nonnegative")
        return "+".join([self.method, *(flag for flag in flags if getattr(self, flag))])
