"""Greedy evaluation. It has environments and a random stream of its own, and changes nothing."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numba import njit
from numpy.typing import NDArray

from trunclab.agent.network import QNetwork
from trunclab.config import Config, Reward
from trunclab.envs.batch import STEP
from trunclab.envs.make import make_env
from trunclab.envs.rewards import load_reward
from trunclab.envs.solver import transition_table
from trunclab.streams import Stream
from trunclab.training.control import Control
from trunclab.training.player import Player, Rollout
from trunclab.truncation import MODES

Array = NDArray[Any]
DEFAULT_LIMIT = 10_000  # ends evaluation episodes of a task that has no limit
VALUED_STEPS = 1_000  # of each value rollout of such a task
NEGLIGIBLE_DISCOUNT = 0.01
LONGEST_HORIZON = 5_000


class Evaluator:
    def __init__(
        self, config: Config, network: QNetwork, control: Control, fail: Callable[[int, str], None]
    ) -> None:
        self.config, self.network, self.control, self.fail = config, network, control, fail
        self.limit = config.env.time_limit if isinstance(config.env.time_limit, int) else None
        self.truth = _true_values(config, self.limit)

    def evaluate(self, lanes: Array) -> Array:
        """A row for each lane, with the measured columns of evaluations.csv."""
        predicted, obtained = self._values(lanes)
        columns = [*self._returns(lanes), predicted, obtained, predicted - obtained, self._error()]
        return np.column_stack(columns)

    def value_tables(self) -> Array | None:
        """Each lane's values.csv, on a task with a transition table."""
        if self.truth is None:
            return None
        lanes = len(self.config.seeds)
        tables = np.repeat(self.truth[None], lanes, axis=0)
        states = torch.tensor(self.truth[:, :1], dtype=torch.float32, device=self.config.device)
        with torch.no_grad():
            chunks = (chunk.expand(lanes, -1, -1) for chunk in states.split(256))
            q = torch.cat([self.network(x, torch.zeros_like(x[..., 0])) for x in chunks], dim=1)
        tables[..., 3], tables[..., 4] = (each.cpu().numpy() for each in q.max(dim=2))
        return tables

    def _returns(self, lanes: Array) -> Array:
        """Mean return and length over exactly `eval.episodes` whole episodes."""
        episodes = self.config.eval.episodes
        limit = self.config.eval.time_limit or self.limit or DEFAULT_LIMIT
        totals = np.zeros((2, len(lanes)))
        for steps, _, _ in self._play(lanes, episodes, limit):
            np.add.at(totals[0], steps["lane"], steps["reward"])
            np.add.at(totals[1], steps["lane"], 1.0)
        return totals / episodes

    def _values(self, lanes: Array) -> Array:
        """Mean Q-value, and mean discounted return that followed, of the states within the limit.

        A `time_aware` agent's future ends at the limit. Any other is taken to estimate the task
        without a limit, so it plays on until the discount has made the rest negligible.
        """
        config = self.config
        gamma, has_deadline = config.train.gamma, config.mode.sees_clock
        valued = self.limit or VALUED_STEPS
        limit = valued if has_deadline else valued + _horizon(gamma)
        reward, played = load_reward(config.reward), [np.zeros(0, STEP)]
        for rollout in self._play(lanes, config.eval.value_episodes, limit):
            rollout.steps["shaped"] = rollout.rewards(reward, MODES["bootstrap"])
            played.append(rollout.steps.copy())
        return _value_means(np.concatenate(played), len(lanes), gamma, valued, has_deadline)

    def _error(self) -> Array:
        tables = self.value_tables()
        if tables is None:
            return np.full(len(self.config.seeds), np.nan)
        truth = tables[..., 5 if self.config.mode.sees_clock else 6]
        return np.abs(tables[..., 3] - truth).mean(axis=1)

    def _play(self, lanes: Array, episodes: int, limit: int) -> Iterator[Rollout]:
        if not episodes:
            return
        config = replace(self.config, env=replace(self.config.env, time_limit=min(limit, 10**9)))
        player = Player(config, self.network, Stream.EVALUATION, self.control)
        try:
            yield from player.play(lanes, episodes=episodes)
        finally:
            player.envs.close()
        for lane, why in player.envs.faults.items():
            self.fail(lane, f"in evaluation, {why}")


def _horizon(gamma: float) -> int:
    if not 0 < gamma < 1:
        return LONGEST_HORIZON if gamma else 1
    return min(math.ceil(math.log(NEGLIGIBLE_DISCOUNT, gamma)), LONGEST_HORIZON)


@njit(cache=True, error_model="numpy")
def _value_means(steps: Array, lanes: int, gamma: float, valued: int, has_deadline: bool) -> Array:
    future, sums, counts = np.zeros(lanes), np.zeros((2, lanes)), np.zeros(lanes)
    for step in steps[::-1]:
        lane = step.lane
        if step.terminated or (step.truncated and has_deadline):
            future[lane] = step.shaped
        elif step.truncated:
            future[lane] = step.value  # nothing later was seen, so the estimate stands in
            continue
        else:
            future[lane] = step.shaped + gamma * future[lane]
        if step.t < valued:
            sums[0, lane] += step.value
            sums[1, lane] += future[lane]
            counts[lane] += 1
    return sums / counts


def _true_values(config: Config, limit: int | None) -> Array | None:
    """values.csv with the learned columns empty, if the table describes what the agent faces."""
    if config.env.wrappers or config.reward != Reward("trunclab.envs.rewards:native", {}):
        return None
    with make_env(config.env) as env:
        table = transition_table(env)
    if table is None:
        return None
    states = table.reachable()
    rows = np.full((len(states), 7), np.nan)
    rows[:, 0] = states
    if table.columns:
        rows[:, 1], rows[:, 2] = np.divmod(states, table.columns)
    for column, steps in ((5, limit), (6, None)):
        rows[:, column] = table.solve(config.train.gamma, steps).max(axis=1)[states]
    return rows
