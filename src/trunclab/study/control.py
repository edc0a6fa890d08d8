"""How a job hears "stop", tells its progress, and is found to hang.

The first two go through small files in `<out>/.live/`, which also works across machines.
"""

import faulthandler
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, TextIO

import psutil

from trunclab.errors import Abandoned, TrunclabError
from trunclab.results.files import naming

POLL_SECONDS = 0.25
PATIENCE_SECONDS = 3.0  # for a round to finish after a stop
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
HUNG = "it hung: no step or update ended within hang_seconds={:g}"


class NotRequeued(TrunclabError):
    """A cluster's task has saved, and gets no more time."""


def live_folder(out: Path) -> Path:
    return out / ".live"


def stop_file(out: Path) -> Path:
    return live_folder(out) / "stop"


def trace_file(out: Path, job: str) -> Path:
    """Where a job's process was when it crashed, or was ended for hanging."""
    return live_folder(out) / f"{job}.trace"


class Control:
    def __init__(self, hang_seconds: float | None = None) -> None:
        self.stopping = False
        self.overdue = False
        self.runs_done = self.runs_in_stack = 0
        self.fraction_done = 0.0
        self.save_requested: list[Callable[[], Any]] = []  # what to call once saved
        self._hang_seconds = hang_seconds
        self._has_moved, self._is_hung = True, False
        self._silent_polls = 0  # unlike a clock, they do not count a time of suspension
        self._trace: TextIO | None = None

    def abandon_if_overdue(self) -> None:
        """Call this at every step and update: it is also the job's heartbeat."""
        self._has_moved = True
        if self.overdue:
            raise Abandoned

    def saved(self) -> None:
        while self.save_requested:
            try:
                self.save_requested.pop(0)()
            except Exception as error:  # submitit exits if it can requeue, and else says why not
                raise NotRequeued(f"{error} Run the command again to continue.") from error

    @contextmanager
    def connected(self, out: Path, job: str, owns_process: bool) -> Iterator[Control]:
        """Listen for signals and the study's stop file, and report progress as `job`."""
        finished = threading.Event()
        watcher = threading.Thread(target=self._watch, args=(out, job, finished), daemon=True)
        self.stopping = stop_file(out).exists()
        with ExitStack() as stack:
            if owns_process:  # otherwise the study has the signals, and writes the stop file
                stack.enter_context(self._tracing(trace_file(out, job)))
                stack.enter_context(self._signals())
            if threading.current_thread() is not threading.main_thread():
                self._hang_seconds = None  # only the main thread can be interrupted
            stack.enter_context(handling((signal.SIGINT,), self._end_hang))
            watcher.start()
            try:
                yield self
            finally:
                finished.set()
                watcher.join()
        self.saved()

    def _watch(self, out: Path, job: str, finished: threading.Event) -> None:
        deadline = float("inf")
        while True:
            if self._hang_seconds:
                self._listen_to_heart(self._hang_seconds)
            is_last = finished.wait(POLL_SECONDS)
            if self.stopping or stop_file(out).exists():
                self.stopping = True
                deadline = min(deadline, time.monotonic() + PATIENCE_SECONDS)
                self.overdue = time.monotonic() > deadline
            done = self.runs_done + self.runs_in_stack * self.fraction_done
            with suppress(OSError):  # progress is not worth failing for
                partial = live_folder(out) / f"{job}.partial"
                partial.write_text(str(done))
                partial.replace(partial.with_suffix(".progress"))
            if is_last:
                return

    def _listen_to_heart(self, patience: float) -> None:
        """Raise inside a call that hangs, which fails its seed alone. Failing that, exit."""
        self._silent_polls = 0 if self._has_moved else self._silent_polls + 1
        if self._has_moved and self._trace:
            # This timer needs no Python to run, so it also ends a hang in compiled code.
            faulthandler.dump_traceback_later(2 * patience + 1, file=self._trace, exit=True)
        self._has_moved = False
        if self._silent_polls * POLL_SECONDS >= patience:
            self._silent_polls, self._is_hung = 0, True
            if sys.platform == "win32":
                signal.raise_signal(signal.SIGINT)
            else:  # only the thread that gets it is woken
                signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)

    def _end_hang(self, number: int, pass_on: Callable[[], Any]) -> None:
        if not self._is_hung:
            pass_on()
        else:
            self._is_hung = False
            raise TimeoutError(HUNG.format(self._hang_seconds))

    @contextmanager
    def _tracing(self, path: Path) -> Iterator[None]:
        with naming(path):
            path.parent.mkdir(exist_ok=True)
            self._trace = path.open("w")
        with self._trace:
            faulthandler.enable(self._trace, all_threads=False)
            try:
                yield
            finally:
                faulthandler.cancel_dump_traceback_later()
                faulthandler.disable()

    def _signals(self) -> Any:
        if "SUBMITIT_EXECUTOR" in os.environ:
            # submitit requeues the job on a pre-emption or time-out. Save, then let it.
            return handling((signal.SIGTERM, signal.SIGUSR2), self._save_first)
        return handling(STOP_SIGNALS, self._stop)

    def _stop(self, number: int, pass_on: Callable[[], Any]) -> None:
        self.stopping = True

    def _save_first(self, number: int, pass_on: Callable[[], Any]) -> None:
        self.save_requested.append(pass_on)


@contextmanager
def handling(
    numbers: tuple[signal.Signals, ...], handler: Callable[[int, Callable[[], Any]], None]
) -> Iterator[None]:
    """Give `handler` each signal's number, and a function that passes it to its earlier handler."""
    if threading.current_thread() is not threading.main_thread():
        numbers = ()  # Python delivers signals to the main thread only
    earlier: dict[int, Any] = {}
    owner = os.getpid()

    def handle(number: int, frame: Any) -> None:
        if os.getpid() == owner:
            handler(number, lambda: callable(earlier[number]) and earlier[number](number, frame))
        elif number == signal.SIGTERM:  # an environment is ending a child that it forked
            os._exit(128 + number)

    for number in numbers:
        earlier[number] = signal.signal(number, handle)
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, earlier[number])


def kill_children(pid: int) -> None:
    with suppress(psutil.Error):
        for child in psutil.Process(pid).children(recursive=True):
            with suppress(psutil.Error):
                child.kill()
