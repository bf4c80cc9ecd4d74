"""Random row problems of chosen lengths, on which the Triton ALS kernels are checked and compiled."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from tritonmf.configs.case import Case, DataProfile, Hardware
from tritonmf.configs.resolve import choose_config
from tritonmf.kernels.als import Kernels
from tritonmf.layout.rows import CompressedRows
from tritonmf.protocols.als import HalfStep, Unknowns
from tritonmf.protocols.backend import Side
from tritonmf.reference import als as reference

NETFLIX = DataProfile(480_189, 17_770, 99_072_112, 17_653, 232_944)
VARIANTS: Mapping[str, Mapping[str, bool]] = {
    "ratings": {},
    "biases": {"biases": True},
    "binary": {"implicit": True},
    "weighted": {"implicit": True, "weighted": True},
}
# Rounding the table to float16 moves a row by about 5e-4.
TOLERANCES = {"float16": 2e-3, "float32": 2e-5}


def als_kernels(
    hardware: Hardware, variant: str, factors: int, config: Any = "heuristic", **settings: str
) -> Kernels:
    """The kernels that a fit of the Netflix shape would get. `settings` are `method` and `precision`."""
    case = Case("als", factors, NETFLIX, **settings, **VARIANTS[variant])
    choice = choose_config(config, case, hardware)
    return Kernels(choice.case, choice.config, hardware)


def border_lengths(kernels: Kernels) -> list[int]:
    """Row lengths of 0, 1, and either side of each limit between kernels."""
    limits = [route.longest for route in kernels.routes if route.longest < 2**31]
    return sorted({0, 1, 100, *limits, *(limit + 1 for limit in limits)})


@dataclass(frozen=True)
class RowProblem:
    """A block of rows, the side held fixed, and where the rows start."""

    kernels: Kernels
    rows: CompressedRows
    step: HalfStep
    unknowns: Unknowns

    @classmethod
    def random(
        cls,
        kernels: Kernels,
        lengths: Sequence[int],
        device: torch.device | str = "cpu",
        *,
        columns: int = 0,
        confidence: float = 30.0,
        penalty: float = 2.0,
        tolerance: float = 1e-4,
    ) -> RowProblem:
        """Coordinates span two orders of magnitude; confidences are log-uniform from 1, and some negative."""
        case, generator = kernels.case, torch.Generator().manual_seed(0)
        columns = max(columns, 300, *lengths)

        def normal(*shape: int) -> Tensor:
            return torch.randn(shape, generator=generator).to(device)

        def uniform(count: int) -> Tensor:
            return torch.rand(count, generator=generator).to(device)

        def side(count: int, scales: Tensor) -> Side:
            factors = torch.nn.functional.pad(
                normal(count, case.factors) * scales, (0, kernels.stride - case.factors)
            )
            return Side(factors, normal(count) if case.biases else None)

        chosen = torch.cat([torch.randperm(columns, generator=generator)[:n].sort().values for n in lengths])
        fixed = side(columns, torch.logspace(0, -2, case.factors, device=device) * 0.5)
        # The factors explain part of a rating: pure noise has a solution near 0, which no rounding suits.
        values = None if case.implicit else normal(len(chosen)) + 1 + 4 * fixed.factors[chosen, 0]
        if case.weighted:
            values = confidence ** uniform(len(chosen)) * (uniform(len(chosen)) - 0.1).sign()
        offsets = torch.tensor([0, *lengths], device=device).cumsum(0)
        rows = CompressedRows(offsets, chosen.int().to(device), values, columns)

        spread = fixed.factors.square().mean(0)
        base = spread * columns * case.implicit
        base[case.factors :] = 1
        start = side(len(lengths), torch.tensor(0.1, device=device))
        penalties = [penalty * (0.5 + uniform(len(lengths))) for _ in range(2)]
        unknowns = Unknowns(start, start, penalties[0], penalties[1] if case.biases else None)
        return cls(kernels, rows, HalfStep(fixed, base, spread, confidence, tolerance), unknowns)

    def repeated(self, copies: int) -> RowProblem:
        """The same rows several times over."""

        def again(tensor: Any) -> Any:
            return None if tensor is None else tensor.repeat(copies, *[1] * (tensor.dim() - 1))

        rows, unknowns = self.rows, self.unknowns
        offsets = torch.nn.functional.pad(again(rows.lengths()).cumsum(0), (1, 0))
        rows = replace(rows, offsets=offsets, columns=again(rows.columns), values=again(rows.values))
        start = Side(again(unknowns.start.factors), again(unknowns.start.biases))
        unknowns = Unknowns(start, start, again(unknowns.penalties), again(unknowns.bias_penalties))
        return replace(self, rows=rows, unknowns=unknowns)

    def solved(self, kernels: Any = None, in_place: bool = False) -> Side:
        """The solution of the kernels, or of others, written over NaN or over a copy of the start."""
        kernels, start = kernels or self.kernels, self.unknowns.start
        fresh = torch.clone if in_place else lambda tensor: torch.full_like(tensor, torch.nan)
        out = Side(fresh(start.factors), None if start.biases is None else fresh(start.biases))
        unknowns = replace(self.unknowns, start=out if in_place else start, out=out)
        kernels.solve_rows(kernels.schedule(self.rows), kernels.stage(self.step), unknowns)
        return out

    def expected(self) -> Side:
        """The float64 reference's solution."""
        return self.solved(reference.Kernels(self.kernels.case))

    def error(self, found: Side | None = None) -> float:
        """The worst row's distance from the reference, as a share of its norm. NaN if any output is."""
        got, wanted = (_joined(side) for side in (found or self.solved(), self.expected()))
        norms = wanted.norm(dim=1)
        # A subspace step, and CG's way to a solution of zero, are as exact as the start is large.
        by_start = ((norms == 0) & (self.rows.lengths() > 0)) | (self.kernels.case.method == "subspace")
        norms = norms.maximum(_joined(self.unknowns.start).norm(dim=1) * by_start).clamp_min(1e-20)
        return float(((got - wanted).norm(dim=1) / norms).max())


def _joined(side: Side) -> Tensor:
    return side.factors if side.biases is None else torch.column_stack([side.factors, side.biases])
