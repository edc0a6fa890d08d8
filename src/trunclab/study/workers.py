"""Ways to run jobs: in this process, in workers on this machine, or on a cluster."""

import gc
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any, Protocol

import psutil

from trunclab.errors import TrunclabError, explain
from trunclab.study.control import POLL_SECONDS, STOP_SIGNALS, handling, kill_children
from trunclab.study.job import attempt, prepare
from trunclab.study.plan import Job


class Launcher(Protocol):
    cores: int | None  # None if the jobs run elsewhere

    def run(self, jobs: Sequence[Job], at_once: int, out: Path) -> list[TrunclabError | None]:
        """Why each job ended early, or None."""

    def close(self) -> None: ...


def on_this_machine(workers: int) -> Launcher:
    """-1 uses every core. 1 is the calling process, where a debugger works."""
    if workers == 1:
        return InProcess()
    from joblib import effective_n_jobs  # it knows a container's share

    return Workers(effective_n_jobs(workers))


class InProcess:
    cores: int | None = 1

    def run(self, jobs: Sequence[Job], at_once: int, out: Path) -> list[TrunclabError | None]:
        return [attempt(job, out, owns_process=False) for job in jobs]

    def close(self) -> None:
        pass


class Workers:
    """Processes that serve job after job. One that dies loses only its own.

    They are forked, so they import nothing again and know all that the caller has defined.
    """

    def __init__(self, cores: int) -> None:
        self.cores: int | None = cores
        self._processes: dict[Connection, Any] = {}

    def run(self, jobs: Sequence[Job], at_once: int, out: Path) -> list[TrunclabError | None]:
        if any(cell.config.device == "cuda" for cell, _ in jobs):  # CUDA does not survive a fork
            return InProcess().run(jobs, at_once, out)
        prepare()
        errors: list[TrunclabError | None] = [None] * len(jobs)
        waiting = list(enumerate(jobs))
        busy: dict[Connection, int] = {}
        while waiting or busy:
            while waiting and len(busy) < at_once:
                pipe = next((p for p in self._processes if p not in busy), None) or self._start()
                busy[pipe], job = waiting.pop(0)
                with suppress(OSError):  # it is dead, as the next lines find
                    pipe.send((job, out))
            wait(list(busy), POLL_SECONDS)
            for pipe in [p for p in busy if p.poll() or not self._processes[p].is_alive()]:
                errors[busy.pop(pipe)] = self._answer(pipe)
        return errors

    def close(self) -> None:
        for pipe in list(self._processes):
            self._end(pipe)

    def _start(self) -> Connection:
        ours, theirs = multiprocessing.Pipe()
        process = _context().Process(target=_serve, args=(theirs, os.getpid()))
        process.start()
        theirs.close()
        self._processes[ours] = process
        return ours

    def _answer(self, pipe: Connection) -> TrunclabError | None:
        with suppress(EOFError, OSError):
            if pipe.poll():  # a dead worker's own children may keep its pipe open
                return pipe.recv()
        self._processes[pipe].join(POLL_SECONDS)
        code = self._end(pipe)
        how = f"exited with status {code}" if code >= 0 else f"died of {signal.Signals(-code).name}"
        return TrunclabError(f"its process {how}")

    def _end(self, pipe: Connection) -> int:
        process = self._processes.pop(pipe)
        if process.is_alive():
            kill_children(process.pid)
            with suppress(psutil.NoSuchProcess):
                psutil.Process(process.pid).kill()
        process.join()
        pipe.close()
        return process.exitcode


@dataclass
class Cluster:
    """One array of submitit's. `settings` are those of Hydra's launcher for it."""

    settings: Mapping[str, Any]
    cores: int | None = None

    def run(self, jobs: Sequence[Job], at_once: int, out: Path) -> list[TrunclabError | None]:
        import submitit
        from hydra_plugins.hydra_submitit_launcher.config import BaseQueueConf

        kind = "slurm" if "partition" in self.settings else "local"
        common = {each.name for each in fields(BaseQueueConf)}
        settings = {k if k in common else f"{kind}_{k}": v for k, v in self.settings.items()}
        requeues = {key: settings.pop(key) for key in {"slurm_max_num_timeout"} & {*settings}}
        try:
            executor = submitit.AutoExecutor(settings.pop("submitit_folder"), kind, **requeues)
            executor.update_parameters(**settings)
            tasks = executor.map_array(_Task(), jobs, [out] * len(jobs))
        except RuntimeError as error:
            raise TrunclabError(f"cannot submit the jobs: {explain(error)}") from error
        errors = []
        for task in tasks:
            try:
                errors.append(task.result())
            except submitit.core.utils.UncompletedJobError:
                errors.append(TrunclabError(f"its task died; see {task.paths.stderr}"))
        return errors

    def close(self) -> None:
        pass


class _Task:
    def __call__(self, job: Job, out: Path) -> TrunclabError | None:
        return attempt(job, out, owns_process=True, is_elsewhere=True)

    def checkpoint(self, job: Job, out: Path) -> Any:
        """submitit requeues only what has this method."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self, job, out)


def _context() -> Any:
    if sys.platform == "linux":
        return multiprocessing.get_context("fork")
    # Elsewhere system libraries do not survive a fork. Unlike `spawn`, this does not run the
    # calling script again.
    from joblib.externals.loky.backend import get_context

    return get_context("loky")


def _serve(pipe: Connection, parent: int) -> None:
    gc.freeze()  # the collector would touch, and so copy, every page that came from the parent
    multiprocessing.set_start_method(None, force=True)  # an environment may have children
    threading.Thread(target=_exit_with, args=(parent,), daemon=True).start()
    with handling(STOP_SIGNALS, lambda number, pass_on: None), suppress(EOFError, OSError):
        while True:
            job, out = pipe.recv()
            error = attempt(job, out, owns_process=True)
            sys.stdout.flush()
            pipe.send(error)


def _exit_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(POLL_SECONDS)
    kill_children(os.getpid())
    os._exit(1)
