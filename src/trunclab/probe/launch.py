"""Probe a command or a function: by its gradients if they can be read, or else by its choices."""

import math
import os
import shlex
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import cloudpickle

from trunclab.config.arguments import signature
from trunclab.errors import TrunclabError
from trunclab.harness.inside.takeover import IDS
from trunclab.harness.launch import Harness, Run, harness, split
from trunclab.probe.judge import UNKNOWN, Judge, Verdict
from trunclab.probe.result import ProbeResult
from trunclab.probe.rows import Unreadable
from trunclab.probe.twins import Twins
from trunclab.probe.wording import OBSTACLES
from trunclab.progress import Progress

CALL = """\
import pickle, sys
with open(sys.argv[1], "rb") as file:
    sys.path[:] = pickle.load(file) + sys.path
    train = pickle.load(file)
train(*sys.argv[2:])
"""
VARIABLES = {
    **{"WANDB_MODE": "disabled", "COMET_MODE": "offline", "NEPTUNE_MODE": "debug"},
    **{"CLEARML_OFFLINE_MODE": "1", "MLFLOW_TRACKING_URI": "mlruns"},
    # Twins must agree to the bit, and call `linear` through Python.
    **{"PYTHONHASHSEED": "0", "NVIDIA_TF32_OVERRIDE": "0", "PYTORCH_JIT": "0"},
    "TORCHDYNAMO_DISABLE": "1",
}
# After these, teaching the script would fail in the same way, or change nothing.
SETTLED = (None, "no_limit", "not_made", "out_of_time")
Wait = Callable[[str], None]


def run_probe(
    script: str | Sequence[str | os.PathLike[str]] | Callable[..., object],
    *,
    env: str = "env",
    seconds: float = 600.0,
    task_id: str | None = None,
    progress: bool = True,
) -> ProbeResult:
    """Find the targets that a learner uses at a timeout, a termination and any other step.

    `script` is a command or a function that trains. Either runs in processes of its own, for
    `seconds` at most. A function with a parameter gets the id of a stand-in task, of the kind that
    `env` names. `task_id` goes into the commands that the result suggests.
    """
    if not 0 < seconds < math.inf:
        raise TrunclabError(f"the time limit must be a number of seconds above 0, not {seconds}")
    if env not in IDS:
        raise TrunclabError(f"env={env!r}: choose from {', '.join(IDS)}")
    words = [] if callable(script) else split(script)
    if not (words or callable(script)):
        raise TrunclabError(
            "give the command that trains, as in: trunclab-probe -- python my_dqn.py"
        )
    started = time.monotonic()
    bar = Progress(
        bar_format="{desc} [{elapsed}]",
        disable=not progress,
        mininterval=0.2 if sys.stderr.isatty() else 5,
        miniters=1,
        leave=not sys.stderr.isatty(),  # in a log, the answer must start a line of its own
    )

    def wait(doing: str) -> None:
        if time.monotonic() > started + seconds:
            raise Unreadable("out_of_time")
        bar.desc = doing
        bar.update()
        time.sleep(0.02)

    with bar, harness(VARIABLES) as launcher:
        command = _call(script, IDS[env], launcher.scratch) if callable(script) else _fill(words)
        twins = Twins(launcher, command, wait)
        try:
            verdict = twins.verdict()
        except Unreadable as error:
            verdict = Verdict(obstacle=error.args[0])
        run, unread, status = twins.last, None, _status(twins.last)
        launcher.stop_all()
        if verdict.obstacle not in SETTLED and verdict.timeouts == UNKNOWN and not verdict.faults:
            has_crashed, first = bool(status), (verdict, run, status)
            unread = verdict.obstacle if run and run.read("torch") else None
            verdict, run, status = _teach(launcher, command, wait)
            if verdict.timeouts == UNKNOWN and (has_crashed or (unread and status)):
                (verdict, run, status), unread = first, None  # its sizes may be typed in
        return ProbeResult(
            **vars(verdict),
            seconds=time.monotonic() - started,
            script_status=status,
            output=run.output if run else "",
            task_id=task_id or twins.task.get("id") or "YOUR_ENV_ID",
            command=shlex.join(words) if words == command else "",
            unread=unread,
        )


def _teach(launcher: Harness, command: list[str], wait: Wait) -> tuple[Verdict, Run, int | None]:
    """Let the script learn a task of doors, until its choices show its targets."""
    run, judge, read = launcher.start(command, {"role": "probing", "method": "doors"}), Judge(), 0
    try:
        while True:
            status, news = _status(run), run.read("record", read)
            read += len(news)
            judge.read(news)
            if judge.done or status is not None:
                break
            verdict = judge.verdict
            wait(f"{verdict.steps:,} steps: {OBSTACLES[verdict.obstacle or ''].progress}")
    except Unreadable:
        pass
    verdict = judge.verdict
    if status and verdict.obstacle == "brief" and run.told("task", {}).get("id"):
        verdict = replace(verdict, obstacle="typed_sizes")
    is_suspect = verdict.timeouts == "terminal" or verdict.obstacle == "no_reset"
    if is_suspect and run.told("task", {}).get("knows_its_limit"):
        verdict = replace(verdict, timeouts=UNKNOWN, both_flags=UNKNOWN, obstacle="typed_limit")
    return verdict, run, status


def _status(run: Run | None) -> int | None:
    """None while it runs, and if the probe stopped it."""
    return run.process.poll() if run and run.process and not run.read("gradients") else None


def _fill(words: list[str]) -> list[str]:
    for kind, env_id in IDS.items():
        words = [word.replace(f"{{{kind}}}", env_id) for word in words]
    return words


def _call(function: Callable[..., object], env_id: str, folder: Path) -> list[str]:
    """A command that calls the function. Only another process can be stopped whatever it does."""
    try:
        pickled = cloudpickle.dumps(sys.path) + cloudpickle.dumps(function)
    except Exception as error:
        raise TrunclabError(
            f"the function cannot be sent to another process ({error}); let it build what it uses"
        ) from error
    (folder / "function").write_bytes(pickled)
    parameters = signature(function).parameters.values()
    takes_id = any(each.kind <= each.VAR_POSITIONAL for each in parameters)
    return [sys.executable, "-c", CALL, str(folder / "function"), *[env_id] * takes_id]
