"""Greedy evaluation. It has environments and a random stream of its own, and changes nothing."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numba import njit
from numpy.typing import NDArray

from trunclab.agent.network import QNetwork
from trunclab.config import Config
from trunclab.envs.batch import STEP
from trunclab.envs.rewards import load_reward
from trunclab.streams import Stream
from trunclab.study.control import Control
from trunclab.training.exact import ExactValues
from trunclab.training.player import Player, Rollout
from trunclab.truncation import MODES

Array = NDArray[Any]
Tell = Callable[[int, str], None]  # something about a lane
DEFAULT_LIMIT = 10_000  # ends evaluation episodes of a task that has no limit
VALUED_STEPS = 1_000  # of each value rollout of such a task
NEGLIGIBLE_DISCOUNT = 0.01
LONGEST_HORIZON = 5_000


class Evaluator:
    def __init__(
        self, config: Config, network: QNetwork, control: Control, fail: Tell, note: Tell
    ) -> None:
        self.config, self.network, self.control = config, network, control
        self.fail, self.note = fail, note
        self.limit = config.env.step_limit
        self.exact = ExactValues.of(config)

    def evaluate(self, lanes: Array) -> Array:
        """A row for each lane, with the measured columns of evaluations.csv."""
        predicted, obtained = self._values(lanes)
        error = self.exact.errors(self.network) if self.exact else np.full(len(lanes), np.nan)
        columns = [*self._returns(lanes), predicted, obtained, predicted - obtained, error]
        return np.column_stack(columns)

    def _returns(self, lanes: Array) -> Array:
        """Mean return and length over exactly `eval.episodes` whole episodes."""
        episodes = self.config.eval.episodes
        limit = self.config.eval.time_limit or self.limit or DEFAULT_LIMIT
        totals = np.zeros((2, len(lanes)))
        faults: dict[int, str] = {}
        for steps, _, _ in self._play(lanes, episodes, limit, faults):
            np.add.at(totals[0], steps["lane"], steps["reward"])
            np.add.at(totals[1], steps["lane"], 1.0)
        for lane, why in faults.items():
            self.fail(lane, f"in evaluation, {why}")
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
        faults: dict[int, str] = {}
        for rollout in self._play(lanes, config.eval.value_episodes, limit, faults):
            faults |= rollout.pay(reward, MODES["bootstrap"])
            played.append(rollout.steps.copy())
        means = _value_means(np.concatenate(played), len(lanes), gamma, valued, has_deadline)
        # An environment need not work past its own limit, so this costs only the measurement.
        for lane, why in faults.items():
            means[:, lane] = np.nan
            self.note(lane, f"value bias was not measured, because past the time limit {why}")
        return means

    def _play(
        self, lanes: Array, episodes: int, limit: int, faults: dict[int, str]
    ) -> Iterator[Rollout]:
        if not episodes:
            return
        config = replace(self.config, env=replace(self.config.env, time_limit=min(limit, 10**9)))
        player = Player(config, self.network, Stream.EVALUATION, self.control)
        try:
            yield from player.play(lanes, episodes=episodes)
        finally:
            player.envs.close()
        faults |= player.envs.faults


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
