"""A run in words and small tables, for the terminal and the HTML page alike."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tritonmf.autotune.history import CaseLog, Run
from tritonmf.autotune.records import Trial
from tritonmf.autotune.verdict import FEWEST_ROUNDS

BEST_SHOWN = 5


def short(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.4g}"
    if isinstance(value, dict):
        return "(" + ", ".join(f"{name} {short(part)}" for name, part in value.items()) + ")"
    return "" if value is None else str(value)


def unit(case: CaseLog) -> tuple[str, float]:
    """What a case's values are shown as, and the factor to that."""
    return ("ms", 1000.0) if case.about.metric == "seconds" else (case.about.metric, 1.0)


def shown_value(case: CaseLog, trial: Trial) -> float | None:
    return None if trial.value is None else trial.value * unit(case)[1]


def headline(run: Run) -> str:
    about = run.about
    text = f"{about.command} {run.id} on {about.device} ({about.hardware['name']}): {run.status}"
    text += f" after {run.seconds:.0f} of {about.budget:g} s"
    return text + (f", resuming {about.resumes}" if about.get("resumes") else "")


def counts(case: CaseLog) -> str:
    states = [trial.state for trial in case.trials]
    parts = [
        f"{states.count(state)} {state}" for state in ("complete", "pruned", "failed") if state in states
    ]
    return f"{len(states)} trials" + (f": {', '.join(parts)}" if parts else "")


def outcome(case: CaseLog) -> str:
    """Who won, and why."""
    result = case.result
    if result is None:
        return "no winner: " + ("the run ended before its final" if case.ranked else "no trial passed")
    rounds = len(next(iter(result.rounds.values()), []))
    if "settings" in result:
        if result.value is None:
            return "the given settings stay: the budget had room for the last fit alone"
        figures = f"{case.about.metric} {result.value:.4g}"
        if result.trial == 0:
            return f"the given settings stay, with {figures}: nothing clearly beat them"
        gain = f"{figures} against {result.default_value:.4g} for the given settings"
        return f"trial {result.trial} wins: {gain}, in {'one split' if rounds == 1 else f'{rounds} rounds'}"
    if result.seconds is None:
        return "checked only: the interpreter's times mean nothing, so nothing is cached"
    holder = next(trial for trial in case.trials if trial.state == "complete")
    first = (
        f"the configuration in force ({case.about.source})"
        if holder.number == 0
        else f"trial {holder.number}"
    )
    took = f"{result.seconds * 1000:.4g} ms an iteration" + ("; cached" if result.cached else "; not cached")
    if result.trial == holder.number:
        why = f"nothing clearly beat it in {rounds} interleaved rounds"
        if rounds < FEWEST_ROUNDS:
            why = "no trial was faster" if case.ranked[0] is holder else "no time was left to confirm a gain"
        return f"{first} stays, since {why}: {took}"
    gain = f"{result.speedup:.2f}× as fast as {first}"
    return f"trial {result.trial} is {gain} in {rounds} interleaved rounds: {took}"


def chosen(case: CaseLog) -> str:
    """The winner's searched fields."""
    if case.result is None:
        return ""
    params = case.result.settings if "settings" in case.result else case.result.config
    names = params if "settings" in case.result else case.about.space
    return ", ".join(f"{name}={short(params[name])}" for name in names)


def table(header: Sequence[str], rows: Sequence[Sequence[Any]], indent: str = "") -> str:
    """Plain columns, which stay whole in a pipe or a narrow terminal."""
    cells = [list(header), *([short(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join((indent + "  ".join(map(str.ljust, row, widths))).rstrip() for row in cells)


def describe_runs(runs: Sequence[Run]) -> str:
    rows = []
    for run in runs:
        speedups = [result.speedup for result in run.results if "speedup" in result]
        labels = run.cases[0].about.label if len(run.cases) == 1 else f"{len(run.cases)} cases"
        trials = sum(len(case.trials) for case in run.cases)
        gain = f"{max(speedups):.2f}×" if speedups else None
        rows.append(
            [
                run.id,
                run.about.command,
                run.about.device,
                run.status,
                round(run.seconds),
                trials,
                gain,
                labels,
            ]
        )
    return table(["run", "command", "device", "status", "seconds", "trials", "best gain", "for"], rows)


def describe_run(run: Run, *, details: bool) -> str:
    lines = [headline(run)]
    for case in run.cases:
        lines += ["", f"{case.about.label}; {counts(case)}", f"  {outcome(case)}"]
        if winner := chosen(case):
            lines.append(f"  {winner}")
        if details:
            lines += _best_trials(case) + _failures(case)
    if details:
        lines += ["", f"log      {run.log_path}", f"journal  {run.journal_path}"]
    return "\n".join(lines)


def _best_trials(case: CaseLog) -> list[str]:
    if not case.ranked:
        return []
    first, shown = case.trials[0], case.ranked[:BEST_SHOWN]
    rows = [
        [trial.number, trial.origin, shown_value(case, trial), *map(trial.params.get, case.about.space)]
        for trial in shown + ([] if first in shown else [first])
    ]
    return ["", table(["trial", "from", unit(case)[0], *case.about.space], rows, "  ")]


def failure_rows(case: CaseLog) -> list[tuple[str, int, str | None]]:
    """Each cause, its number of trials, and what the first of them reported."""
    details = {trial.cause: trial.detail for trial in reversed(case.trials)}
    return [(cause, count, details[cause]) for cause, count in case.failures.items()]


def _failures(case: CaseLog) -> list[str]:
    rows = failure_rows(case)
    return ["", table(["failure", "trials", "for example"], rows, "  ")] if rows else []
