"""What `tritonmf inspect` reports about data, and its picture."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tritonmf.configs.resolve import choose_config
from tritonmf.data.interactions import Interactions
from tritonmf.devices import resolve_device, training_backend
from tritonmf.files import AnyPath, atomic_write
from tritonmf.layout.grouping import group
from tritonmf.layout.reorder import STRATEGIES
from tritonmf.layout.survey import Survey, length_summary
from tritonmf.models.catalog import MODELS, model_type
from tritonmf.models.workload import expected_case
from tritonmf.scale.planner import Request

PICTURED = {"none": "as given", "both": 'by count (reorder="both")', "similar": 'reorder="similar"'}


@dataclass(frozen=True)
class Inspection:
    size: Mapping[str, float]
    lengths: Mapping[str, Mapping[str, float]]  # for "users" and "items"
    surveys: Mapping[str, Survey]  # for each reordering

    @classmethod
    def of(cls, data: Interactions, device: str = "auto") -> Inspection:
        """Count on a device. Repeated pairs count once, as in a fit."""
        backend = training_backend(resolve_device(device))
        if len(data) == 0:
            raise ValueError("there are no entries to inspect")
        with backend.session():
            matrix = group(data, None, "last", backend).matrix
            (users, items), entries = matrix.shape, matrix.entry_count
            size = {"users": users, "items": items, "entries": entries, "repeated": len(data) - entries}
            return cls(
                size | {"density": entries / (users * items)},
                {"users": length_summary(matrix.by_user), "items": length_summary(matrix.by_item)},
                {name: Survey.of(matrix, name, backend) for name in STRATEGIES},
            )

    def to_dict(self) -> dict[str, Any]:
        reuse = [
            {"reorder": name, **counts.to_dict()}
            for name, survey in self.surveys.items()
            for counts in survey.reuse
        ]
        return {**self.size, "row_lengths": self.lengths, "reuse": reuse}

    def plot(self, path: AnyPath) -> None:
        """Draw the matrix's density before and after reordering, in the format of the path's suffix."""
        from matplotlib import colormaps, colors, figure, ticker

        kind = picture_format(path)
        pictures = [self.surveys[name].density for name in PICTURED]
        filled = np.concatenate([picture[picture > 0] for picture in pictures])
        scale = colors.LogNorm(min(filled.min(), filled.max() / 10), filled.max())
        page = figure.Figure(figsize=(13, 4.6), layout="constrained")
        panels = page.subplots(1, len(pictures), sharey=True)
        for panel, picture, title in zip(panels, pictures, PICTURED.values(), strict=True):
            image = panel.imshow(
                picture,
                cmap=colormaps["viridis_r"].with_extremes(bad="white"),
                norm=scale,
                aspect="auto",
                interpolation="nearest",
                extent=(0, self.size["items"], self.size["users"], 0),
            )
            panel.set(title=title, xlabel="items")
            for axis in (panel.xaxis, panel.yaxis):
                axis.set_major_locator(ticker.MaxNLocator(5, integer=True))
                axis.set_major_formatter("{x:,.0f}")
        panels[0].set_ylabel("users")
        page.colorbar(image, ax=panels, pad=0.015, label="share of cells filled (white: none)")
        page.suptitle(f"{self.size['entries']:,} entries, {100 * self.size['density']:.3g}% of all cells")
        with atomic_write(path) as temporary:
            page.savefig(temporary, format=kind)


def fit_memory(data: Interactions, factors: int, device: str, repeats: bool) -> dict[str, Any]:
    """The planner's estimate of each model's peak bytes on a device, if nothing is streamed.

    `repeats` says whether any pair occurs twice: merging such pairs takes a copy.
    """
    resolved = resolve_device(device)
    backend, needs = training_backend(resolved), {}
    for name in MODELS:
        model = model_type(name)(factors=factors)
        if model.implicit or data.values is not None:
            choice = choose_config("heuristic", expected_case(model, data), backend.hardware)
            request = Request(data, choice, backend.hardware, sums_repeats=model.duplicates == "sum")
            needs[name] = request.resident_bytes(repeats=repeats)
    return {"device": resolved, "factors": factors, "bytes": needs}


def picture_format(path: AnyPath) -> str:
    """The format that a picture's name asks for."""
    kind = str(path).rpartition(".")[2].lower()
    if kind not in ("png", "svg", "pdf", "jpg", "jpeg"):
        raise ValueError(f"cannot draw {path}: its name must end in .png, .svg, .pdf or .jpg")
    return kind
