"""A study: check every cell, train what is missing, and find out what failed."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import joblib

from trunclab.config import Config
from trunclab.errors import TrunclabError, explain
from trunclab.results.files import read_run
from trunclab.study.cell import Cell, Run
from trunclab.study.job import run_job
from trunclab.study.plan import Job, plan
from trunclab.study.session import HOW_TO_CONTINUE, Session

# Runs jobs, that many at once, and gives each one's error or None.
Launch = Callable[[Sequence[Job], int], Sequence[BaseException | None]]


@dataclass
class Outcome:
    out: Path
    stop_signal: int | None = None
    failures: list[str] = field(default_factory=list)


def train(configs: Config | Iterable[Config], out: str | Path, workers: int = 1) -> Path:
    """Train one cell or several into the study `out`, or continue them. Returns the study's path.

    With `workers=1` all runs in this process, so it sees environments registered here. -1 uses
    every core. If a run fails, the others finish first and then `TrunclabError` is raised.
    """
    folder = Path(out).expanduser().absolute()

    def launch(jobs: Sequence[Job], at_once: int) -> list[BaseException | None]:
        calls = (joblib.delayed(_attempt)(cell.config_for(seeds), folder) for cell, seeds in jobs)
        return joblib.Parallel(at_once, batch_size=1)(calls)

    cells = [Cell.checked(each) for each in ([configs] if isinstance(configs, Config) else configs)]
    outcome = run_study(cells, folder, launch, joblib.effective_n_jobs(workers))
    if outcome.stop_signal is not None:
        raise KeyboardInterrupt(HOW_TO_CONTINUE.format(folder))
    if outcome.failures:
        raise TrunclabError("\n".join(["some runs failed:", *outcome.failures]))
    return folder


def run_study(cells: Sequence[Cell], out: Path, launch: Launch, cores: int | None) -> Outcome:
    wanted = _pooled(cells)
    plan(wanted, cores)  # refuses what cannot fit, before anything is written
    errors: dict[tuple[str, int], str] = {}
    with Session(out).held() as session:
        work = _unfinished(wanted, out)
        records = [(path.parent, read_run(path.parent)) for path in out.glob("*/seed_*/run.json")]
        for cell, _ in wanted:
            cell.require_same_source(records, trains=bool(work))
        for cell, seeds in work:
            for seed in seeds:
                Run(cell, out, seed).queue()
        if work:
            with session.progress(sum(len(seeds) for _, seeds in work)):
                _launch_apart(*plan(work, cores), launch, session, errors)
    failures = [] if session.stop_signal else _failures(wanted, out, errors)
    return Outcome(out, session.stop_signal, failures)


@contextmanager
def watched(out: Path) -> Iterator[Outcome]:
    """Hold `out` while a search launches jobs of its own choosing. The outcome is set on exit."""
    outcome = Outcome(out)
    with Session(out).held() as session, session.progress(None):
        try:
            yield outcome
        finally:
            outcome.stop_signal = session.stop_signal
    for path in sorted(out.glob("*/seed_*/run.json")):
        if (record := read_run(path.parent))["status"] == "failed":
            outcome.failures.append(f"{path.parts[-3]}, seed {record['seed']}: {record['error']}")


def _attempt(config: Config, out: Path) -> BaseException | None:
    try:
        run_job(config, out)
    except Exception as error:
        return error
    return None


def _pooled(cells: Sequence[Cell]) -> list[Job]:
    """One entry for each distinct cell, so that `-m seed=0,1,2` trains as one stack."""
    pooled: dict[str, Job] = {}
    for cell in cells:
        first, seeds = pooled.get(cell.name, (cell, ()))
        pooled[cell.name] = Job(first, tuple(dict.fromkeys(seeds + cell.config.seeds)))
    return list(pooled.values())


def _unfinished(jobs: Sequence[Job], out: Path) -> list[Job]:
    left = (
        Job(cell, tuple(seed for seed in seeds if not Run(cell, out, seed).is_settled))
        for cell, seeds in jobs
    )
    return [job for job in left if job.seeds]


def _launch_apart(
    jobs: Sequence[Job],
    workers: int,
    launch: Launch,
    session: Session,
    errors: dict[tuple[str, int], str],
) -> None:
    """A worker that dies takes its launcher down. Going on in halves sets the culprit apart."""
    try:
        results = launch(jobs, workers)
    except Exception as error:
        left = [] if session.stop_signal else _unfinished(jobs, session.out)
        if len(jobs) > 1:
            for half in filter(None, (left[: len(left) // 2], left[len(left) // 2 :])):
                _launch_apart(half, workers, launch, session, errors)
            return
        results = [error]
    for (cell, seeds), result in zip(jobs, results, strict=True):
        if isinstance(result, Exception):
            errors |= {(cell.name, seed): explain(result) for seed in seeds}


def _failures(wanted: Sequence[Job], out: Path, errors: dict[tuple[str, int], str]) -> list[str]:
    """A line for each cell and cause."""
    seeds_by_cause = defaultdict(list)
    for cell, seeds in wanted:
        for seed in seeds:
            run = Run(cell, out, seed)
            if (status := run.record["status"]) == "done":
                continue
            why = errors.get((cell.name, seed)) if not run.is_settled else None
            if why and status != "failed":
                run.crash(why, "")
            seeds_by_cause[cell.name, why or run.record.get("error", status)].append(seed)
    return [
        f"{cell}, seed {', '.join(map(str, seeds))}: {why}"
        for (cell, why), seeds in seeds_by_cause.items()
    ]
