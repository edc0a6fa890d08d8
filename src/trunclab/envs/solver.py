"""Optimal values, by dynamic programming, of any environment that publishes its table `P`."""

import pickle
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import count, islice
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from trunclab.config.schema import Env
from trunclab.envs.describe import describe_spaces
from trunclab.envs.isolation import seeded
from trunclab.envs.make import opened
from trunclab.envs.spaces import Spaces
from trunclab.envs.trial import Row, at_random, moments
from trunclab.envs.wrappers import layers, only_watches

MAX_SWEEPS = 100_000
TRIAL_STEPS, TRIAL_EPISODE = 1_500, 100
IMPLAUSIBLE = 20.0  # an honest table gives a count this far out with a chance under 2 e^-20
_tried: dict[tuple[Any, ...], bool] = {}  # most tasks have one table for every seed


@dataclass(frozen=True)
class Table:
    """Every outcome of every state and action, an entry each."""

    states: int
    actions: int
    choice: NDArray[np.int64]  # state * actions + action
    probability: NDArray[np.float64]
    successor: NDArray[np.int64]
    reward: NDArray[np.float64]
    terminated: NDArray[np.bool_]
    start: NDArray[np.float64]  # the probability of starting in each state
    columns: int | None  # of the grid, if states are one

    def q_values(self, next_values: NDArray[np.float64], gamma: float) -> NDArray[np.float64]:
        future = np.where(self.terminated, 0.0, gamma * next_values[self.successor])
        weighted = self.probability * (self.reward + future)
        totals = np.bincount(self.choice, weighted, self.states * self.actions)
        return totals.astype(float).reshape(self.states, self.actions)

    def solve(self, gamma: float, steps: int | None = None) -> NDArray[np.float64]:
        """Optimal Q-values with `steps` steps left, or with no limit. NaN if they are unbounded."""
        values = np.zeros(self.states)
        for sweep in range(1, MAX_SWEEPS + 1):
            q = self.q_values(values, gamma)
            previous, values = values, q.max(axis=1)
            if sweep == steps or np.abs(values - previous).max() < 1e-11:
                return q
        return np.full_like(q, np.nan)

    def reachable(self) -> NDArray[np.int64]:
        """The states in which an agent can have to act."""
        reached = self.start > 0
        goes_on = ~self.terminated & (self.probability > 0)
        while True:
            count = reached.sum()
            reached[self.successor[goes_on & reached[self.choice // self.actions]]] = True
            if reached.sum() == count:
                return np.flatnonzero(reached)


def trusted_table(settings: Env, seed: int) -> Table | None:
    """That seed's table, unless there is none, wrappers intervene, or play contradicts it."""
    with opened(settings, seed) as env, seeded(seed):
        *wrappers, core = layers(env)
        is_bare = all(map(only_watches, wrappers)) and not settings.timeout_at
        if not is_bare or (table := transition_table(env)) is None:
            return None
        key = (repr(settings), type(core), hash(pickle.dumps(table)))
        if key not in _tried:
            _tried[key] = False
            with suppress(Exception, SystemExit):  # training says which seeds it fails for
                _tried[key] = _plays_as(table, env, describe_spaces(env, settings))
        return table if _tried[key] else None


def _plays_as(table: Table, env: gym.Env, spaces: Spaces) -> bool:
    """Play at random and as the table advises, which reaches the stages that chance does not."""
    q, rng = table.solve(0.95, steps=100), np.random.default_rng(0)

    def choose(wander: Any, epsilon: float, row: Row) -> Any:
        if rng.random() < epsilon:
            return wander(row)
        return int(np.where(row[1:] if spaces.masked else True, q[int(row[0])], -np.inf).argmax())

    seen: Counter[tuple[Any, ...]] = Counter()
    for episode in count():
        policy = partial(choose, at_random(spaces, episode), (0.2, 1.0, 0.2)[episode % 3])
        played = islice(moments(env, spaces, episode, policy), TRIAL_EPISODE + 1)
        state = int(next(played).row[0])
        if not table.start[state]:
            return False
        for row, action, reward, terminated, _ in played:
            choice, state = state * table.actions + action, int(row[0])  # type: ignore[operator]
            seen[choice, state, np.float32(reward), terminated] += 1
            if spaces.masked and not terminated and q[state, row[1:] > 0].max() < q[state].max():
                return False  # the table's best action is not allowed
        if seen.total() + episode > TRIAL_STEPS:
            break
    return _is_plausible(table, seen)


def _is_plausible(table: Table, seen: Counter[tuple[Any, ...]]) -> bool:
    chances: dict[tuple[Any, ...], float] = {}
    columns = (table.choice, table.successor, table.reward.astype(np.float32), table.terminated)
    for *outcome, chance in zip(*columns, table.probability, strict=True):
        chances[tuple(outcome)] = chances.get(tuple(outcome), 0.0) + chance
    if not all(chances.get(outcome) for outcome in seen):
        return False
    p, hits = np.array([(chance, seen[outcome]) for outcome, chance in chances.items()]).T
    choices = [outcome[0] for outcome in chances]
    tries = np.bincount(choices, hits)[choices]
    # Each outcome is met too seldom to tell much, so those of equal chance are also pooled.
    shared, pool = np.unique(p.round(9), return_inverse=True)
    p = np.r_[p, shared].clip(1e-12, 1 - 1e-12)
    hits, tries = (np.r_[each, np.bincount(pool, each)] for each in (hits, tries))
    rate = (hits / np.maximum(tries, 1)).clip(1e-12, 1 - 1e-12)
    surprise = hits * np.log(rate / p) + (tries - hits) * np.log((1 - rate) / (1 - p))
    return bool(surprise.max() < IMPLAUSIBLE)


def transition_table(env: gym.Env) -> Table | None:
    """The table in `env.unwrapped.P`, if there is one over Discrete states and actions."""
    core: Any = env.unwrapped
    spaces = (core.observation_space, core.action_space)
    if not all(isinstance(space, gym.spaces.Discrete) and space.start == 0 for space in spaces):
        return None
    states, actions = (int(space.n) for space in spaces)
    try:
        entries = [
            (state * actions + action, *outcome)
            for state in range(states)
            for action in range(actions)
            for outcome in core.P[state][action]
        ]
        choice, probability, successor, reward, terminated = np.array(entries, float).T
    except AttributeError, LookupError, TypeError, ValueError:
        return None  # `P` is absent, or is something else
    grid = getattr(core, "shape", None) or (getattr(core, "nrow", 0), getattr(core, "ncol", 0))
    return Table(
        states=states,
        actions=actions,
        choice=choice.astype(np.int64),
        probability=probability,
        successor=successor.astype(np.int64),
        reward=reward,
        terminated=terminated.astype(bool),
        start=np.asarray(getattr(core, "initial_state_distrib", np.full(states, 1 / states))),
        columns=int(grid[1]) if np.shape(grid) == (2,) and np.prod(grid) == states else None,
    )
