"""The bytes that a fit takes on its device. benchmarks/memory.py compares these with measured peaks."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from tritonmf.configs.case import Case, Hardware
from tritonmf.protocols.backend import DENSE_BLOCK

# For each row, the host keeps offsets, counts and penalties, and draws the start.
HOST_ROW_BYTES = 48

# The temporaries for each entry of a piece that the host sorts or cuts.
PIECE_ENTRY_BYTES = 48

# torch's sort on a GPU takes no more elements than this.
MOST_SORTED = 2**31 - 1

# A reordering makes both orientations anew, with a third copy on the way.
REORDERING = 3

# Up to this rank, ALS's square matrices are among the small fixed costs that no limit counts.
SMALL_RANK = 256


@dataclass(frozen=True)
class Footprint:
    """Bytes for each entry, and for each row."""

    case: Case
    on_host: bool  # whether the device's memory is the host's, which also holds the model that is returned
    reorders: bool
    sorting: int  # each entry, at the peak of grouping
    matrix: int  # each entry, in both orientations and with the solver's targets
    block: int  # each entry of a block's schedule
    derived: int  # the part of `block` that is not the matrix's own
    arranging: int  # each entry, for a moment while a schedule is made
    orientations: int  # how many schedules hold each entry
    table: int  # each row of a side's tables
    source: int = 0  # each entry of a streamed block while it is made: what it is made from, and any copy
    schedule_row: int = 0
    staged: int = 0  # each row of the fixed side, during a half-step
    vectors: int = 0  # each row, on the device even when its tables are not
    scratch: float = 0.0  # each entry of a block, while kernels run
    scratch_row: int = 0  # each row of that block
    most_scratch: int = 2**62

    @classmethod
    def of(
        cls,
        case: Case,
        config: Any,
        hardware: Hardware,
        *,
        values: bool = True,
        times: bool = False,
        repeats: bool = False,
    ) -> Footprint:
        """For a settled case and its configuration, on data with or without values, times and repeats."""
        on_host = hardware.backend == "cpu" or hardware.name == "interpreter"
        value, stride = 4 * values, -(-case.factors // 8) * 8
        entry = 4 + value
        if hardware.backend == "cpu":
            # With times, the sort carries positions, by which times and values are then looked up.
            sorting = 24 + 2 * value if times else 2 * entry + 1
        else:
            # torch's sort holds keys and int64 positions twice over, beside its input.
            sorting = 36 + 2 * value
        matrix = 2 * entry + value + REORDERING * entry * _reorders(config)
        if on_host:  # The events share the users' orientation, unless pairs were merged.
            matrix += 8 * times + entry * repeats
        table = 4 * (stride + 3 * case.biases + 2)  # factors and biases, their penalties, and those scaled
        plain = cls(case, on_host, _reorders(config), sorting, matrix, entry, 0, 0, 2, table)
        return {"als": _for_als, "sgd": _for_sgd, "ccd": _for_ccd}[case.operation](plain, config, hardware)

    @property
    def buffers(self) -> int:
        """The blocks on the device at a time. A GPU loads one while it works on another."""
        return 1 if self.on_host else 2

    @property
    def squares(self) -> int:
        """ALS's Grams and change of basis. The host works with about eight of them, in float64."""
        counted = self.case.operation == "als" and self.case.factors > SMALL_RANK
        return counted * (64 if self.on_host else 16) * self.case.factors**2

    def gram_bytes(self, exchanged: bool) -> int:
        """For each row whose Gram is summed: the Gram, the solver's vectors, and any factorisation of it."""
        width = self.case.factors + self.case.biases
        copies = 1 + 2 * (self.case.method != "cg") + exchanged
        return 4 * width * (copies * width + 12)

    def workspace(self, entries: int, rows: int) -> int:
        return min(int(self.scratch * entries) + self.scratch_row * rows, self.most_scratch)

    def resident_bytes(self, results: int = 0) -> int:
        """The peak of a fit in one block. The host has `results` more copies of the factors at once."""
        profile = self.case.profile
        entries, rows = profile.entries, profile.users + profile.items
        larger = max(profile.users, profile.items)
        row = self.table + self.schedule_row + self.vectors + (HOST_ROW_BYTES if self.on_host else 16)
        kept = entries * (self.matrix + self.derived * self.orientations) + rows * row + self.squares
        working = larger * self.staged + self.workspace(entries, larger)
        if self.on_host:
            # The last state is no copy unless its rows are padded or out of order.
            results = max(results, self.reorders or self.case.factors % 8 > 0)
            working = max(working, rows * results * 4 * (self.case.factors + self.case.biases))
        else:
            working = max(working, min(larger * self.table, 4 * DENSE_BLOCK))
        return max(entries * self.sorting + 16 * rows, kept + max(working, entries * self.arranging))


def _reorders(config: Any) -> bool:
    return config.reorder != "none"


def _for_als(plain: Footprint, config: Any, hardware: Hardware) -> Footprint:
    if hardware.backend == "cpu":
        return plain
    from tritonmf.configs.triton_als import is_subspace, is_wide, solves_by_library

    case = plain.case
    staged = plain.table // 2 if case.precision == "float16" else 0
    footprint = replace(plain, schedule_row=40, staged=staged, arranging=4 * case.weighted)
    if config.tile_kernel != "none":
        footprint = replace(footprint, block=plain.block + 10, derived=10, arranging=60, schedule_row=72)
    if is_subspace(case):
        return replace(footprint, scratch=4.0)
    # Long rows write a Gram for each slab. Where no kernel takes whole rows, every row writes one.
    copies = 4 if solves_by_library(case, config) else 1
    gram = 4 * (case.factors + case.biases + 1) ** 2 * copies
    every_row = config.long_entries == 0 or (is_wide(case) and case.method != "cg")
    scratch = gram * (1 / config.slab_entries + (0 if every_row else 1 / config.long_entries))
    if config.l2_columns:  # Slabs also end at the borders of column bands.
        scratch += gram / max(config.l2_entries, 1)
    if config.tile_kernel == "shared" and not config.library_solve:
        scratch += 2 * case.factors
    return replace(
        footprint,
        scratch=scratch,
        scratch_row=gram * every_row,
        most_scratch=(config.batch_mib << 20) * copies,
    )


def _for_sgd(plain: Footprint, config: Any, hardware: Hardware) -> Footprint:
    # Each row has its rates, and the shares and penalties that they are made from in each epoch.
    samples = replace(plain, block=12, derived=12, orientations=1, table=plain.table + 32)
    samples = replace(samples, source=plain.block + 12 * plain.on_host)
    if hardware.backend == "cpu":
        return samples
    halves = plain.table // 2 if plain.case.precision == "float16" else 0
    return replace(samples, arranging=28, table=samples.table + 4 + halves)


def _for_ccd(plain: Footprint, config: Any, hardware: Hardware) -> Footprint:
    footprint = replace(plain, derived=4, source=4, vectors=32)
    return footprint if hardware.backend == "cpu" else replace(footprint, vectors=48, schedule_row=40)
