"""A study: check every cell, train what is missing, and find out what failed."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import Any

from trunclab.config.presets import load_config
from trunclab.config.schema import LOGISTICS, QUESTION, Config
from trunclab.errors import TrunclabError
from trunclab.results import files
from trunclab.study.cell import Cell, Run, checked_cells, holds_results, versions
from trunclab.study.control import HUNG, NotRequeued, trace_file
from trunclab.study.plan import Job, plan
from trunclab.study.provenance import (
    Fingerprints,
    SourceChanged,
    names,
    other_files,
    overlooking_use,
    require_same,
)
from trunclab.study.session import HOW_TO_CONTINUE, Session
from trunclab.study.workers import Launcher, on_this_machine

logger = logging.getLogger("trunclab")


def train(configs: Config | Iterable[Config], out: str | Path, workers: int = 1) -> Path:
    """Train one cell or several into the study `out`, or continue them. Returns the study's path.

    With `workers=1` all runs in this process. -1 uses every core. If a run fails, the others finish
    first and then `TrunclabError` is raised.
    """
    configs = [configs] if isinstance(configs, Config) else configs
    with opened(Path(out).expanduser().absolute(), on_this_machine(workers)) as study:
        study.train(checked_cells(configs))
    if study.stop_signal is not None:
        raise KeyboardInterrupt(HOW_TO_CONTINUE.format(study.out))
    if study.failures:
        raise TrunclabError("\n".join(["some runs failed:", *study.failures]))
    return study.out


@contextmanager
def opened(out: Path, launcher: Launcher, command: str | None = None) -> Iterator[Study]:
    """`command` would continue the study. The folder is not touched until there are cells."""
    with overlooking_use(), ExitStack() as holds, closing(launcher):
        yield Study(out, launcher, command, holds)


class Study:
    def __init__(
        self, out: Path, launcher: Launcher, command: str | None, holds: ExitStack
    ) -> None:
        self.out, self.launcher = out, launcher
        self._command, self._holds = command, holds
        self._session = Session(out)
        self._failed: dict[tuple[str, int], str] = {}
        self._source: Fingerprints = {}

    @property
    def has_begun(self) -> bool:
        return self._session.is_held

    @property
    def stop_signal(self) -> int | None:
        return self._session.stop_signal

    @property
    def failures(self) -> list[str]:
        """A line for each cell and cause."""
        seeds = defaultdict(list)
        for (cell, seed), why in self._failed.items():
            seeds[cell, why].append(str(seed))
        return [f"{cell}, seed {', '.join(each)}: {why}" for (cell, why), each in seeds.items()]

    def train(self, cells: Sequence[Cell]) -> None:
        """Train the cells' seeds, and under `seeds=auto` as many more as their claims need."""
        wanted = _pooled(cells)
        plan(wanted, self.launcher.cores)  # refuses what cannot fit, before anything is written
        question = _question(cells)
        if not self.has_begun:
            self._holds.enter_context(self._session.held())
        self._require_same_source(cells, trains=bool(self._unfinished(wanted)))
        remembered = files.read_study(self.out)
        files.write_study(self.out, remembered | question | {"command": self._command})
        self._run(wanted)

        growing = {cell.name: cell for cell in cells if cell.config.auto_seeds}
        while growing and not self.stop_signal:
            from trunclab.analysis import wanted_seeds

            most = max(cell.config.max_seeds for cell in growing.values())
            counts = wanted_seeds(self.out, list(growing), most)
            for name in sorted(counts.keys() - growing.keys()):
                growing[name] = self._partner(name, cells)
            wanted = [Job(growing[name], tuple(range(count))) for name, count in counts.items()]
            if self._unfinished(wanted):
                self._require_same_source([*cells, *growing.values()], trains=True)
            if not self._run(wanted):
                break

    def _partner(self, name: str, cells: Sequence[Cell]) -> Cell:
        """A cell of an earlier command, with which one of this command's is compared."""
        stored, first = load_config(min(self.out.glob(f"{name}/seed_*"))), cells[0].config
        named = {code for cell in cells for code in names(cell.config)}
        # Stored files execute nothing, so they cannot bring in code that the command does not name.
        foreign = [c for c in names(stored) if c not in named and not c.startswith("trunclab.")]
        if not foreign:
            cell = Cell.checked(replace(stored, **{key: getattr(first, key) for key in LOGISTICS}))
            if cell.name == name:
                return cell
        why = f"uses {foreign[0]}" if foreign else "cannot be made again from its stored settings"
        raise TrunclabError(
            f"seeds=auto needs more seeds of {name} too, which {why}; sweep both in one command"
        )

    def _run(self, wanted: Sequence[Job]) -> bool:
        """Whether there was anything to train."""
        work = self._unfinished(wanted)
        for cell, seeds in work:
            for seed in seeds:
                Run(cell, self.out, seed).queue()
        if work:
            with self._session.progress(sum(len(seeds) for _, seeds in work)):
                self._launch(*plan(work, self.launcher.cores))
        for cell, seeds in () if self.stop_signal else wanted:
            for record in (Run(cell, self.out, seed).record for seed in seeds):
                if record["status"] != "done":
                    why = record.get("error", record["status"])
                    self._failed.setdefault((cell.name, record["seed"]), why)
        return bool(work)

    def _launch(self, jobs: Sequence[Job], at_once: int) -> None:
        """The seeds of a job that ends early go on one by one, which sets the culprit apart."""
        errors = self.launcher.run(jobs, at_once, self.out)
        apart = []
        for job, error in () if self.stop_signal else zip(jobs, errors, strict=True):
            left = [seed for _, seeds in self._unfinished([job]) for seed in seeds] if error else []
            if len(job.seeds) > 1 and not isinstance(error, SourceChanged | NotRequeued):
                apart += [Job(job.cell, (seed,)) for seed in left]
            else:
                for seed in left:
                    self._record_failure(job, seed, str(error))
        if apart:
            self._launch(apart, at_once)

    def _record_failure(self, job: Job, seed: int, why: str) -> None:
        path = trace_file(self.out, job.name)
        trace = path.read_text(errors="replace") if path.exists() else ""
        if trace.startswith("Timeout"):
            why = HUNG.format(job.cell.config.hang_seconds)
        self._failed[job.cell.name, seed] = why
        if (run := Run(job.cell, self.out, seed)).record.get("error") != why:
            run.crash(why, trace)

    def _unfinished(self, jobs: Sequence[Job]) -> list[Job]:
        """What failed under this command waits for the next."""

        def is_left(cell: Cell, seed: int) -> bool:
            return not ((cell.name, seed) in self._failed or Run(cell, self.out, seed).is_settled)

        left = (Job(cell, tuple(s for s in seeds if is_left(cell, s))) for cell, seeds in jobs)
        return [job for job in left if job.seeds]

    def _require_same_source(self, cells: Sequence[Cell], trains: bool) -> None:
        """Refuse to add to runs that other code made, or to pass them off as this code's."""
        source = {name: each for cell in cells for name, each in cell.source.items()}
        if self._source | source != source | self._source:
            self.launcher.close()  # its workers hold the code as it was before an edit
        self._source |= source
        if all(cell.config.allow_source_change for cell in cells):
            return
        releases, own = set(), {cell.name: cell.source for cell in cells}
        for folder in (path.parent for path in sorted(self.out.glob("*/seed_*/run.json"))):
            with suppress(files.DamagedFile):  # the report names it
                record = files.read_run(folder)
                then = (record.get("sources") or [{}])[-1] if holds_results(folder, record) else {}
                release = record.get("versions", {}).get("trunclab"), record["format"]
                if then and not trains and release != (versions()["trunclab"], files.FORMAT):
                    releases.add(str(release[0]))  # an upgrade leaves a finished study finished
                    then = then | {"trunclab": source["trunclab"]}
                others = other_files(own[name], then) if (name := folder.parent.name) in own else []
                require_same(source, then, f"{folder} was trained", others)
        if releases:
            logger.warning("These runs were stored by trunclab %s.", ", ".join(sorted(releases)))


def _pooled(cells: Sequence[Cell]) -> list[Job]:
    """One entry for each distinct cell, so that `-m seed=0,1,2` trains as one stack."""
    pooled: dict[str, Job] = {}
    for cell in cells:
        first, seeds = pooled.get(cell.name, (cell, ()))
        pooled[cell.name] = Job(first, tuple(dict.fromkeys(seeds + cell.config.seeds)))
    return list(pooled.values())


def _question(cells: Sequence[Cell]) -> dict[str, Any]:
    """The parts of it that this command gives."""
    question = {}
    for key in QUESTION:
        value, *others = {getattr(cell.config, key) for cell in cells} or {None}
        if others:
            raise TrunclabError(f"{key} must be the same for every cell of a study")
        if value is not None:
            question[key] = value
    key = question.get("compare", "truncation")
    if key != "truncation" and not any(_has_setting(cell.config, key) for cell in cells):
        raise TrunclabError(f"compare={key}: must be a setting that you sweep, as algo or train.lr")
    return question


def _has_setting(config: Config, key: str) -> bool:
    with suppress(KeyError, TypeError):
        reduce(lambda values, part: values[part], key.split("."), config.settings)
        return True
    return False
