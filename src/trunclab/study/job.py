"""A job: some seeds of one cell, trained in one process."""

import gc
import math
import traceback
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout

from trunclab.errors import Abandoned, TrunclabError, explain
from trunclab.imports import noting_files
from trunclab.results.files import naming, run_folder
from trunclab.study.cell import Cell, Run
from trunclab.study.control import POLL_SECONDS, Control, NotRequeued
from trunclab.study.plan import Job, split, stack_size
from trunclab.study.provenance import SourceChanged, opened_by, require_same

WORTH_COLLECTING_BYTES = 2**22


def prepare() -> None:
    """Do once what each worker forked from this process would: Numba sets itself up slowly."""
    from trunclab.streams import bits

    bits(np.uint64(0), 0)


def attempt(
    job: Job, out: Path, owns_process: bool, is_elsewhere: bool = False
) -> TrunclabError | None:
    """Train whichever of the job's seeds are not finished. Returns what ended it early."""
    try:
        if is_elsewhere:
            job = Job(_checked_here(job.cell), job.seeds)
        control = Control(job.cell.config.hang_seconds)
        with control.connected(out, job.name, owns_process):
            _run(job, out, control)
    except (SourceChanged, NotRequeued) as error:
        return error
    except (Exception, SystemExit) as error:
        if is_elsewhere and isinstance(error, SystemExit):
            raise  # submitit has requeued the task
        return TrunclabError(explain(error))
    return TrunclabError("interrupted") if control.stopping else None


def _checked_here(cell: Cell) -> Cell:
    """A cluster's task imports the code anew, perhaps hours after the command checked it."""
    source = Cell.checked(cell.config).source
    if not cell.config.allow_source_change:
        require_same(source, cell.source, "this job was submitted")
    return replace(cell, source=source)


def _run(job: Job, out: Path, control: Control) -> None:
    cell = job.cell
    for seeds in split(job.seeds, math.ceil(len(job.seeds) / stack_size(cell, workers=1))):
        with suppress(Abandoned), _locked(cell, out, seeds, control):
            runs = [run for seed in seeds if not (run := Run(cell, out, seed)).is_settled]
            control.runs_in_stack = len(runs)
            if runs and not control.stopping:
                _train(cell, runs, control)
        if len(seeds) * cell.bytes_per_seed > WORTH_COLLECTING_BYTES:
            gc.collect()  # a stack's parts refer to each other
        if not control.stopping:
            control.fraction_done = 0.0
            control.runs_done += len(seeds)


def _train(cell: Cell, runs: Sequence[Run], control: Control) -> None:
    from trunclab.training.launch import train_runs  # late, as it imports torch

    try:
        for run in runs:
            run.begin()
        with noting_files(opened_by(cell.config)):
            train_runs(cell.config, cell.spaces, runs, control)
    except Exception as error:
        for run in runs:
            if run.record.get("status") == "running":
                run.crash(explain(error), traceback.format_exc())
        raise


@contextmanager
def _locked(cell: Cell, out: Path, seeds: Sequence[int], control: Control) -> Iterator[None]:
    """Wait for any other job on these runs, such as one left on a cluster by an earlier command."""
    with ExitStack() as locks:
        for seed in sorted(seeds):
            folder = run_folder(out, cell.name, seed)
            lock = FileLock(folder / ".lock")
            while not lock.is_locked:
                with naming(folder), suppress(Timeout):
                    locks.enter_context(lock.acquire(timeout=POLL_SECONDS))
                control.abandon_if_overdue()
        yield
