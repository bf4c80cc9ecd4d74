"""The Triton launcher of `protocols/als.py`: each class of rows goes to its kernel in `kernels/rows/`.

Tiles with enough reuse are taken out first, for the kernels in `kernels/tiles/`.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from tritonmf.configs.case import Case, Hardware
from tritonmf.configs.triton_als import (
    WIDEST_GRAM,
    Config,
    has_tensor_memory,
    is_subspace,
    is_wide,
    solves_by_library,
)
from tritonmf.kernels.launching import launch
from tritonmf.kernels.rows.arguments import Entries, Fixed, Form, Partials, Solved, root_units
from tritonmf.kernels.rows.cholesky import solve_by_cholesky, sum_groups
from tritonmf.kernels.rows.dual import solve_dual
from tritonmf.kernels.rows.fused import solve_fused
from tritonmf.kernels.rows.gram_free import solve_gathered, solve_regathered
from tritonmf.kernels.rows.slabs import solve_partials, solve_stored, write_partials
from tritonmf.kernels.rows.subspace import solve_subspace
from tritonmf.kernels.tiles.launcher import TileKernels
from tritonmf.layout.classes import ROW, Batch, classify, cut_into_batches, row_spans
from tritonmf.layout.dispatch import TileBatch, TiledPart
from tritonmf.layout.rows import CompressedRows
from tritonmf.protocols.als import MOST_CG_STEPS, SUBSPACE_WIDTH, HalfStep, Unknowns

# The elements of a Gram that `solve_stored` reads at a time: 16 for each thread.
STORED_ELEMENTS = 4096


@dataclass(frozen=True)
class Route:
    """A kernel that solves whole rows, one in each program, of up to `longest` entries."""

    kernel: Any
    longest: int
    options: dict[str, int]


@dataclass(frozen=True)
class Schedule:
    """A block's rows, in classes."""

    rows: CompressedRows
    root_units: Tensor | None
    empty: Tensor  # int64: the rows with no entries
    classes: tuple[Tensor, ...]  # spans, for each route
    batches: tuple[Batch, ...]  # the rows whose Grams go through memory
    tiled: tuple[TiledPart, ...] = ()

    @property
    def entries(self) -> Entries:
        return Entries(self.rows.columns, self.rows.values, self.root_units)


class Kernels:
    """Only `schedule` waits for the device."""

    def __init__(self, case: Case, config: Config, hardware: Hardware) -> None:
        self.case, self.config = case, config
        self.stride = -(-case.factors // 8) * 8
        steps = (config.cg_steps or MOST_CG_STEPS) if case.method == "cg" else 0
        flags = case.implicit, case.weighted, case.biases
        manner = steps, has_tensor_memory(hardware), config.carry
        self.form = Form(case.factors, self.stride, case.padded_factors, *flags, *manner)
        self.routes = _routes(case, config)
        self.by_cholesky = solves_by_library(case, config)
        size = case.factors + case.biases
        self.capacity = max(1, (config.batch_mib << 20) // (4 * size * (size + 1)))  # Grams in a batch
        self.tiles = TileKernels(case, config, self.form, self.capacity)

    def schedule(self, rows: CompressedRows) -> Schedule:
        tiled, rest = self.tiles.take(rows, row_spans(rows))
        return replace(self.schedule_spans(rows, rest), tiled=tiled)

    def schedule_spans(self, rows: CompressedRows, spans: Tensor) -> Schedule:
        """The schedule of some of a block's rows."""
        empty, *classes, rest = classify(spans, [0, *(route.longest for route in self.routes)])
        batches = cut_into_batches(rest, self.config.slab_entries, self.capacity)
        units = root_units(rows) if self.case.weighted else None
        return Schedule(rows, units, empty[:, ROW].contiguous(), tuple(classes), batches)

    def stage(self, step: HalfStep) -> Fixed:
        fixed = Fixed.of(step, self.case.precision)
        return fixed._replace(tolerance=0.0) if self.config.cg_steps else fixed

    def solve_rows(self, schedule: Schedule, staged: Fixed, unknowns: Unknowns) -> None:
        solved = Solved.of(unknowns)
        for part in schedule.tiled:  # First, since a band may hold rows that are empty.
            self.tiles.solve_whole(part, schedule.entries, staged, solved)
        for groups, partials in self._partials(schedule, staged, self.config.half_grams):
            self.solve_partials(groups, partials, staged, solved)
            del partials  # before the next batch's are made
        for table in (solved.out, solved.out_biases):
            if table is not None:
                table.index_fill_(0, schedule.empty, 0)
        for route, spans in zip(self.routes, schedule.classes, strict=True):
            arguments = [spans, schedule.entries, staged, solved]
            if route.kernel is solve_subspace:
                arguments.append(solved.out.new_empty(schedule.rows.entry_count))
            launch(route.kernel, (len(spans),), *arguments, self.form, **route.options)

    def accumulate_grams(self, schedule: Schedule, staged: Fixed, grams: Tensor, right: Tensor) -> None:
        batched = replace(schedule, batches=(*schedule.batches, *self._uncut(schedule)))
        for groups, partials in self._partials(batched, staged):
            partials = sum_groups(partials, groups)
            grams.index_add_(0, groups[:, ROW], partials.grams)
            right.index_add_(0, groups[:, ROW], partials.right)
            del partials

    def write_partials(self, slabs: Tensor, entries: Entries, staged: Fixed, half: bool = False) -> Partials:
        """A partial Gram for each slab."""
        partials = Partials.empty(len(slabs), self.form, slabs.device, half)
        self._write_slabs(slabs, None, entries, staged, partials)
        return partials

    def _write_slabs(
        self, slabs: Tensor, slots: Tensor | None, entries: Entries, staged: Fixed, partials: Partials
    ) -> None:
        config, block = self.config, min(self.form.width, WIDEST_GRAM)
        launch(
            write_partials,
            (len(slabs) * (-(-self.form.rank // block)) ** 2,),
            slabs,
            slots,
            entries,
            staged,
            partials,
            self.form,
            TILE=config.slab_tile_entries,
            BLOCK=block,
            num_warps=config.slab_warps,
            num_stages=config.slab_stages,
            maxnreg=config.slab_register_cap,
        )
        partials.mirror(self.form.rank, block)

    def solve_partials(self, groups: Tensor, partials: Partials, staged: Fixed, solved: Solved) -> None:
        """Sum and solve rows. `groups` gives each row's span of `partials`, and covers them in order."""
        if self.by_cholesky:
            solve_by_cholesky(groups[:, ROW], sum_groups(partials, groups), staged, solved, self.form)
        elif is_wide(self.case):
            options = {
                "TILE": max(STORED_ELEMENTS // self.form.width, 1),
                "num_warps": 8,
                "num_stages": 1,
                "maxnreg": 255,
            }
            launch(solve_stored, (len(groups),), groups, partials, staged, solved, self.form, **options)
        else:
            options = {"num_warps": self.config.slab_warps, "num_stages": 1}
            launch(solve_partials, (len(groups),), groups, partials, staged, solved, self.form, **options)

    def _partials(
        self, schedule: Schedule, staged: Fixed, half: bool = False
    ) -> Iterator[tuple[Tensor, Partials]]:
        """(groups, partial Grams) for each batch, written as it is asked for."""

        def of_tiles(part: TiledPart, batch: TileBatch) -> Partials:
            partials = Partials.empty(batch.size, self.form, batch.groups.device, half)
            self.tiles.write_partials(part, batch, schedule.entries, staged, partials)
            self._write_slabs(batch.slabs, batch.slab_slots, schedule.entries, staged, partials)
            return partials

        for part in schedule.tiled:
            yield from ((batch.groups, of_tiles(part, batch)) for batch in part.batches)
        for batch in schedule.batches:
            yield batch.groups, self.write_partials(batch.slabs, schedule.entries, staged, half)

    def _uncut(self, schedule: Schedule) -> list[Batch]:
        """The rows that kernels would solve whole, each as its own slab."""
        whole = [*schedule.classes, *(spans for part in schedule.tiled for spans in part.whole_rows())]
        step = self._most_grams(schedule.rows.row_count, schedule.rows.entry_count)
        return [Batch(some, some) for spans in filter(len, whole) for some in spans.split(step)]

    def _most_grams(self, rows: int, entries: int) -> int:
        """A bound on the slabs of one batch. Its floor bounds the launches of `accumulate_grams`."""
        longest = max((route.longest for route in self.routes), default=0)
        slabs = min(rows, entries // (longest + 1)) + entries // self.config.slab_entries
        return min(self.capacity, max(slabs, rows // 64, 1))


def _routes(case: Case, config: Config) -> list[Route]:
    """The kernels for whole rows, shortest rows first. Short rows have a class for each power of two."""
    main = {
        "TILE": config.tile_entries,
        "num_warps": config.warps,
        "num_stages": config.stages,
        "maxnreg": config.register_cap,
    }
    if is_subspace(case):
        return [Route(solve_subspace, torch.iinfo(torch.int64).max, main | {"BLOCK": SUBSPACE_WIDTH})]

    routes = []
    for tile in (16, 32, 64, 128):
        if tile <= config.dual_entries:
            options = {"TILE": tile, "CHUNK": config.dual_chunk, "num_warps": tile // 16, "num_stages": 1}
            routes.append(Route(solve_dual, tile, options | {"maxnreg": 255}))
        elif tile <= config.gathered_entries:
            # CG's own vectors take as many registers as several more entries would.
            warps = min(max(max(tile, 32) * case.padded_factors // (32 * config.thread_elements), 1), 8)
            routes.append(Route(solve_gathered, tile, {"TILE": tile, "num_warps": warps}))
    if config.long_entries > max(config.dual_entries, config.gathered_entries):
        if not is_wide(case):
            routes.append(Route(solve_fused, config.long_entries, main))
        elif case.method == "cg":
            routes.append(Route(solve_regathered, config.long_entries, main))
    return routes
