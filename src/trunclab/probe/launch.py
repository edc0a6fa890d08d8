"""Run a script against the probe's environment until its treatment of endings is clear."""

import math
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import cloudpickle
import psutil
from tqdm import tqdm

from trunclab.errors import TrunclabError
from trunclab.probe import startup, task
from trunclab.probe.judge import Judge
from trunclab.probe.result import OBSTACLES, ProbeResult

CALL = """\
import pickle, sys
with open(sys.argv[1], "rb") as file:
    sys.path[:] = pickle.load(file) + sys.path
    train = pickle.load(file)
train(sys.argv[2])
"""


def run_probe(
    script: str | Sequence[str | os.PathLike[str]] | Callable[[str], object],
    *,
    env: str = "env",
    seconds: float = 600.0,
    task_id: str = "YOUR_ENV_ID",
    progress: bool = True,
) -> ProbeResult:
    """Find how a learner treats timeouts, terminations and steps with both flags.

    `script` is a command with {env}, {box_env} or {table_env} in it, or a function that trains on
    the id that it is given, of the kind that `env` names. Either runs in a process of its own, for
    `seconds` at most. `task_id` goes into the commands that the result suggests.
    """
    if not 0 < seconds < math.inf:
        raise TrunclabError(f"the time limit must be a number of seconds above 0, not {seconds}")
    if env not in startup.IDS:
        raise TrunclabError(f"env={env!r}: choose from {', '.join(startup.IDS)}")
    judge = Judge()
    with tempfile.TemporaryDirectory(prefix="probe-", ignore_cleanup_errors=True) as name:
        folder = Path(name)
        command = _call(script, startup.IDS[env], folder) if callable(script) else _fill(script)
        shutil.copy(startup.__file__, folder / "sitecustomize.py")
        shutil.copy(task.__file__, folder / f"{startup.TASK_MODULE}.py")
        started = time.monotonic()
        with (
            _record(folder / "record") as record,
            _running(command, folder) as process,
            tqdm(
                bar_format="{desc} [{elapsed}]",
                disable=not progress,
                mininterval=0.2 if sys.stderr.isatty() else 5,
                miniters=1,
                leave=not sys.stderr.isatty(),  # in a log, the answer must start a line of its own
            ) as bar,
        ):
            while True:
                status = process.poll()
                judge.read(record.read() or b"")
                elapsed = time.monotonic() - started
                if judge.done or status is not None or elapsed > seconds:
                    break
                verdict = judge.verdict
                bar.desc = f"{verdict.steps:,} steps: {OBSTACLES[verdict.obstacle or ''].progress}"
                bar.update()
                time.sleep(0.1)
        output = _last_lines(folder / "output")
    return ProbeResult(
        **vars(judge.verdict), seconds=elapsed, script_status=status, output=output, task_id=task_id
    )


@contextmanager
def _record(path: Path) -> Iterator[BinaryIO]:
    """A named pipe, or on Windows a file, and another that vanishes with this process."""
    if sys.platform == "win32":
        alive = os.open(path.with_name("alive"), os.O_CREAT | os.O_TEMPORARY)
        with os.fdopen(alive), path.open("w+b", 0) as record:
            yield record
    else:
        os.mkfifo(path)
        with os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb", 0) as record:
            yield record


def _fill(script: str | Sequence[str | os.PathLike[str]]) -> list[str]:
    if isinstance(script, str):  # on Windows a backslash is part of a path
        script = shlex.split(script.replace("\\", "\\\\") if sys.platform == "win32" else script)
    words = filled = list(map(str, script))
    for kind, env_id in startup.IDS.items():
        filled = [word.replace(f"{{{kind}}}", env_id) for word in filled]
    if filled == words:
        raise TrunclabError(
            "put {env} in the command where the environment's id goes, or {box_env} for continuous "
            "actions, as in: python my_ppo.py --env-id {env}"
        )
    return filled


def _call(function: Callable[[str], object], env_id: str, folder: Path) -> list[str]:
    """A command that calls the function. Only another process can be stopped whatever it does."""
    try:
        pickled = cloudpickle.dumps(sys.path) + cloudpickle.dumps(function)
    except Exception as error:
        raise TrunclabError(
            f"the function cannot be sent to another process ({error}); let it build what it uses"
        ) from error
    (folder / "function").write_bytes(pickled)
    return [sys.executable, "-c", CALL, str(folder / "function"), env_id]


@contextmanager
def _running(command: list[str], folder: Path) -> Iterator[subprocess.Popen[bytes]]:
    path = os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))
    (folder / "tmp").mkdir()
    variables = {"PYTHONPATH": path, "TMPDIR": str(folder / "tmp"), "PYTHONUNBUFFERED": "1"}
    with (folder / "output").open("wb") as output:
        try:
            process = subprocess.Popen(
                # Windows would look beside the base Python first, and so miss a venv's.
                [shutil.which(command[0]) or command[0], *command[1:]],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                # The networks are small, and a pool of threads would slow them down.
                env={"OMP_NUM_THREADS": "1"} | os.environ | variables,
                start_new_session=True,
            )
        except OSError as error:
            raise TrunclabError(f"cannot run {command[0]}: {error.strerror}") from error
    try:
        yield process
    finally:
        _stop(process)


def _stop(process: subprocess.Popen[bytes]) -> None:
    """End its process group, orphans included, and descendants that have left the group."""
    family = []
    if process.returncode is None:
        with suppress(psutil.Error):  # it has just ended
            leader = psutil.Process(process.pid)
            family = [leader, *leader.children(recursive=True)]
    for number in (signal.SIGTERM, getattr(signal, "SIGKILL", signal.SIGTERM)):
        if sys.platform != "win32":  # which has no such groups
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, number)
        for member in family:
            with suppress(psutil.Error):
                member.send_signal(number)
        psutil.wait_procs(family, timeout=1)
    process.wait()


def _last_lines(path: Path) -> str:
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - 2000))
        return "\n".join(file.read().decode(errors="replace").strip().splitlines()[-15:])
