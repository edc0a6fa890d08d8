"""A job: some seeds of one cell, trained in one process."""

import gc
import traceback
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from statistics import fmean

import numpy as np
from filelock import FileLock, Timeout

from trunclab.config import Config
from trunclab.errors import TrunclabError, explain
from trunclab.results.files import naming, run_folder
from trunclab.study.cell import Cell, Run
from trunclab.study.control import POLL_SECONDS, Abandoned, Control
from trunclab.study.plan import split, stack_size


def run_job(config: Config, out: Path) -> float:
    """Train whichever of `config.seeds` are not finished.

    Returns a search's objective: the mean over the seeds of the final greedy return.
    """
    with Control().connected(out, f"{config.cell}-{config.seeds[0]}") as control:
        cell = Cell.checked(config)
        stacks = -(-len(config.seeds) // stack_size(cell, workers=1))
        for seeds in split(config.seeds, stacks):
            with suppress(Abandoned), _locked(cell, out, seeds, control):
                runs = [run for seed in seeds if not (run := Run(cell, out, seed)).is_settled]
                cell.require_same_source((run.folder, run.record) for run in runs)
                control.runs_in_stack = len(runs)
                if runs and not control.stopping:
                    _train(cell, runs, control)
            gc.collect()  # a stack's parts refer to each other, and its buffers are large
            if not control.stopping:
                control.fraction_done = 0.0
                control.runs_done += len(seeds)
    if control.stopping:
        raise TrunclabError("interrupted")
    return fmean(Run(cell, out, seed).final_evaluation() for seed in config.seeds)


def _train(cell: Cell, runs: Sequence[Run], control: Control) -> None:
    # Imported here: torch takes seconds, which a command that trains nothing should not pay.
    from trunclab.training.loop import train_stack
    from trunclab.training.stack import Stack

    try:
        for run in runs:
            run.begin()
        with _numerical_settings():
            stack = Stack(cell, runs, control)
            with closing(stack.player.envs), suppress(Abandoned):
                stack.evaluate_if_due()  # a stop may have cut an evaluation short
                train_stack(stack, control)
            stack.store()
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


@contextmanager
def _numerical_settings() -> Iterator[None]:
    """Jobs fill the cores. One thread also makes results independent of how many there are."""
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    # Adam's moments of unused weights decay below 1e-38, where processors slow down severalfold.
    torch.set_flush_denormal(True)
    try:
        with (
            np.errstate(over="ignore", invalid="ignore"),  # divergence is reported by name
            torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False),
        ):
            yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(threads)
