"""A run as one HTML page that needs no network."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import jinja2
from plotly.offline import get_plotlyjs

from tritonmf.autotune import summary
from tritonmf.autotune.figures import figures
from tritonmf.autotune.history import CaseLog, Run
from tritonmf.files import AnyPath, atomic_write

_MEASURES = ("error", "registers", "spills", "shared_memory")


def write_report(run: Run, path: AnyPath) -> None:
    source = Path(__file__).with_suffix(".html").read_text(encoding="utf-8")
    template = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True).from_string(source)
    cases = [_section(case) for case in run.cases]
    page = template.render(run=run, summary=summary, cases=cases, plotly=get_plotlyjs())
    with atomic_write(path) as temporary:
        temporary.write_text(page, encoding="utf-8")


def _section(case: CaseLog) -> dict[str, Any]:
    name, factor = summary.unit(case)
    measures = [key for key in _MEASURES if any(getattr(trial, key) is not None for trial in case.trials)]
    parts = list(dict.fromkeys(part for trial in case.trials for part in trial.timings))
    header = [
        "trial",
        "from",
        "state",
        name,
        *case.about.space,
        *(f"{part} {name}" for part in parts),
        *measures,
    ]
    rows = [
        [
            *(trial.number, trial.origin, trial.cause or trial.state, summary.shown_value(case, trial)),
            *map(trial.params.get, case.about.space),
            *(trial.timings[part] * factor if part in trial.timings else None for part in parts),
            *(getattr(trial, key) for key in measures),
            trial.detail,
        ]
        for trial in case.trials
    ]
    options = {"full_html": False, "include_plotlyjs": False, "config": {"displayModeBar": False}}
    charts = {title: figure.to_html(**options) for title, figure in figures(case).items()}
    return {"log": case, "header": [*header, "detail"], "rows": rows, "charts": charts}
