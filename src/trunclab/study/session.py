"""One command's hold on a study folder: its lock, its signals and its progress bar."""

import os
import shutil
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from trunclab.progress import Progress
from trunclab.results.files import naming, study_lock
from trunclab.study.control import (
    POLL_SECONDS,
    STOP_SIGNALS,
    handling,
    kill_children,
    live_folder,
    stop_file,
)

KILL_AFTER_SECONDS = 20.0
LINE_SECONDS = 15.0  # between progress lines in a pipe
HOW_TO_CONTINUE = "Stopped. To continue, run the same command with out={}"


class Session:
    def __init__(self, out: Path) -> None:
        self.out = out
        self.is_held = False
        self.stop_signal: int | None = None
        self._stopped_at = float("inf")

    @contextmanager
    def held(self) -> Iterator[Session]:
        live = live_folder(self.out)
        with study_lock(self.out), handling(STOP_SIGNALS, self._stop):
            shutil.rmtree(live, ignore_errors=True)
            with naming(live):
                live.mkdir(exist_ok=True)
            self.is_held = True
            try:
                yield self
            finally:
                if self.stop_signal is None:  # otherwise jobs still queued must find the stop file
                    shutil.rmtree(live, ignore_errors=True)

    @contextmanager
    def progress(self, runs: int) -> Iterator[None]:
        """Show how far the jobs are."""
        for earlier in live_folder(self.out).glob("*.progress"):
            earlier.unlink(missing_ok=True)
        finished = threading.Event()
        watcher = threading.Thread(target=self._watch, args=(runs, finished), daemon=True)
        watcher.start()
        try:
            yield
        finally:
            finished.set()
            watcher.join()

    def _stop(self, number: int, pass_on: Callable[[], Any]) -> None:
        self.stop_signal = number
        self._stopped_at = min(self._stopped_at, time.monotonic())
        with suppress(OSError):
            stop_file(self.out).touch()

    def _watch(self, runs: int, finished: threading.Event) -> None:
        layout = "{percentage:3.0f}% of {total} runs, {elapsed} so far, {remaining} left"
        in_pipe = not sys.stderr.isatty()
        bar = Progress(
            total=runs,
            bar_format=layout + " {bar}",
            smoothing=0,
            disable=in_pipe,
            leave=False,
        )
        started = last_line = time.monotonic()
        with bar:
            while not finished.wait(POLL_SECONDS):
                now = time.monotonic()
                if now > self._stopped_at + KILL_AFTER_SECONDS:
                    self._kill()
                if not in_pipe:
                    bar.n = self._runs_done(runs)
                    bar.refresh()
                elif now > last_line + LINE_SECONDS:
                    done, last_line = self._runs_done(runs), now
                    line = Progress.format_meter(done, runs, now - started, bar_format=layout)
                    print(line, file=sys.stderr, flush=True)

    def _runs_done(self, runs: int) -> float:
        done = 0.0
        for path in live_folder(self.out).glob("*.progress"):
            with suppress(OSError, ValueError):
                done += float(path.read_text())
        return min(done, runs)

    def _kill(self) -> None:
        """An environment hangs, or a cluster job is still queued. Earlier checkpoints stand."""
        kill_children(os.getpid())
        print(HOW_TO_CONTINUE.format(self.out), file=sys.stderr, flush=True)
        os._exit(128 + (self.stop_signal or signal.SIGTERM))
