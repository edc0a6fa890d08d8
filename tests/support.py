"""Shared helpers."""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import torch

import trunclab
from trunclab.data.rollout import Rollout
from trunclab.envs.batch import STEP
from trunclab.envs.spaces import Part, Spaces
from trunclab.training.build import build, find_plugins, fitted

TESTS = Path(__file__).parent
ROOT = TESTS.parent
needs_atari = pytest.mark.skipif(
    sys.version_info >= (3, 15) and not find_spec("ale_py"), reason="ale-py has no wheel for it"
)
ALGORITHMS = ["dqn", "ddqn", "dueling", "d3qn"]
SHORT = ["train.rounds=12", "eval.episodes=2", "eval.value_episodes=1", "eval.every=null"]
QUICK = [*SHORT, "train.warmup=50"]
RAW = ["train.normalize_observations=false", "train.normalize_rewards=false"]


def config(*overrides, **values):
    has_replay = "algo=ppo" not in overrides and values.get("algo") != "ppo"
    return trunclab.make_config(*QUICK if has_replay else SHORT, "seeds=2", *overrides, **values)


def toy(name, *overrides, **values):
    """Settings for a class in toy_envs.py."""
    return config("env=gym", f"env.factory=toy_envs:{name}", *overrides, **values)


def users(name, *overrides, **values):
    """Settings for a task in users_tasks.py."""
    return config("env=gym", f"env.factory=users_tasks:{name}", *overrides, **values)


def train(out, settings):
    """Train, and return the runs' folders by seed."""
    trunclab.train(settings, out)
    return sorted(
        Path(out).glob(f"*-{settings.cell.split('-')[1]}-{settings.truncation_mode}-*/seed_*")
    )


def results(out):
    """All that must be equal in two equal studies."""
    found = {}
    for path in sorted(Path(out).glob("*/seed_*/*")):
        key = str(path.relative_to(out))
        if path.suffix == ".csv":
            found[key] = path.read_text()
        elif path.name == "model.pt":
            weights = torch.load(path, weights_only=True)["weights"]
            found[key] = {name: tensor.numpy().tobytes() for name, tensor in weights.items()}
    assert found
    return found


def scalars(run_dir):
    """Every point of every tag, as TensorBoard's own reader finds them."""
    from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

    points = {}
    for path in Path(run_dir).glob("events.*"):
        for event in LegacyEventFileLoader(str(path)).Load():
            for value in event.summary.value:
                if value.HasField("simple_value"):
                    points.setdefault(value.tag, []).append((event.step, value.simple_value))
    return points


def start(*arguments, cwd=None, **options):
    """Start `python train.py`, with toy_envs.py importable."""
    return subprocess.Popen(
        [sys.executable, str(ROOT / "train.py"), *map(str, arguments)],
        cwd=cwd,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, [TESTS, ROOT / "src"]))},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        **options,
    )


def command(*arguments, cwd=None):
    process = start(*arguments, cwd=cwd)
    output, _ = process.communicate(timeout=200)
    return process.returncode, output


def box_spaces(width, actions, frame_stack=1):
    return Spaces((Part((), (width,)),), "float32", frame_stack, (actions,), (0,), (), "int64")


def built(settings, spaces, is_eager=False):
    """An agent outside any run. Unless it is eager, its tensors are read in `stack.revealed`."""
    plugins = find_plugins(settings)
    return build(settings, fitted(settings, spaces, plugins["agent"]), plugins, is_eager)


def rollout(mode, observations, next_observations, actions, restarts=None, **fields):
    arrays = (observations, actions, next_observations, restarts or observations)
    rows = (np.float32(each).reshape(len(observations), -1) for each in arrays)
    return Rollout(mode, steps_array(**fields), *rows, np.full((len(actions), 3), np.nan))


def continuous_spaces(width, actions):
    bounds = (-1.0,) * actions, (1.0,) * actions
    return Spaces((Part((), (width,)),), "float32", 1, (), (), (actions,), "float32", *bounds)


def steps_array(**fields):
    steps = np.zeros(len(next(iter(fields.values()))), STEP)
    for name, values in fields.items():
        steps[name] = values
    return steps
