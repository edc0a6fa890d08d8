"""Each seed's running statistics of observations and rewards.

They change only between rounds, so acting, learning, evaluation and the stored policy all see
one scale. Buffers hold raw numbers.
"""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from trunclab.compiled import njit
from trunclab.parts.rollout import Rollout
from trunclab.parts.setup import Setup, State, Stored

Array = NDArray[Any]


class Normalizer(Stored):
    def __init__(self, setup: Setup) -> None:
        self._train, self._features = setup.config.train, setup.features
        seeds, _, width = setup.features.mean.shape
        # For each seed the count, the mean and the sum of squared deviations.
        self._observations, self._returns = np.zeros((seeds, 3, width)), np.zeros((seeds, 3, 1))
        self._running_return = np.zeros((seeds, self._train.envs))
        setup.parts.append(self)

    def observe(self, rollout: Rollout) -> None:
        steps = rollout.steps
        if self._train.normalize_observations:
            _add_observations(
                steps, rollout.observations, rollout.next_observations, self._observations
            )
        if self._train.normalize_rewards:
            _add_returns(steps, self._train.gamma, self._running_return, self._returns)

    def rescale_observations(self) -> None:
        if self._train.normalize_observations and self._observations[:, 0].any():
            mean, variance = _mean_and_variance(self._observations)
            self._features.mean.copy_(torch.from_numpy(mean[:, None]))
            self._features.deviation.copy_(torch.from_numpy(np.sqrt(variance + 1e-8)[:, None]))

    def rescale_rewards(self) -> None:
        """By the deviation of the discounted return; if that hardly varies, by its size."""
        if self._train.normalize_rewards:
            mean, variance = _mean_and_variance(self._returns)
            scale = np.maximum(np.sqrt(variance), np.abs(mean) / 10)
            self._features.reward_scale.copy_(torch.from_numpy(np.where(scale > 0, scale, 1.0)))

    def state(self, lane: int) -> State:
        return {name: array[lane] for name, array in self._arrays().items()}

    def restore(self, lane: int, state: State) -> None:
        for name, array in self._arrays().items():
            array[lane] = state[name]

    def _arrays(self) -> State:
        return {"seen": self._observations, "paid": self._returns, "sum": self._running_return}


def _mean_and_variance(moments: Array) -> tuple[Array, Array]:
    return moments[:, 1], moments[:, 2] / np.maximum(moments[:, 0], 1)


@njit(cache=True, inline="always")
def _add(moments: Array, lane: int, column: int, value: float) -> None:
    """Welford's update."""
    moments[lane, 0, column] += 1
    change = value - moments[lane, 1, column]
    moments[lane, 1, column] += change / moments[lane, 0, column]
    moments[lane, 2, column] += change * (value - moments[lane, 1, column])


@njit(cache=True)
def _add_observations(steps: Array, before: Array, after: Array, moments: Array) -> None:
    for i in range(len(steps)):
        for column in range(moments.shape[2]):
            if steps[i].t == 0:
                _add(moments, steps[i].lane, column, before[i, column])
            _add(moments, steps[i].lane, column, after[i, column])


@njit(cache=True)
def _add_returns(steps: Array, gamma: float, running: Array, moments: Array) -> None:
    for step in steps:
        lane, copy = step.lane, step["copy"]
        running[lane, copy] = step.shaped + gamma * running[lane, copy] * (step.t > 0)
        _add(moments, lane, 0, running[lane, copy])
