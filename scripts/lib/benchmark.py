"""Time whole processes, trunclab and other programs in turn, and print Markdown tables."""

import argparse
import json
import math
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import fmean, median
from tempfile import TemporaryDirectory
from typing import NamedTuple

from trunclab.config.presets import make_config

GRID = "algo=dqn,ddqn,dueling,d3qn truncation=on,off"
PER_STEP = "experiment=per_step train.rounds=3000 train.epsilon.rounds=750"
PPO, SAC = (f"env=pendulum algo={name} seeds=20" for name in ("ppo", "sac"))
IN_GYMNASIUM = "+env.kwargs.g=10.0"  # the default, but a task with arguments has no compiled twin
# One cell's settings, what trunclab sweeps over, and the peers.
AGAINST_PEERS = {
    "jax_grid": ("", GRID, ["jax_dqn"]),
    "ppo": (PPO, "truncation=on,off", ["jax_ppo", "Stable-Baselines3"]),
    "sac": (SAC, "", ["rejax", "Stable-Baselines3"]),
    "ppo_gym": (f"{PPO} {IN_GYMNASIUM}", "", ["RLtools", "stepping"]),
    "sac_gym": (f"{SAC} {IN_GYMNASIUM}", "", ["RLtools"]),
    "sac_large": (
        "env=pendulum algo=sac seeds=10 algo.hidden=[256,256] train.batch_size=256 "
        "train.rounds=3000",
        "",
        ["SBX"],
    ),
    "hopper": ("env=hopper algo=ppo seeds=10 train.rounds=20", "", ["stepping"]),
}
# The shared settings, then what only trunclab is given.
AGAINST_BASELINE = {
    "grid": ("", GRID),
    "per_step": (PER_STEP, "seeds=20"),
    # Start-up weighs less in a longer run.
    "per_step_long": (
        "experiment=per_step train.rounds=10000 train.epsilon.rounds=2500",
        "seeds=20",
    ),
    # Without clipping some seeds diverge, and the work would be unequal.
    "per_step_whole": ("experiment=per_step train.grad_clip=10", "seeds=20"),
    "acrobot": ("env=acrobot train.rounds=3125", "seeds=10"),
    "lunarlander": ("env=lunarlander train.rounds=3750 eval.episodes=5", "seeds=10"),
    # The default again, so that this is Gymnasium's own Python and not our compiled CartPole.
    "gym": ("env=gym env.id=CartPole-v1 +env.kwargs.sutton_barto_reward=false", "seeds=20"),
    "minatar": ("env=minatar train.rounds=3125", "seeds=3"),
}
ON_REQUEST = "per_step_whole"  # a turn takes a quarter of an hour
# The work of `per_step` is nearly all updates, which is where these features cost.
FEATURES = {
    "plain": "",
    "plain, in one process": "hydra.launcher.n_jobs=1",
    "n-step": "train.n_step=5",
    "prioritized": "replay=prioritized",
    "soft target": "train.tau=0.05 train.target_every=1",
    "own loss": "train.loss=scripts.lib.own_loss:squared",
}
SCALES = {"20 seeds": "", "200 seeds": "seeds=200", "10 x rounds": "train.rounds=5000"}


class Cost(NamedTuple):
    core_seconds: float  # of the process and all of its children
    seconds: float
    megabytes: float  # the peak of the largest process
    runs: float = 1
    env_steps: float = 0  # a run
    updates: float = 0
    training: float = 0  # core-seconds a run, without starting and compiling


def timed(*command: str | Path, status: int = 0) -> Cost:
    return output_and_cost(*command, status=status)[1]


def output_and_cost(*command: str | Path, status: int = 0) -> tuple[str, Cost]:
    environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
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


def ours(overrides: str) -> Cost:
    with TemporaryDirectory() as out:
        cost = timed(sys.executable, "train.py", "-m", *overrides.split(), f"out={out}")
        runs = [json.loads(path.read_text()) for path in Path(out).glob("*/seed_*/run.json")]
    work = {key: fmean(run[key] for run in runs) for key in ("env_steps", "updates")}
    return cost._replace(runs=len(runs), **work)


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


def against_peers(name: str, options: argparse.Namespace) -> None:
    shared, sweep, peers = AGAINST_PEERS[name]
    shared = f"{shared} {options.set}"
    cells = math.prod(word.count(",") + 1 for word in sweep.split())
    runs = cells * len(make_config(*shared.split()).seeds)
    measures = {each: partial(peer, each, shared, runs, options) for each in peers}
    costs = in_turn(options.repeats, {"ours": partial(ours, f"{shared} {sweep}")} | measures)
    own = costs.pop("ours")
    each = own.core_seconds / runs
    for other, cost in costs.items():
        # RLtools compiles in a process of its own, once for all later uses.
        whole = cost.training if other in ("RLtools", "stepping") else cost.core_seconds / runs
        figures = (f"{seconds:.2f}" for seconds in (whole, cost.training))
        row(
            name,
            runs,
            f"{each:.2f}",
            other,
            *figures,
            f"{whole / each:.2f}x",
            f"{own.megabytes:.0f}",
        )


def against_baseline(name: str, options: argparse.Namespace) -> None:
    shared, own = AGAINST_BASELINE[name]
    shared = f"{shared} {options.set}"
    many, theirs, one = in_turn(
        options.repeats,
        {
            "many": partial(ours, f"{own} {shared}"),
            "theirs": partial(baseline, shared),
            "one": partial(ours, f"{shared} seeds=1"),
        },
    ).values()
    for cost in (many, one):
        each = cost.core_seconds / cost.runs
        row(
            name,
            f"{cost.runs:.0f}",
            f"{each:.2f}",
            f"{theirs.core_seconds:.1f}",
            f"{theirs.core_seconds / each:.1f}x",
            *(
                f"{getattr(cost, key):,.0f} / {getattr(theirs, key):,.0f}"
                for key in ("env_steps", "updates", "megabytes")
            ),
        )


def features(options: argparse.Namespace) -> None:
    measures = {k: partial(ours, f"{PER_STEP} {v} {options.set}") for k, v in FEATURES.items()}
    costs = in_turn(options.repeats, measures)
    heading("per_step, 20 seeds", "core-s a run", "times plain")
    for name, cost in costs.items():
        row(
            name,
            f"{cost.core_seconds / cost.runs:.2f}",
            f"{cost.core_seconds / costs['plain'].core_seconds:.2f}",
        )


def scale(options: argparse.Namespace) -> None:
    measures = {name: partial(ours, f"{extra} {options.set}") for name, extra in SCALES.items()}
    costs = in_turn(options.repeats, measures)
    heading("one default cell", "core-µs a seed and step", "cores used", "peak MB")
    for name, cost in costs.items():
        each = 1e6 * cost.core_seconds / cost.runs / cost.env_steps
        row(name, f"{each:.1f}", f"{cost.core_seconds / cost.seconds:.1f}", f"{cost.megabytes:.0f}")


def commands(options: argparse.Namespace) -> None:
    with TemporaryDirectory() as folder:
        small, large = Path(folder, "small"), Path(folder, "large")
        timed("trunclab-train", "-m", *GRID.split(), f"out={small}")
        for run in small.glob("*/seed_*"):  # ten copies of each run stand in for 1,600 runs
            for copy in range(10):
                seed = int(run.name.removeprefix("seed_")) + 20 * copy
                shutil.copytree(run, large / run.parent.name / f"seed_{seed}")
        costs = in_turn(
            options.repeats,
            {
                "`--help`": partial(timed, "trunclab-train", "--help"),
                "a config error": partial(timed, "trunclab-train", "train.lr=-1", status=2),
                "report of 160 runs": partial(timed, "trunclab-report", small),
                "report of 1,600 runs": partial(timed, "trunclab-report", large),
                "`trunclab-check CartPole-v1`": partial(timed, "trunclab-check", "CartPole-v1"),
            },
        )
    heading("command", "seconds", "peak MB")
    for name, cost in costs.items():
        row(name, f"{cost.seconds:.2f}", f"{cost.megabytes:.0f}")


def main() -> None:
    others = {"features": features, "scale": scale, "commands": commands}
    every = [*AGAINST_PEERS, *AGAINST_BASELINE, *others]
    parser = argparse.ArgumentParser("scripts/benchmark", description=__doc__)
    parser.add_argument(
        "parts", nargs="*", help=f"any of {', '.join(every)} (default: all but {ON_REQUEST})"
    )
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument(
        "--share", type=float, default=1.0,
        help="how much of the work a peer does; the rest is taken to cost alike (default: 1)",
    )  # fmt: skip
    parser.add_argument("--set", default="", help="more overrides, for both sides")
    parser.add_argument("--peers", type=Path, default=Path(".venv/peers"), help="their venv")
    arguments = parser.parse_args()
    parts = arguments.parts or [part for part in every if part != ON_REQUEST]
    if set(parts) - set(every):
        parser.error(f"the parts are {', '.join(every)}")
    if arguments.repeats < 1 or not 0 < arguments.share <= 1:
        parser.error("--repeats is at least 1, and --share is above 0 and at most 1")

    for task in ("cartpole", "acrobot", "minatar", "pendulum algo=ppo", "pendulum algo=sac"):
        ours(f"env={task} seeds=1 train.rounds=400 train.collect=16")  # Numba compiles once
    if compared := [part for part in parts if part in AGAINST_PEERS]:
        heading(
            "work",
            "runs",
            "core-s a run",
            "peer",
            "its cost",
            "training alone",
            "speed-up",
            "peak MB",
        )
        for part in compared:
            against_peers(part, arguments)
    if compared := [part for part in parts if part in AGAINST_BASELINE]:
        heading(
            "work",
            "runs",
            "core-s a run",
            "SB3",
            "speed-up",
            "steps / SB3",
            "updates / SB3",
            "peak MB / SB3",
        )
        for part in compared:
            against_baseline(part, arguments)
    for part in parts:
        if part in others:
            others[part](arguments)


if __name__ == "__main__":
    main()
