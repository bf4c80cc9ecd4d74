"""The charts of one case."""

from __future__ import annotations

import math
import warnings
from itertools import accumulate
from typing import Any

import optuna
import plotly.graph_objects as go
from optuna.importance import PedAnovaImportanceEvaluator
from plotly.subplots import make_subplots

from tritonmf.autotune.history import CaseLog
from tritonmf.autotune.journal import distribution, open_study
from tritonmf.autotune.records import Trial
from tritonmf.autotune.summary import shown_value, unit

COLOURS = {"complete": "#2563eb", "pruned": "#9ca3af", "failed": "#dc2626", "best": "#059669"}
COLUMNS = 3
# A logarithmic axis would label 20 and 200 alike as "2".
WHOLE_TICKS = {"tickformat": ".4~r"}
FEWEST_FOR_IMPORTANCE = 8


def figures(case: CaseLog) -> dict[str, go.Figure]:
    """By title. A case that measured nothing has none."""
    measured = [trial for trial in case.trials if trial.value is not None]
    if not measured:
        return {}
    found = {"Progress of the search": _progress(case, measured)}
    if shares := importance(case):
        found["Parameter importance"] = _bars(shares)
    if case.about.space:
        found[f"{'Time' if unit(case)[0] == 'ms' else unit(case)[0]} by parameter"] = _by_parameter(
            case, measured
        )
    for figure in found.values():
        figure.update_layout(template="simple_white", margin={"l": 60, "r": 20, "t": 30, "b": 50})
    return found


def importance(case: CaseLog) -> dict[str, float]:
    """How much each parameter matters for being among the best trials (PED-ANOVA), as shares of 1."""
    space = case.about.space
    trials = [trial for trial in case.trials if trial.value is not None and _inside(trial, space)]
    varied = [name for name in space if len({trial.params[name] for trial in trials}) > 1]
    if len(trials) < FEWEST_FOR_IMPORTANCE or not varied:
        return {}
    distributions = {name: distribution(space[name]) for name in varied}
    direction = "maximize" if case.about.higher_is_better else "minimize"
    with open_study(None, "importance", direction=direction) as study, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The evaluator is marked experimental.
        for trial in trials:
            params = {name: trial.params[name] for name in varied}
            study.add_trial(
                optuna.create_trial(params=params, distributions=distributions, value=trial.value)
            )
        evaluator = PedAnovaImportanceEvaluator(target_quantile=0.25)
        return optuna.importance.get_param_importances(study, evaluator=evaluator)


def _inside(trial: Trial, space: dict[str, Any]) -> bool:
    return all(trial.params[name] in axis for name, axis in space.items() if isinstance(axis, list))


def _points(case: CaseLog, trials: list[Trial], x: list[Any]) -> dict[str, Any]:
    return {
        "x": x,
        "y": [shown_value(case, trial) for trial in trials],
        "text": [f"trial {trial.number}" for trial in trials],
        "hoverinfo": "text+x+y",
    }


def _value_axis(case: CaseLog) -> dict[str, Any]:
    return {"type": "log" if case.about.metric == "seconds" else "linear", "showgrid": True} | WHOLE_TICKS


def _progress(case: CaseLog, measured: list[Trial]) -> go.Figure:
    figure = go.Figure()
    for state in ("pruned", "complete"):
        trials = [trial for trial in measured if trial.state == state]
        points = _points(case, trials, [trial.elapsed for trial in trials])
        figure.add_scatter(**points, mode="markers", name=state, marker_color=COLOURS[state])
    complete = [trial for trial in measured if trial.state == "complete"]
    values = (shown_value(case, trial) or 0.0 for trial in complete)
    figure.add_scatter(
        x=[trial.elapsed for trial in complete],
        y=list(accumulate(values, max if case.about.higher_is_better else min)),
        mode="lines",
        name="best so far",
        line={"shape": "hv", "color": COLOURS["best"]},
    )
    failed = [trial for trial in case.trials if trial.state == "failed"]
    figure.add_scatter(
        x=[trial.elapsed for trial in failed],
        y=[max(shown_value(case, trial) or 0.0 for trial in measured)] * len(failed),
        text=[f"trial {trial.number}: {trial.cause}" for trial in failed],
        hoverinfo="text",
        mode="markers",
        name="failed",
        marker={"symbol": "x", "color": COLOURS["failed"]},
    )
    return figure.update_layout(
        height=340, xaxis_title="seconds into the run", yaxis=_value_axis(case) | {"title": unit(case)[0]}
    )


def _bars(shares: dict[str, float]) -> go.Figure:
    names = sorted(shares, key=shares.__getitem__)
    bars = go.Bar(
        x=[shares[name] for name in names], y=names, orientation="h", marker_color=COLOURS["complete"]
    )
    return go.Figure(bars).update_layout(height=100 + 26 * len(names), xaxis_tickformat=".0%")


def _by_parameter(case: CaseLog, measured: list[Trial]) -> go.Figure:
    """A panel for each parameter: the reordering first, and then the tile sizes."""
    space = case.about.space
    names = sorted(space, key=lambda name: (name != "reorder", "tile" not in name))
    rows = math.ceil(len(names) / COLUMNS)
    figure = make_subplots(
        rows, COLUMNS, shared_yaxes="all", subplot_titles=names, vertical_spacing=0.3 / rows
    )
    for at, name in enumerate(names):
        place = {"row": at // COLUMNS + 1, "col": at % COLUMNS + 1}
        values, colour = [trial.params[name] for trial in measured], COLOURS["complete"]
        if isinstance(space[name], list):
            points = _points(case, measured, list(map(str, values)))
            figure.add_box(
                **points, boxpoints="all", pointpos=0, marker={"color": colour, "size": 4}, **place
            )
            order = list(map(str, sorted({*space[name], *values})))
            figure.update_xaxes(type="category", categoryorder="array", categoryarray=order, **place)
        else:
            figure.add_scatter(
                **_points(case, measured, values), mode="markers", marker_color=colour, **place
            )
            figure.update_xaxes(type="log" if space[name]["log"] else "linear", **WHOLE_TICKS, **place)
    figure.update_yaxes(**_value_axis(case)).update_yaxes(title=unit(case)[0], col=1)
    return figure.update_layout(height=60 + 260 * rows, showlegend=False)
