"""How a job hears "stop" and tells its progress.

Both go through small files in `<out>/.live/`, which works across machines as well as on one.
"""

import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import psutil

POLL_SECONDS = 0.25
PATIENCE_SECONDS = 3.0  # for a round to finish after a stop
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def live_folder(out: Path) -> Path:
    return out / ".live"


def stop_file(out: Path) -> Path:
    return live_folder(out) / "stop"


class Abandoned(BaseException):
    """A stop could not wait for the end of a long round or evaluation."""


class Control:
    def __init__(self) -> None:
        self.stopping = False
        self.overdue = False
        self.runs_done = self.runs_in_stack = 0
        self.fraction_done = 0.0
        self.save_requested: list[Callable[[], Any]] = []  # what to call once saved

    def abandon_if_overdue(self) -> None:
        if self.overdue:
            raise Abandoned

    def saved(self) -> None:
        while self.save_requested:
            self.save_requested.pop(0)()

    @contextmanager
    def connected(self, out: Path, job: str) -> Iterator["Control"]:
        """Listen for signals and the study's stop file, and report progress as `job`."""
        finished = threading.Event()
        watcher = threading.Thread(target=self._watch, args=(out, job, finished), daemon=True)
        self.stopping = stop_file(out).exists()
        with self._signals():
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

    @contextmanager
    def _signals(self) -> Iterator[None]:
        if "SUBMITIT_EXECUTOR" in os.environ:
            # submitit requeues the job on a pre-emption or time-out. Save, then let it.
            with handling((signal.SIGTERM, signal.SIGUSR2), self._save_first):
                yield
        elif multiprocessing.parent_process() is not None:
            _become_worker()
            with handling(STOP_SIGNALS, self._stop):
                yield
        else:
            yield  # the study in this process has the signals, and writes the stop file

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

    def handle(number: int, frame: Any) -> None:
        handler(number, lambda: callable(earlier[number]) and earlier[number](number, frame))

    for number in numbers:
        earlier[number] = signal.signal(number, handle)
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, earlier[number])


@cache
def _become_worker() -> None:
    # If Ctrl-C killed an idle worker, joblib would kill the busy ones before they had saved.
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    parent: Any = multiprocessing.parent_process()
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(parent.pid)
        while process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(POLL_SECONDS)
    os._exit(1)
