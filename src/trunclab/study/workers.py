"""Ways to run jobs: in this process, in workers on this machine, or on a cluster."""

import gc
import logging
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
from types import ModuleType
from typing import Any, Protocol

import psutil

from trunclab.errors import TrunclabError, explain
from trunclab.study import handover
from trunclab.study.control import POLL_SECONDS, STOP_SIGNALS, handling, kill_children
from trunclab.study.job import attempt, prepare
from trunclab.study.plan import Job

logger = logging.getLogger("trunclab")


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


class _Stranded(TrunclabError):
    """The job's code cannot be handed over to a worker."""


class Workers:
    """Processes that serve job after job. One that dies loses only its own.

    Where it is safe they are forked, so they import nothing again and know all that the caller has
    defined. Otherwise they start afresh, and a job that cannot be handed over stays in the caller.
    """

    def __init__(self, cores: int) -> None:
        self.cores: int | None = cores
        self._processes: dict[Connection, Any] = {}
        self._forks = _can_fork()

    def run(self, jobs: Sequence[Job], at_once: int, out: Path) -> list[TrunclabError | None]:
        if any(cell.config.device == "cuda" for cell, _ in jobs):  # CUDA does not survive a fork
            return InProcess().run(jobs, at_once, out)
        self._forks = _can_fork()
        if self._forks:
            prepare()
        errors: list[TrunclabError | None] = [None] * len(jobs)
        waiting: list[tuple[int, Job, bytes | None]] = []
        for index, job in enumerate(jobs):
            try:
                waiting.append((index, job, None if self._forks else handover.packed(job.cell)))
            except Exception as error:
                errors[index] = _Stranded(explain(error))
        busy: dict[Connection, int] = {}
        while waiting or busy:
            while waiting and len(busy) < at_once:
                pipe = next((p for p in self._processes if p not in busy), None) or self._start()
                busy[pipe], job, package = waiting.pop(0)
                with suppress(OSError):  # it is dead, as the next lines find
                    pipe.send((job, out, package))
            ready = wait(list(busy), POLL_SECONDS)
            for pipe in [p for p in busy if p in ready or not self._processes[p].is_alive()]:
                errors[busy.pop(pipe)] = self._answer(pipe)
        for why in dict.fromkeys(str(each) for each in errors if isinstance(each, _Stranded)):
            logger.warning("Note: training in this process, as a worker lacks its code: %s", why)
        return [
            attempt(job, out, owns_process=False) if isinstance(each, _Stranded) else each
            for job, each in zip(jobs, errors, strict=True)
        ]

    def close(self) -> None:
        for pipe in list(self._processes):
            self._end(pipe)

    def _start(self) -> Connection:
        from joblib.externals.loky.backend import get_context

        ours, theirs = multiprocessing.Pipe()
        # Unlike `spawn`, loky does not run the calling script again.
        context = multiprocessing.get_context("fork") if self._forks else get_context("loky")
        process = context.Process(target=_serve, args=(theirs, os.getpid(), self._forks))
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
            with suppress(psutil.Error):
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


def _can_fork() -> bool:
    """Where there is a GPU, any backward pass starts threads without which a fork cannot do one."""
    if sys.platform != "linux":  # elsewhere system libraries do not survive a fork
        return False
    for name in Path("/proc/self/task").glob("*/comm"):
        with suppress(OSError):  # the thread has ended
            if name.read_bytes().startswith(b"pt_autograd"):
                return False
    return True


def _serve(pipe: Connection, parent: int, is_forked: bool) -> None:
    if not is_forked:
        sys.modules["__main__"] = ModuleType("__main__")  # for the caller's definitions
    elif torch := sys.modules.get("torch"):
        torch.set_num_threads(1)  # OpenMP would wait for threads that stayed in the parent
    gc.freeze()  # the collector would touch, and so copy, every page that came from the parent
    multiprocessing.set_start_method(None, force=True)  # an environment may have children
    threading.Thread(target=_exit_with, args=(parent,), daemon=True).start()
    with handling(STOP_SIGNALS, lambda number, pass_on: None), suppress(EOFError, OSError):
        while True:
            error = _answer_to(*pipe.recv())
            sys.stdout.flush()
            pipe.send(error)


def _answer_to(job: Job, out: Path, package: bytes | None) -> TrunclabError | None:
    try:
        if package:
            handover.unpack(package)
    except Exception as error:
        return _Stranded(explain(error).splitlines()[0])
    return attempt(job, out, owns_process=True)


def _exit_with(parent: int) -> None:
    while os.getppid() == parent and psutil.pid_exists(parent):  # Windows adopts no orphans
        time.sleep(POLL_SECONDS)
    kill_children(os.getpid())
    os._exit(1)
