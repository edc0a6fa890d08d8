"""Time whole processes, trunclab and Stable-Baselines3 in turn, and print Markdown tables."""

import argparse
import json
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

GRID = "algo=dqn,ddqn,dueling,d3qn truncation=on,off"
PER_STEP = "experiment=per_step train.rounds=3000 train.epsilon.rounds=750"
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
    # v0 has no compiled twin, so this is Gymnasium's own Python, one environment a seed.
    "gym": ("env=gym env.id=CartPole-v0", "seeds=20"),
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
}
SCALES = {"20 seeds": "", "200 seeds": "seeds=200", "10 x rounds": "train.rounds=5000"}


class Cost(NamedTuple):
    core_seconds: float  # of the process and all of its children
    seconds: float
    megabytes: float  # the peak of the largest process
    runs: float = 1
    env_steps: float = 0  # a run
    updates: float = 0


def timed(*command: str | Path, status: int = 0) -> Cost:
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
    return Cost(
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


def against_baseline(name: str, repeats: int) -> None:
    shared, own = AGAINST_BASELINE[name]
    many, theirs, one = in_turn(
        repeats,
        {
            "many": partial(ours, f"{shared} {own}"),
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


def features(repeats: int) -> None:
    costs = in_turn(repeats, {k: partial(ours, f"{PER_STEP} {v}") for k, v in FEATURES.items()})
    heading("per_step, 20 seeds", "core-s a run", "times plain")
    for name, cost in costs.items():
        row(
            name,
            f"{cost.core_seconds / cost.runs:.2f}",
            f"{cost.core_seconds / costs['plain'].core_seconds:.2f}",
        )


def scale(repeats: int) -> None:
    costs = in_turn(repeats, {name: partial(ours, extra) for name, extra in SCALES.items()})
    heading("one default cell", "core-µs a seed and step", "cores used", "peak MB")
    for name, cost in costs.items():
        each = 1e6 * cost.core_seconds / cost.runs / cost.env_steps
        row(name, f"{each:.1f}", f"{cost.core_seconds / cost.seconds:.1f}", f"{cost.megabytes:.0f}")


def commands(repeats: int) -> None:
    with TemporaryDirectory() as folder:
        small, large = Path(folder, "small"), Path(folder, "large")
        timed("trunclab-train", "-m", *GRID.split(), f"out={small}")
        for run in small.glob("*/seed_*"):  # ten copies of each run stand in for 1,600 runs
            for copy in range(10):
                seed = int(run.name.removeprefix("seed_")) + 20 * copy
                shutil.copytree(run, large / run.parent.name / f"seed_{seed}")
        costs = in_turn(
            repeats,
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
    every = [*AGAINST_BASELINE, *others]
    parser = argparse.ArgumentParser("scripts/benchmark", description=__doc__)
    parser.add_argument(
        "parts", nargs="*", help=f"any of {', '.join(every)} (default: all but {ON_REQUEST})"
    )
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    parts = arguments.parts or [part for part in every if part != ON_REQUEST]
    if set(parts) - set(every) or arguments.repeats < 1:
        parser.error(f"the parts are {', '.join(every)}, and --repeats is at least 1")

    for task in ("cartpole", "acrobot", "minatar"):  # Numba compiles on first use, once an install
        ours(f"env={task} seeds=1 train.rounds=5 train.warmup=5")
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
            against_baseline(part, arguments.repeats)
    for part in parts:
        if part in others:
            others[part](arguments.repeats)


if __name__ == "__main__":
    main()
