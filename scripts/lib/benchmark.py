"""Time whole processes, trunclab and other programs in turn, and print Markdown tables."""

import argparse
import math
import shutil
import timeit
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
from timing import (
    baseline,
    edited_checkout,
    heading,
    in_turn,
    ours,
    peer,
    row,
    timed,
)

import trunclab
from trunclab.config.presets import make_config

GRID = "algo=dqn,ddqn,dueling,d3qn truncation=on,off"
PER_STEP = "experiment=per_step train.rounds=3000 train.epsilon.rounds=750"
PPO, SAC = (f"env=pendulum algo={name} seeds=20" for name in ("ppo", "sac"))
IN_GYMNASIUM = "+env.kwargs.g=10.0"  # the default, but a task with arguments has no compiled twin
BARE = "env=gym env.id=CartPole-v1"
BARE_IN_GYMNASIUM = f"{BARE} +env.kwargs.sutton_barto_reward=false"
CODE, TASKS = "scripts.lib.users_code", "env=gym env.factory=scripts.lib.users_tasks"
NO_EVALUATION = "eval.every=null eval.episodes=1 eval.value_episodes=0"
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
    "gym": (BARE_IN_GYMNASIUM, "seeds=20"),
    "torch_agent": (BARE_IN_GYMNASIUM, f"algo.agent={CODE}:TorchDQN seeds=4"),
    "minatar": ("env=minatar train.rounds=3125", "seeds=3"),
}
ON_REQUEST = "per_step_whole"  # a turn takes a quarter of an hour
# The work of `per_step` is nearly all updates, which is where these features cost.
FEATURES = {
    "plain": "",
    "n-step": "train.n_step=5",
    "prioritized": "replay=prioritized",
    "soft target": "train.tau=0.05 train.target_every=1",
}
# Mostly acting; mostly updates; and the base settings, with one update for four steps.
WORKLOADS = {
    "the grid's DQN": "truncation=on,off",
    "per_step": f"{PER_STEP} train.grad_clip=10",
    "env=gym": BARE,
}
EDITS = {
    "dqn.py, with `q_learning` edited": ("of_action(next_q, best)", "of_action(next_q, best) * 1"),
    "dqn.py, with `act` edited": ("mask, self.epsilon)", "mask, self.epsilon * 1)"),
}
USERS_CODE = {
    "a Munchausen objective with a schedule": f"algo.objective={CODE}:munchausen",
    "`nn.Sequential` with LayerNorm": f"algo.network={CODE}:layer_norm",
    "`nn.Sequential` with GELU": f"algo.network={CODE}:gelu",
    "`nn.Sequential` with dropout": f"algo.network={CODE}:dropout",
    "a residual block, with its own `forward`": f"algo.network={CODE}:Residual",
}
EVALUATED = {
    "`env=lunarlander`": "env=lunarlander seeds=2",
    "`env=gym env.id=LunarLander-v3`": "env=gym env.id=LunarLander-v3 seeds=10",
}
OTHERS = {
    "one default cell, 1 seed": "seeds=1",
    "one default cell, 20 seeds": "seeds=20",
    "one default cell, 200 seeds": "seeds=200",
    "hidden layers of 100 and 50, batch 37": "algo.hidden=[100,50] train.batch_size=37",
    "TD3 on Pendulum": "env=pendulum algo=td3",
    "DQN on 84 x 84 images": f"{TASKS}:Pictures env.time_limit=100 seeds=2 train.steps=2000",
    "tabular Q in the maze": "env=maze algo=tabular seeds=10",
}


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
    same = [word for word in own.split() if "," not in word and not word.startswith("seeds=")]
    measures = {"many": partial(ours, f"{own} {shared}"), "theirs": partial(baseline, shared)}
    measures["one"] = partial(ours, " ".join([*same, shared, "seeds=1"]))
    many, theirs, one = in_turn(options.repeats, measures).values()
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


def users_code(options: argparse.Namespace) -> None:
    with TemporaryDirectory() as folder:
        kinds = {"stock": ("", Path())}
        for n, (name, edit) in enumerate(EDITS.items()):
            kinds[name] = "", edited_checkout(Path(folder, str(n)), *edit)
        kinds |= {name: (override, Path()) for name, override in USERS_CODE.items()}
        columns = []
        for work in WORKLOADS.values():
            measures = {
                k: partial(ours, f"{work} {x} {options.set}", at) for k, (x, at) in kinds.items()
            }
            columns.append(in_turn(options.repeats, measures))
    heading("times the stock run", *WORKLOADS)
    row("stock, in core-s", *(f"{costs['stock'].core_seconds:.1f}" for costs in columns))
    for name in [*EDITS, *USERS_CODE]:
        row(name, *(f"{x[name].core_seconds / x['stock'].core_seconds:.2f}" for x in columns))


def task_step(options: argparse.Namespace) -> None:
    """The difference of two lengths leaves out the start. Acting and storing are counted."""
    heading("seeds a process", "core-µs for each step of a user's task, without updates")
    for seeds in (20, 10, 1):
        work = f"{TASKS}:Idle env.time_limit=200 train.updates=0 {NO_EVALUATION} seeds={seeds}"
        work += " hydra.launcher.n_jobs=1 train.steps="
        measures = {steps: partial(ours, work + steps) for steps in ("20000", "320000")}
        short, long = in_turn(options.repeats, measures).values()
        steps = seeds * (long.env_steps - short.env_steps)
        row(seeds, f"{1e6 * (long.core_seconds - short.core_seconds) / steps:.1f}")


def evaluation(options: argparse.Namespace) -> None:
    heading("work", "core-s a run", "with the least evaluation", "it adds")
    for name, work in EVALUATED.items():
        measures = {x: partial(ours, f"{work} {x} {options.set}") for x in ("", NO_EVALUATION)}
        full, least = (x.core_seconds / x.runs for x in in_turn(options.repeats, measures).values())
        row(name, f"{full:.2f}", f"{least:.2f}", f"{full / least - 1:.0%}")


def others(options: argparse.Namespace) -> None:
    measures = {name: partial(ours, f"{work} {options.set}") for name, work in OTHERS.items()}
    heading("work", "runs", "core-s a run", "peak MB")
    for name, cost in in_turn(options.repeats, measures).items():
        row(name, cost.runs, f"{cost.core_seconds / cost.runs:.2f}", f"{cost.megabytes:.0f}")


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
        policy = trunclab.load_policy(next(small.glob("*/seed_*")))
    heading("command", "seconds", "peak MB")
    for name, cost in costs.items():
        row(name, f"{cost.seconds:.2f}", f"{cost.megabytes:.0f}")
    heading("`policy.act` on", "µs")
    for shape in ((4,), (1000, 4)):
        act = partial(policy.act, np.zeros(shape, np.float32))
        row(shape, f"{1e4 * median(timeit.repeat(act, number=100, repeat=options.repeats)):.0f}")


def main() -> None:
    tables = {
        x.__name__: x for x in (users_code, task_step, evaluation, features, others, commands)
    }
    every = [*AGAINST_PEERS, *AGAINST_BASELINE, *tables]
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
        if part in tables:
            tables[part](arguments)


if __name__ == "__main__":
    main()
