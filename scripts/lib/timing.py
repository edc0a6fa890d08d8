"""What a whole process costs: trunclab's, Stable-Baselines3's or another peer's."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import fmean, median
from tempfile import TemporaryDirectory
from typing import NamedTuple

from trunclab.config.presets import make_config


class Cost(NamedTuple):
    core_seconds: float  # of the process and all of its children
    seconds: float
    megabytes: float  # the peak of the largest process
    runs: float = 1
    env_steps: float = 0  # a run
    updates: float = 0
    training: float = 0  # core-seconds a run, without starting and compiling


def timed(*command: str | Path, status: int = 0, **variables: str) -> Cost:
    return output_and_cost(*command, status=status, **variables)[1]


def output_and_cost(*command: str | Path, status: int = 0, **variables: str) -> tuple[str, Cost]:
    environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"} | variables
    started = time.perf_counter()
    process = subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    assert process.stdout is not None
    output = process.stdout.read().decode()
    _, code, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(code) != status:
        sys.exit(f"{command} failed:\n{output}")
    unit = 1e6 if sys.platform == "darwin" else 1e6 / 1024
    return output, Cost(
        usage.ru_utime + usage.ru_stime, time.perf_counter() - started, usage.ru_maxrss / unit
    )


def ours(overrides: str, checkout: Path = Path()) -> Cost:
    with TemporaryDirectory() as out:
        command = sys.executable, checkout / "train.py", "-m", *overrides.split(), f"out={out}"
        cost = timed(*command, PYTHONPATH=str(checkout.absolute() / "src"))
        runs = [json.loads(path.read_text()) for path in Path(out).glob("*/seed_*/run.json")]
    work = {key: fmean(run[key] for run in runs) for key in ("env_steps", "updates")}
    return cost._replace(runs=len(runs), **work)


def edited_checkout(folder: Path, old: str, new: str) -> Path:
    """A copy of trunclab with that edit to dqn.py."""
    for name in ("src", "conf"):
        shutil.copytree(name, folder / name)
    shutil.copy("train.py", folder)
    file = folder / "src/trunclab/algorithms/dqn.py"
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))
    ours("env=gym env.id=CartPole-v1 seeds=1 train.rounds=400", folder)  # Numba compiles once
    return folder


def baseline(overrides: str) -> Cost:
    with TemporaryDirectory() as out:
        cost = timed(sys.executable, "scripts/lib/baseline.py", out, *overrides.split())
        return cost._replace(**json.loads((Path(out) / "work.json").read_text()))


def peers_python(venv: Path) -> Path:
    wanted, stamp = Path("scripts/peers/requirements.txt"), venv / "requirements.txt"
    if not stamp.exists() or stamp.read_text() != wanted.read_text():
        print(f"Installing the peers into {venv}.", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", venv], check=True)
        subprocess.run([venv / "bin/pip", "install", "--quiet", "-r", wanted], check=True)
        shutil.copy(wanted, stamp)
    return venv / "bin/python"


def peer(name: str, overrides: str, runs: int, options: argparse.Namespace) -> Cost:
    """What `runs` would cost in one process. See scripts/peers/peer.py."""
    python = sys.executable if name == "stepping" else peers_python(options.peers)
    script = f"scripts/peers/{name if name.startswith('jax') else 'libraries'}.py"
    settings = json.dumps(make_config(*overrides.split()).to_dict())
    # JAX's threads would spend core-seconds on waiting for each other.
    one_core = (
        ["taskset", "-c", str(min(os.sched_getaffinity(0)))] if shutil.which("taskset") else []
    )
    output, cost = output_and_cost(*one_core, python, script, settings, str(options.share), name)
    answer = json.loads(next(line for line in output.splitlines() if line.startswith('{"runs"')))
    each = answer["seconds"] / answer["runs"]
    total = cost.core_seconds + (runs - answer["runs"]) * each
    return cost._replace(core_seconds=total, runs=runs, training=each)


def in_turn(repeats: int, measures: dict[str, Callable[[], Cost]]) -> dict[str, Cost]:
    """Medians. Taking turns spreads any drift of the machine evenly."""
    turns = [[measure() for measure in measures.values()] for _ in range(repeats)]
    return {
        name: Cost(*map(median, zip(*costs, strict=True)))
        for name, costs in zip(measures, zip(*turns, strict=True), strict=True)
    }


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def heading(*names: str) -> None:
    print()
    row(*names)
    row(*["---"] * len(names))
