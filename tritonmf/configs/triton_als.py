"""The configuration of the Triton ALS kernels. Defaults rest on an H100's timings and on the compiler."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Self

from tritonmf.configs.base import Space
from tritonmf.configs.case import Case, Hardware
from tritonmf.configs.tiling import WHOLE_BAND, TileConfig
from tritonmf.protocols.als import MOST_CG_STEPS, SUBSPACE_WIDTH

# The widest Gram that one program's registers hold.
WIDEST_GRAM = 128

_WARPS = (1, 2, 4, 8, 16)
_GRAM_TILES = (16, 32, 64, 128)
_SHORT_LIMITS = (0, 16, 32, 64, 128)
_UNCUT = 2**31 - 1


def _powers(low: int, high: int) -> tuple[int, ...]:
    return tuple(1 << power for power in range(low.bit_length() - 1, high.bit_length()))


def is_subspace(case: Case) -> bool:
    """One block of coordinates is an exact solve, so low ranks need no subspace kernel."""
    return case.method == "subspace" and case.factors > SUBSPACE_WIDTH


def has_tensor_memory(hardware: Hardware) -> bool:
    return hardware.architecture.startswith(("sm_10", "sm_11"))


def is_wide(case: Case) -> bool:
    return case.factors > WIDEST_GRAM


@dataclass(frozen=True)
class Config(TileConfig):
    """A row goes to the first that takes its length: dual, gathered, the main kernel, Grams in memory."""

    # The main kernel: fused; past 128 factors, CG that gathers at each step; or subspace.
    long_entries: int = 4096  # the longest row that it takes
    tile_entries: int = 32
    warps: int = 4
    stages: int = 5  # the gather waits for an index, so 3 and 4 prefetch one tile and 5 prefetch two
    register_cap: int = 0  # 0 is none
    carry: bool = False  # Gram loops fetch the next tile into registers, and have no use for stages

    # Short rows. A limit of 0 turns a kernel off.
    dual_entries: int = 0
    dual_chunk: int = 64  # coordinates gathered at a time
    gathered_entries: int = 0
    thread_elements: int = 128  # of a gathered row's tile, for each thread; the warps follow from it

    # Grams in memory.
    slab_entries: int = 4096
    slab_tile_entries: int = 32
    slab_warps: int = 4
    slab_stages: int = 5
    slab_register_cap: int = 0
    batch_mib: int = 256  # the most that a batch of Grams may take

    # The published forms' choices, which the tuner leaves alone.
    library_solve: bool = False  # batched Cholesky even where a kernel could solve
    half_grams: bool = False
    cg_steps: int = 0  # a fixed number; 0 stops by the tolerance

    @classmethod
    def settle(cls, case: Case, hardware: Hardware, preset: str | None = None) -> Case:
        if case.nonnegative:
            raise ValueError("ALS cannot keep factors nonnegative: use SGD or CCD")
        method = "cg" if case.method == "auto" else case.method
        if preset is not None:
            method = "cg" if preset == "cumf" else "exact"
            if case.method not in ("auto", method):
                raise ValueError(f'config="{preset}" uses solver="{method}", not "{case.method}"')
        # Whoever asks for exact solves, or for a published form, means the factors as they are.
        automatic = "float32" if method == "exact" or preset is not None else "float16"
        return replace(
            case, method=method, precision=automatic if case.precision == "auto" else case.precision
        )

    @classmethod
    def heuristic(cls, case: Case, hardware: Hardware) -> Self:
        width = case.padded_factors
        tile, warps, stages, cap = _gram_launch(case, hardware, min(width, WIDEST_GRAM))
        # Small data needs short slabs to keep every processor busy; large data, few partial Grams.
        slab = 1 << (case.profile.entries // (16 * hardware.processors)).bit_length()
        slab = min(max(slab, 1024), 8192)
        config = cls(
            long_entries=slab,
            tile_entries=tile,
            warps=warps,
            stages=stages,
            register_cap=cap,
            carry=case.weighted and case.precision == "float16" and _is_hopper(hardware),
            dual_entries=max(limit for limit in _dual_limits(case) if limit <= _usual_dual_limit(case)),
            dual_chunk=16 if case.precision == "float32" else min(width, 64),
            gathered_entries=0 if case.method != "cg" or width > 256 else 128 if width <= 32 else 64,
            slab_entries=slab,
            slab_tile_entries=tile,
            slab_warps=warps,
            slab_stages=stages,
            slab_register_cap=cap,
        ).with_usual_tiles(case, hardware)
        if is_subspace(case):
            tile, warps, stages, _ = _gram_launch(case, hardware, SUBSPACE_WIDTH)
            return replace(config, tile_entries=tile, warps=warps, stages=stages, register_cap=0, carry=False)
        if not is_wide(case):
            return config
        config = replace(
            config,
            stages=1,
            register_cap=0,
            slab_tile_entries=min(tile, 32),  # a square off the diagonal takes two tiles
            batch_mib=1024 if width > 1024 else 256,
        )
        if width == 256:  # A Gram gathers each vector twice, and CG three or four times.
            return replace(config, long_entries=min(slab, 2048), tile_entries=8, warps=1)
        # A Gram gathers more than CG here, so it takes only rows that would leave one program alone.
        warps = max(4, width // 256)
        tile = warps * 1024 // width if width < 4096 else 1
        return replace(
            config, long_entries=max(16384, 16 * width), tile_entries=tile, warps=warps, slab_entries=16384
        )

    @classmethod
    def space(cls, case: Case, hardware: Hardware) -> Space:
        from tritonmf.layout.reorder import STRATEGIES

        usual, width = cls.heuristic(case, hardware), case.padded_factors
        space: dict[str, tuple] = {"reorder": tuple(STRATEGIES)}
        stages = (1,) if _cannot_pipeline(case, hardware) else (1, 2, 3, 5, 7)

        def around(value: int, allowed: tuple[int, ...]) -> tuple[int, ...]:
            return tuple(choice for choice in allowed if value <= 2 * choice <= 4 * value)

        if is_subspace(case) or not is_wide(case):
            space |= {"tile_entries": _GRAM_TILES, "warps": around(usual.warps, _WARPS), "stages": stages}
            space["register_cap"] = (0,) if _is_amd(hardware) else (0, 96, 128, 168, 255)
        elif case.method == "cg":
            space["tile_entries"] = around(usual.tile_entries, _powers(1, 128))
            space["warps"] = around(usual.warps, _WARPS)
        if is_subspace(case):
            return space
        lengths = _powers(1024, 65536)
        if case.method == "cg" or not is_wide(case):
            space["long_entries"] = lengths
        if case.method == "cg" and width <= 512:
            space |= {"gathered_entries": _SHORT_LIMITS, "thread_elements": (32, 64, 128)}
        if len(_dual_limits(case)) > 1:
            space |= {"dual_entries": _dual_limits(case), "dual_chunk": _powers(16, min(width, 256))}
        space |= usual.tile_space(case, hardware)
        return space | {
            "carry": (False, True),
            "slab_entries": lengths,
            "slab_tile_entries": _GRAM_TILES,
            "slab_warps": around(usual.slab_warps, _WARPS),
            "slab_stages": stages,
        }

    @classmethod
    def preset(cls, name: str, case: Case, hardware: Hardware) -> Self:
        """Gates, Anzt, Kurzak and Dongarra (2015), cuMF's approximate form (Tan et al., 2018), and BALS.

        The first two give each row one program and write its Gram to memory. Gates's then calls batched
        Cholesky; cuMF's keeps the Grams in 16 bits and takes six CG steps. BALS (Chen et al., 2021) is
        Gates's on a matrix sorted by count, with shared loads for the bands that save a fifth of theirs.
        """
        by_rows = replace(
            cls.heuristic(case, hardware),
            dual_entries=0,
            gathered_entries=0,
            long_entries=0,
            slab_entries=_UNCUT,
            batch_mib=1024,
            tile_kernel="none",
            l2_columns=0,
        )
        forms = {
            "gates": replace(by_rows, library_solve=True),
            "cumf": replace(by_rows, half_grams=True, cg_steps=6),
            "bals": replace(
                by_rows,
                library_solve=True,
                reorder="both",
                tile_kernel="shared",
                tile_width=WHOLE_BAND,
                tile_reuse=1.25,
            ),
        }
        if name not in forms:
            return super().preset(name, case, hardware)
        forms[name].check(case, hardware)
        return forms[name]

    def check(self, case: Case, hardware: Hardware) -> None:
        super().check(case, hardware)
        self.check_tiles(case)
        regathers = is_wide(case) and not is_subspace(case)
        self.require("tile_entries", _powers(1, 128) if regathers else _GRAM_TILES)
        self.require("slab_tile_entries", _GRAM_TILES)
        self.require("dual_entries", _dual_limits(case))
        self.require("dual_chunk", _powers(16, min(case.padded_factors, 256)))
        fits = case.method == "cg" and case.padded_factors <= 512
        self.require("gathered_entries", _SHORT_LIMITS if fits else (0,))
        self.require("thread_elements", _powers(4, 128))
        self.require("long_entries", range(_UNCUT + 1))
        self.require("slab_entries", range(16, _UNCUT + 1))
        self.require("batch_mib", range(1, 65537))
        self.require("cg_steps", range(MOST_CG_STEPS + 1) if case.method == "cg" else (0,))
        for prefix in ("", "slab_"):
            self.require(f"{prefix}warps", _WARPS)
            self.require(f"{prefix}stages", (1,) if _cannot_pipeline(case, hardware) else range(1, 9))
            self.require(f"{prefix}register_cap", (0, *range(32, 256, 8), 255))
        if self.half_grams and (case.method != "cg" or self.library_solve or is_wide(case)):
            raise ValueError(f"config: 16-bit Grams, as in cuMF, need CG and at most {WIDEST_GRAM} factors")


def solves_by_library(case: Case, config: Config) -> bool:
    """Whether Grams in memory go to batched Cholesky."""
    return config.library_solve or (is_wide(case) and case.method != "cg")


def _dual_limits(case: Case) -> tuple[int, ...]:
    """Past half the rank the dual saves little, and may be singular where the Gram is not."""
    return (0,) if is_subspace(case) else tuple(limit for limit in _SHORT_LIMITS if 2 * limit <= case.factors)


def _usual_dual_limit(case: Case) -> int:
    """The dual beats a whole elimination, and CG that gathers at each step, but not CG in registers."""
    return 64 if case.method != "cg" or case.padded_factors > 256 else 0


def _is_hopper(hardware: Hardware) -> bool:
    return hardware.architecture in ("sm_90", "interpreter")


def _is_amd(hardware: Hardware) -> bool:
    return hardware.architecture.startswith("gfx")


def _cannot_pipeline(case: Case, hardware: Hardware) -> bool:
    """Triton 3.6 crashes on Blackwell if the loop that scales its tile by weights has several stages."""
    return case.weighted and has_tensor_memory(hardware)


def _gram_launch(case: Case, hardware: Hardware, width: int) -> tuple[int, int, int, int]:
    """(entries in a tile, warps, stages, register cap) for a Gram of some width, free of spills on sm_90."""
    if case.precision == "float32":
        # Left to itself, the assembler spills a few registers to stay at 128.
        tile, stages, (warps, cap) = 16, 3, {64: (4, 0), 128: (8, 255)}.get(width, (1, 0))
    elif width <= 32:  # One warp needs no barriers, and many rows side by side hide their waits.
        tile, warps, stages, cap = 64, 1, 1, 0
    elif _is_hopper(hardware):
        # At 128 only two programs fit a processor, so each must prefetch deeply.
        stages = 1 if case.weighted else 2 if width == 64 else 5
        tile, warps, cap = 64, 4, 96 if width == 64 and not case.weighted else 255 * (width == 128)
    else:  # Their products hold the operands in registers too.
        tile, warps, stages, cap = 32 if case.weighted else 64, width // 16, 5, 0
    if _is_amd(hardware):  # 64 KiB of shared memory, and no cap on registers
        stages, cap = min(stages, 2), 0
    return tile, warps, 1 if _cannot_pipeline(case, hardware) else stages, cap
