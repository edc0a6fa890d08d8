"""Start runs of a command, and leave no process or file behind."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

import psutil

from trunclab.errors import TrunclabError
from trunclab.harness import workspace
from trunclab.harness.inside.run import FOLDER, SCRATCH

PACKAGE = "trunclab_inside"
VARIABLES = {"PYTHONUNBUFFERED": "1", "PYTHONDONTWRITEBYTECODE": "1"}
HEADLESS = {"MPLBACKEND": "Agg", "SDL_VIDEODRIVER": "dummy", "SDL_AUDIODRIVER": "dummy"}


def split(command: str | Sequence[str | os.PathLike[str]]) -> list[str]:
    if isinstance(command, str):  # on Windows a backslash is part of a path
        try:
            return shlex.split(
                command.replace("\\", "\\\\") if sys.platform == "win32" else command
            )
        except ValueError as error:
            raise TrunclabError(f"cannot read the command {command}: {error}") from error
    return list(map(str, command))


class Run:
    """It tells its launcher what it found through files in `folder`."""

    def __init__(self, folder: Path, process: subprocess.Popen[bytes] | None) -> None:
        self.folder, self.process = folder, process  # it has none if a server forked it
        self._tail: deque[bytes] = deque(maxlen=500)
        self._reader = threading.Thread(target=self._read_output, daemon=True)
        if process:
            self._reader.start()

    @property
    def has_ended(self) -> bool:
        if self.process:
            return self.process.poll() is not None
        return bool(self.pid) and not psutil.pid_exists(self.pid)

    @property
    def pid(self) -> int:
        return self.process.pid if self.process else self.told("pid", 0)

    @property
    def output(self) -> str:
        """Its last lines."""
        if self.process and self.has_ended:
            self._reader.join(0.5)
        text = b"".join(self._tail.copy())[-2000:].decode(errors="replace")
        return "\n".join(text.strip().splitlines()[-15:])

    def read(self, name: str, start: int = 0) -> bytes:
        with suppress(FileNotFoundError), (self.folder / name).open("rb") as file:
            file.seek(start)
            return file.read()
        return b""

    def told(self, name: str, otherwise: Any = None) -> Any:
        return json.loads(content) if (content := self.read(name)) else otherwise

    def stop(self) -> None:
        family = []
        if self.pid and not self.has_ended:
            with suppress(psutil.Error):  # it has just ended
                leader = psutil.Process(self.pid)
                family = [leader, *leader.children(recursive=True)]
        if self.pid and sys.platform != "win32":
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, signal.SIGKILL)
        _kill(family)
        if self.process:
            self.process.wait()

    def _read_output(self) -> None:
        stream: Any = self.process and self.process.stdout
        with stream:
            while chunk := stream.read1(2**16):
                self._tail.append(chunk[-2000:])


class Harness:
    def __init__(
        self,
        scratch: Path,
        variables: Mapping[str, str],
        confine: Any,
        without: Path,
        temporary: Path,
    ) -> None:
        self.scratch, self._confine, self._numbers = scratch, confine, count()
        self.runs: list[Run] = []
        hooks = scratch / "hooks"
        ignored = shutil.ignore_patterns("__pycache__")
        shutil.copytree(Path(__file__).with_name("inside"), hooks / PACKAGE, ignore=ignored)
        (hooks / "sitecustomize.py").write_text(f"from {PACKAGE}.startup import start\nstart()\n")
        self.inner = workspace.copy_folder(Path.cwd(), scratch / "copy", {scratch, without})
        path = os.pathsep.join(filter(None, [str(hooks), os.environ.get("PYTHONPATH")]))
        own = dict.fromkeys(("TMPDIR", "TEMP", "TMP"), str(temporary))
        own |= {"PYTHONPATH": path, SCRATCH: str(scratch)} | VARIABLES | HEADLESS
        # Runs fill the cores, and a pool of threads would slow small networks down.
        self._variables = {"OMP_NUM_THREADS": "1"} | os.environ | own | dict(variables)

    def start(
        self, command: Sequence[str], plan: Mapping[str, Any], server: Run | None = None
    ) -> Run:
        """A `server` is a run of the same command whose plan said `serves`."""
        folder = self.scratch / str(next(self._numbers))
        workspace.link_copy(self.scratch / "copy", folder / "files")
        cwd = folder / "files" / self.inner
        (folder / "plan.json").write_text(json.dumps({**plan, "cwd": str(cwd)}))
        if server:
            order(server, f"fork {folder}")
            self.runs.append(Run(folder, None))
            return self.runs[-1]
        # Windows would look beside the base Python first, and so miss a venv's.
        program = str(Path(shutil.which(command[0]) or command[0]).absolute())
        words = (
            str(Path(x).absolute()) if x.startswith("..") and Path(x).exists() else x
            for x in command[1:]
        )
        try:
            process = subprocess.Popen(
                [program, *words],
                cwd=cwd,
                env=self._variables | {FOLDER: str(folder), "PWD": str(cwd)},
                stdin=subprocess.PIPE if plan.get("serves") else subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,
                preexec_fn=self._confine,
            )
        except OSError as error:
            raise TrunclabError(f"cannot run {command[0]}: {error.strerror}") from error
        self.runs.append(Run(folder, process))
        return self.runs[-1]

    def stop_all(self) -> None:
        """An orphan is known by the variable that it inherited."""
        while self.runs:
            run = self.runs.pop()
            run.stop()
            if run.process and run.process.stdin:
                with suppress(OSError):
                    run.process.stdin.close()
        everyone = psutil.process_iter(["environ"], ad_value={})
        _kill([x for x in everyone if (x.info["environ"] or {}).get(SCRATCH) == str(self.scratch)])


def order(server: Run, line: str) -> None:
    stream: Any = server.process and server.process.stdin
    with suppress(OSError):  # it is dead, and its runs never begin
        stream.write(f"{line}\n".encode())
        stream.flush()


@contextmanager
def harness(variables: Mapping[str, str], without: Path | None = None) -> Iterator[Harness]:
    """`without` is a folder that is not to be copied."""
    with ExitStack() as stack:
        temporary = tempfile.TemporaryDirectory("", "trunclab-", ignore_cleanup_errors=True)
        scratch = Path(stack.enter_context(temporary)).resolve()
        stack.enter_context(_beating(scratch / "heartbeat"))
        made = Harness(
            scratch,
            variables,
            stack.enter_context(workspace.confinement(scratch)),
            without or scratch,
            stack.enter_context(_temporary_folder(scratch)),
        )
        stack.callback(made.stop_all)
        yield made


@contextmanager
def _temporary_folder(scratch: Path) -> Iterator[Path]:
    """By a short name, since multiprocessing's sockets go there and their paths hold 104 bytes."""
    (folder := scratch / "tmp").mkdir()
    if sys.platform == "win32" or len(os.fsencode(folder)) < 70:
        yield folder
        return
    with tempfile.TemporaryDirectory("", "trunclab-", "/tmp") as short:
        (link := Path(short, "tmp")).symlink_to(folder)
        yield link


@contextmanager
def _beating(heartbeat: Path) -> Iterator[None]:
    """A script ends by itself if this stops, as it does when the launcher is killed."""
    heartbeat.touch()
    ended = threading.Event()

    def beat() -> None:
        while not ended.wait(1):
            with suppress(OSError):
                os.utime(heartbeat)

    threading.Thread(target=beat, daemon=True).start()
    try:
        yield
    finally:
        ended.set()


def _kill(processes: list[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.kill()
