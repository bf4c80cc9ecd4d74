"""The bulk of the rows, up to 128 factors: gather, G = Σ a·yyᵀ on tensor cores, solve, store.

One program takes one row, and its Gram [width, width] never leaves the registers. Solving by a few
warm-started CG steps follows Tan, Chang, Fong, Li, Wang and Cao (ICPP 2018).
"""

import triton
import triton.language as tl

from tritonmf.kernels.rows.arguments import Entries, Fixed, Solved
from tritonmf.kernels.rows.gathering import gram_units, load_span, sum_entries
from tritonmf.kernels.rows.solving import load_opening, solve_gram


@triton.jit
def solve_fused(
    spans: tl.tensor, entries: Entries, fixed: Fixed, solved: Solved, form: tl.constexpr, TILE: tl.constexpr
) -> None:
    span = load_span(spans, tl.program_id(0))
    coordinates = tl.arange(0, form.width)
    opening = load_opening(fixed, solved, span, form)
    sums_of_row = sum_entries(entries, fixed, span, coordinates, None, None, form, TILE)
    units = gram_units(entries, fixed, span[0], coordinates, form)
    solve_gram(sums_of_row, units, opening, fixed, solved, span, form)
