"""A few rounds on made-up steps, and what one seed of the stack made of them."""

import random
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from trunclab.algorithms import KEYS, build, users_code
from trunclab.config import Config
from trunclab.errors import TrunclabError
from trunclab.parts import Rollout, Seen, Setup, Update, evaluating
from trunclab.parts.setup import Plugins
from trunclab.run.loop import Loop
from trunclab.run.made_up import MadeUp
from trunclab.run.player import Player
from trunclab.run.surroundings import GlobalGenerators, numerical_settings, without_a_trace
from trunclab.run.variables import Variables, has_rows
from trunclab.spaces import Spaces
from trunclab.streams import Stream

Array = NDArray[Any]
ROUNDS, STEPS, LIMIT = 4, 8, 5
WATCHED = 1  # the seed, and its lane
GENERATORS = (np.random.Generator, np.random.RandomState, random.Random, torch.Generator)
TOLERANCE = 1e-3


class Outcome(NamedTuple):
    watched: list[Array]  # what one seed did and learned
    has_learned: bool
    shares_draws: bool
    python_state: list[str]
    obstacles: set[str]


def rehearse(
    config: Config, spaces: Spaces, plugins: Plugins, acts_fast: bool = False,
    learns_fast: bool = False, **changes: Any,
) -> Outcome:  # fmt: skip
    """A few short rounds from all over the schedule. SGD shows what Adam would scale away."""
    real = config.train
    train = replace(
        real, collect=STEPS * min(real.envs, 2), envs=min(real.envs, 2), updates=2, warmup=0,
        buffer_size=max(64, real.n_step), batch_size=min(real.batch_size, 32), target_every=2,
        optimizer="sgd", lr=3e-3, lr_decay=0.0, grad_clip=1e3,
    )  # fmt: skip
    train = replace(train, **changes)
    config = replace(config, env=replace(config.env, time_limit=LIMIT))
    config = replace(config, train=train, ppo=config.ppo and replace(config.ppo, epochs=2))
    setup = Setup(config, spaces, plugins, config.mode)
    setup.acts_fast, setup.learns_fast = acts_fast, learns_fast
    watched = []

    def prepare(rollout: Rollout) -> Rollout:
        rollout.steps["shaped"] = rollout.steps["reward"]
        watched.append(rollout.actions[rollout.steps["lane"] == WATCHED])
        return rollout

    with numerical_settings(replace(config, seeds=(WATCHED,))), without_a_trace(setup.code):
        generators = GlobalGenerators(replace(config, seeds=(WATCHED,)))
        generators.seed(0)
        agent = build(setup)
        player = Player(setup, MadeUp(config, spaces), LIMIT, Stream.STARTS)
        loop, every = Loop(agent, player, prepare), np.ones(len(config.seeds), bool)
        variables = Variables({"agent": agent} | setup.code)
        first = _weights(agent)
        for round_ in np.linspace(0, real.rounds - 1, ROUNDS).astype(int).tolist():
            for update in setup.parts_of(Update):
                np.maximum(update.counts, round_ * real.updates, out=update.counts)
            loop.collect(round_, every)
            metrics = [np.broadcast_to(each, every.shape) for each in loop.learn(every).values()]
            for update in setup.parts_of(Update):
                metrics += update.take_means()[1].values()
            watched += [each[WATCHED] for each in metrics if not train.warmup]
        with evaluating(agent.network):
            seen, moved = Seen(spaces, player.seen.rows, player.seen.t), _weights(agent) - first
            setup.seeds.draws.seek(0)
            watched += [agent.value(seen)[WATCHED], moved]
        changed = [at.value for at in variables.changed().values()]
        if train.warmup:  # out of step, a seed's own counter may show in nothing else until later
            kept = (x for x in changed if has_rows(x, len(every)))
            watched += [x[WATCHED].tolist() for x in kept if not isinstance(x, torch.nn.Parameter)]
        is_drawn = (isinstance(value, GENERATORS) for value in changed)
        shares_draws = generators.were_used() or any(is_drawn)
        _require_all_used(setup)
        return Outcome(
            watched, bool(moved.any()) or not moved.size, shares_draws,
            variables.python_state(len(every)), setup.obstacles,
        )  # fmt: skip


def _require_all_used(setup: Setup) -> None:
    for role, name in users_code(setup.config).items():
        if role not in setup.used:
            raise TrunclabError(f"{KEYS[role]}={name}: {setup.config.algo.name} does not use it")


def _weights(agent: Any) -> Array:
    rows = (each[WATCHED].detach().cpu().numpy().ravel() for each in agent.network.parameters())
    return np.concatenate([np.zeros(0), *rows])


def differ(one: Outcome, other: Outcome) -> bool:
    for a, b in zip(one.watched, other.watched, strict=False):
        a, b = (np.nan_to_num(np.asarray(each, float)) for each in (a, b))
        if a.shape != b.shape or np.linalg.norm(a - b) > TOLERANCE * np.linalg.norm(a) + 1e-6:
            return True
    return False
