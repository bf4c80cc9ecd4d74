"""`tune`: dividing the budget among cases, resuming, and caching the winners."""

from __future__ import annotations

import hashlib
import math
import time
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from numbers import Real
from typing import TYPE_CHECKING, Any

from tritonmf.autotune.history import Run, load_run, newest_first
from tritonmf.autotune.log import RunLog, versions
from tritonmf.autotune.records import Setting, Trial
from tritonmf.autotune.trials import seconds_of
from tritonmf.autotune.worker import Worker, WorkerLost
from tritonmf.configs.case import Hardware
from tritonmf.configs.entries import Entry, Key, source_hash
from tritonmf.configs.tables import add_to_cache, refuse_newer_cache
from tritonmf.models import arguments
from tritonmf.models.plan import Record
from tritonmf.models.progress import progress_bar

if TYPE_CHECKING:
    from tritonmf.autotune.study import CaseStudy, Final
    from tritonmf.autotune.subjects import Subject
    from tritonmf.models.base import Model

# The seconds that a case should have, by backend, and the fewest in which one is worth starting.
USUAL_SECONDS = {"cpu": 20.0, "triton": 60.0}
FEWEST_SECONDS = {"cpu": 5.0, "triton": 25.0}  # On an H200, ten seconds ended after one to three trials.
MOST_SECONDS = 1_000_000

# After Ctrl-C the final takes about this long, so that the best so far is kept only if it is really better.
INTERRUPTED_FINAL_SECONDS = 2.0


def tune(
    data: Any = None,
    *,
    model: Model | str | None = None,
    factors: int | None = None,
    device: str = "auto",
    budget: float = 300,
    trials: int | None = None,
    seed: int = 0,
    progress: bool | str = "auto",
) -> Run:
    """Find the fastest kernel configurations for a device, and cache them for every later fit.

    Ctrl-C ends the run early and keeps the best so far. After that, or a kill, the same call resumes.

    Args:
        data: What to tune for, in any form that `fit` takes. None uses synthetic data of the usual shapes.
        model: "als", "implicit-als", "sgd", "ccd", or a model with its settings. None covers all four.
        factors: The rank. None means the model's, or without data the usual ranks.
        device: As for a model. In the interpreter candidates are checked, and nothing is timed or cached.
        budget: Seconds for the whole call. Cases that do not fit are left out, the least common first.
        trials: The most trials for each case.
        seed: Seeds the sampler.
        progress: Whether to show a bar on standard error; "auto" shows one on a terminal.
    """
    began = time.monotonic()
    check_limits(budget, trials, progress)
    arguments.whole("seed", seed, 0)
    refuse_newer_cache()
    with Worker() as worker:
        # The worker imports torch while this process reads the data and imports Optuna.
        named = getattr(model, "device", device) if device == "auto" else device
        worker.host("tritonmf.autotune.machine:Machine", str(named))
        from tritonmf.autotune import study, subjects  # noqa: F401
        from tritonmf.data.interactions import as_interactions

        models = subjects.list_models(model, factors, every_rank=data is None)
        cases = subjects.list_subjects(models, None if data is None else as_interactions(data))
        try:
            device, hardware = worker.call("describe", deadline=began + budget)
        except WorkerLost as error:
            raise _too_short(budget) if error.cause == "timeout" else error from None
        request = _request(cases, hardware)
        earlier = _cut_short(request)
        done = [] if earlier is None else _finished_labels(earlier)
        if len(done) == len(cases):
            earlier, done = None, []
        header = {"device": device, "hardware": asdict(hardware), "budget": budget, "seed": seed}
        resumption = {"request": request, "resumes": earlier and earlier.id, "done_before": done}
        with RunLog("tune", began, **header, **resumption) as log:
            session = _Session(worker, log, device, hardware, trials or math.inf, seed, progress, earlier)
            session.tune_all([case for case in cases if case.label not in done], began + budget)
    run = load_run(log.path)
    if run.status == "finished" and not any(case.trials for case in run.cases):
        raise _too_short(budget)
    return run


def check_limits(budget: object, trials: object, progress: object) -> None:
    if not isinstance(budget, Real) or isinstance(budget, bool):
        raise TypeError(f"budget must be a number of seconds, not {budget!r}")
    if not 0 < float(budget) <= MOST_SECONDS:
        raise ValueError(f"budget must be above 0 and at most {MOST_SECONDS:,} seconds, not {budget!r}")
    if trials is not None:
        arguments.whole("trials", trials, 1)
    if progress != "auto":
        arguments.flag("progress", progress)


def _too_short(budget: float) -> ValueError:
    return ValueError(
        f"the budget of {budget:g} s went on starting up and compiling, before any trial ended: "
        "give more, or run again now that some kernels are compiled"
    )


@dataclass(frozen=True)
class _Session:
    worker: Worker
    log: RunLog
    device: str
    hardware: Hardware
    most_trials: float
    seed: int
    progress: bool | str
    earlier: Run | None

    def tune_all(self, cases: list[Subject], deadline: float) -> None:
        fewest = FEWEST_SECONDS[self.hardware.backend]
        for position, subject in enumerate(cases):
            left = deadline - time.monotonic()
            if self.log.interrupted or (position and left < fewest):
                return
            # A short budget still covers two cases, such as both kernels of implicit feedback.
            fitting = max(left // USUAL_SECONDS[self.hardware.backend], min(left // fewest, 2), 1)
            try:
                self._tune(subject, min(fitting, len(cases) - position), deadline)
            except KeyboardInterrupt:
                self.log.interrupted = True

    def _tune(self, subject: Subject, sharers: float, deadline: float) -> None:
        """Tune one case, in its share of the time that is left once it is ready."""
        from tritonmf.autotune.study import CaseStudy
        from tritonmf.autotune.subjects import sample

        self.worker.host(
            "tritonmf.autotune.bench:Bench", subject.model, sample(subject, self.hardware), self.device
        )
        try:
            setting = self.worker.call("describe", deadline=deadline)
        except WorkerLost as error:
            if error.cause == "timeout":
                return
            raise
        self._describe(subject, setting)
        began = time.monotonic()
        seconds = (deadline - began) / sharers
        with progress_bar(self.progress, subject.label, math.ceil(seconds), 0) as show:

            def record(trial: Trial) -> None:
                self.log.trial(trial)
                best = (
                    {"best ms": 1000 * seconds_of(leaders[0])} if (leaders := study.runner.verified) else {}
                )
                show(Record(iteration=int(time.monotonic() - began), trials=len(study.runner.trials), **best))

            study = CaseStudy(self.worker, setting, began + seconds, deadline, record)
            try:
                self._search(study, subject, setting)
                final = study.final(math.inf)
            except KeyboardInterrupt:
                self.log.interrupted = True
                final = study.final(INTERRUPTED_FINAL_SECONDS)
        if final is not None:
            self._keep(setting, final)

    def _search(self, study: CaseStudy, subject: Subject, setting: Setting) -> None:
        from optuna.samplers import RandomSampler

        from tritonmf.autotune.compilers import Compilers
        from tritonmf.autotune.journal import open_study, tpe
        from tritonmf.autotune.proposals import RANDOM_TRIALS, Proposer
        from tritonmf.autotune.space import Grid

        cases = [] if self.earlier is None else self.earlier.cases
        earlier = [trial for case in cases if case.about.label == subject.label for trial in case.trials]
        seed = self.seed + len(earlier)  # The same seed would propose the earlier trials again.
        sampler = tpe(seed, RANDOM_TRIALS) if setting.timed else RandomSampler(seed % 2**32)
        with (
            Compilers(subject.model, setting) as compilers,
            open_study(self.log.journal, subject.label, sampler=sampler) as optuna_study,
        ):
            proposer = Proposer(Grid(setting.space, setting.heuristic), optuna_study, seed)
            study.search(proposer, compilers, self.most_trials, earlier)

    def _describe(self, subject: Subject, setting: Setting) -> None:
        self.log.case(
            subject.label,
            metric="seconds",
            higher_is_better=False,
            model=repr(subject.model),
            key=asdict(Key.of(setting.case, setting.hardware)),
            stamp=asdict(setting.stamp),
            profile=asdict(setting.case.profile),
            sampled_entries=setting.sampled_entries,
            space=setting.space,
            source=setting.source,
        )

    def _keep(self, setting: Setting, final: Final) -> None:
        config = setting.purpose | final.winner.params
        if final.worth_caching and final.seconds is not None:
            key, now = Key.of(setting.case, setting.hardware), datetime.now(UTC).isoformat(timespec="seconds")
            measured = final.seconds, final.speedup, self.log.id, now
            add_to_cache([Entry(key, setting.case.profile, setting.stamp, config, *measured)])
        self.log.result(
            config=config,
            speedup=final.speedup,
            seconds=final.seconds,
            trial=final.winner.number,
            rounds=final.rounds,
            cached=final.worth_caching,
            finished=not self.log.interrupted,
        )


def _request(cases: list[Subject], hardware: Hardware) -> str:
    """A digest that two runs share if one can carry on the other's trials."""
    described = (
        [(case.label, case.model, case.data) for case in cases],
        hardware,
        source_hash(hardware.backend),
    )
    return hashlib.sha256(repr((described, versions())).encode()).hexdigest()[:16]


def _cut_short(request: str) -> Run | None:
    """The last run of a request that got anywhere, unless that one finished."""
    for run in newest_first():
        if run.about.get("request") == request and run.status != "running" and run.cases:
            return run if run.status in ("interrupted", "killed") else None
    return None


def _finished_labels(run: Run) -> list[str]:
    return run.about.done_before + [result.label for result in run.results if result.finished]
