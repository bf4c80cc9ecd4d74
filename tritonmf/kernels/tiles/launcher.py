"""What `kernels/als.py` calls for the rows that tiles take."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from torch import Tensor

from tritonmf.configs.case import Case
from tritonmf.configs.tiling import DENSE_ELEMENTS
from tritonmf.configs.triton_als import Config
from tritonmf.kernels.launching import launch
from tritonmf.kernels.rows.arguments import Entries, Fixed, Form, Partials, Solved
from tritonmf.kernels.tiles.dense import solve_dense
from tritonmf.kernels.tiles.reading import Tiled
from tritonmf.kernels.tiles.shared import solve_shared, write_shared
from tritonmf.layout.dispatch import (
    Batching,
    TileBatch,
    TiledPart,
    Tiling,
    column_slabs,
    hot_tiles,
    whole_bands,
)
from tritonmf.layout.rows import CompressedRows


@dataclass(frozen=True)
class TileKernels:
    case: Case
    config: Config
    form: Form
    capacity: int  # partial Grams in a batch

    def take(self, rows: CompressedRows, spans: Tensor) -> tuple[tuple[TiledPart, ...], Tensor]:
        """The parts of a block that tiles take, and the spans of the rows that they leave."""
        config, parts = self.config, []
        batching = Batching(config.slab_entries, self.capacity)
        if config.tile_kernel != "none":
            parts.append(self._tiles(rows, batching))
            spans = parts[-1].rest(spans)
        if config.l2_columns:
            parts.append(column_slabs(rows, spans, config.l2_columns, config.l2_entries, batching))
            spans = parts[-1].rest(spans)
        return tuple(parts), spans

    def solve_whole(self, part: TiledPart, entries: Entries, fixed: Fixed, solved: Solved) -> None:
        """Solve the rows of the tiles that are whole bands."""
        if part.whole is not None:
            kernel = solve_dense if self.config.tile_kernel == "dense" else solve_shared
            self._launch(kernel, (part.whole,), part, entries, fixed, solved)

    def write_partials(
        self, part: TiledPart, batch: TileBatch, entries: Entries, fixed: Fixed, partials: Partials
    ) -> None:
        """Write the partial Grams of a batch's tiles."""
        if len(batch.tiles):
            self._launch(write_shared, (batch.tiles, batch.tile_slots), part, entries, fixed, partials)

    def _tiles(self, rows: CompressedRows, batching: Batching) -> TiledPart:
        config, options = self.config, self._options()
        tiling = Tiling(options["HEIGHT"], config.tile_width, config.tile_reuse, options["STEP"])
        if config.tile_kernel == "dense":
            return whole_bands(rows, tiling)
        if config.library_solve or config.half_grams:  # Every Gram goes through memory, tiled or not.
            return hot_tiles(rows, tiling, batching, overhead=0)
        # At larger ranks in float32, a solve has no registers left beside the other rows' Grams.
        if rows.column_count <= tiling.width and (self.case.precision == "float16" or self.form.width <= 32):
            return whole_bands(rows, tiling)
        # Each row's partial Gram is written and read in float32, which costs as much as so many vectors.
        vectors = self.case.factors * (4 if self.case.precision == "float16" else 2)
        return hot_tiles(rows, tiling, batching, overhead=tiling.height * vectors)

    def _options(self) -> dict[str, int]:
        """The tile kernel's compile-time options, with the warps at which it does not spill on sm_90."""
        config, width, halves = self.config, self.form.width, self.case.precision == "float16"
        if config.tile_kernel == "dense":
            height = config.dense_height
            step = 32 if halves and height == 16 and width < 256 else 16
            warps = max(8 * height * max(width, 64) // DENSE_ELEMENTS[self.case.precision], 4)
        else:
            each = 16 if halves else 8  # Each thread gathers 16 bytes of a step's vectors, or more.
            height, step, warps = config.shared_height, 16, min(width // each, 8)
        # On Blackwell, Triton 3.6 crashes if it pipelines a loop that masks or scales its tile.
        crashes = self.form.tensor_memory and config.tile_kernel == "shared"
        stages = config.tile_stages if halves and not crashes else 1
        # With no cap the assembler spills these to stay at 128 registers; with one it spills the others.
        cap = 255 if config.tile_kernel == "dense" or width in (16, 128) else 0
        return {"HEIGHT": height, "STEP": step, "num_warps": warps, "num_stages": stages, "maxnreg": cap}

    def _launch(self, kernel: Any, work: tuple[Tensor, ...], part: TiledPart, *arguments: Any) -> None:
        assert part.panels is not None
        options = self._options()
        launch(kernel, (len(work[0]),), *work, Tiled(**vars(part.panels)), *arguments, self.form, **options)
