"""Each seed's running statistics of observations and rewards.

They change only between rounds, so acting, learning, evaluation and the stored policy all see
one scale. Buffers hold raw numbers. No constant here has a unit, so neither has what is learned.
"""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from trunclab.compiled import njit
from trunclab.data.rollout import Rollout
from trunclab.nn.setup import Setup, State

Array = NDArray[Any]
SCALES = "mean", "deviation", "reward_scale"


class Normalizer:
    def __init__(self, setup: Setup) -> None:
        self._train = setup.config.train
        seeds, _, width = setup.features.mean.shape
        # For each seed the count, the mean and the sum of squared deviations.
        self._observations, self._returns = np.zeros((seeds, 3, width)), np.zeros((seeds, 3, 1))
        self._running_return = np.zeros((seeds, self._train.envs))
        # On a CPU these are the features' own buffers.
        self._buffers = [setup.features.get_buffer(name) for name in SCALES]
        self._mean, self._deviation, self._reward_scale = (x.cpu().numpy() for x in self._buffers)

    def observe(self, rollout: Rollout) -> None:
        steps = rollout.steps
        if self._train.normalize_observations:
            _add_observations(
                steps, rollout.observations, rollout.next_observations, self._observations
            )
        if self._train.normalize_rewards:
            _add_returns(steps, self._train.gamma, self._running_return, self._returns)

    def rescale_observations(self) -> None:
        if self._train.normalize_observations:
            _observation_scales(self._observations, self._mean, self._deviation)
            self._send()

    def rescale_rewards(self) -> None:
        if self._train.normalize_rewards:
            _reward_scales(self._returns, self._reward_scale)
            self._send()

    def state(self, index: int) -> State:
        return {name: array[index] for name, array in self._arrays().items()}

    def restore(self, index: int, state: State) -> None:
        for name, array in self._arrays().items():
            array[index] = state[name]
        self._send()

    def _send(self) -> None:
        if not self._buffers[0].is_cpu:
            for name, buffer in zip(SCALES, self._buffers, strict=True):
                buffer.copy_(torch.from_numpy(self._arrays()[name]))

    def _arrays(self) -> State:
        moments = {"seen": self._observations, "paid": self._returns, "sum": self._running_return}
        scales = self._mean, self._deviation, self._reward_scale
        return moments | dict(zip(SCALES, scales, strict=True))


@njit(cache=True)
def _observation_scales(moments: Array, means: Array, deviations: Array) -> None:
    """An element that has never varied gets an infinite deviation, so the network sees 0."""
    for index in range(len(moments)):
        for column in range(moments.shape[2]):
            count, mean, squares = moments[index, :, column]
            deviation = np.float32(np.sqrt(squares / max(count, 1)))
            means[index, 0, column] = mean
            deviations[index, 0, column] = deviation if deviation > 0 else np.inf


@njit(cache=True)
def _reward_scales(moments: Array, scales: Array) -> None:
    """The standard deviation of the discounted return; if that hardly varies, its size."""
    for index in range(len(moments)):
        count, mean, squares = moments[index, :, 0]
        scale = np.float32(max(np.sqrt(squares / max(count, 1)), abs(mean) / 10))
        scales[index, 0] = scale if scale > 0 else 1.0


@njit(cache=True, inline="always")
def _add(moments: Array, index: int, column: int, value: float) -> None:
    """Welford's update."""
    moments[index, 0, column] += 1
    change = value - moments[index, 1, column]
    moments[index, 1, column] += change / moments[index, 0, column]
    moments[index, 2, column] += change * (value - moments[index, 1, column])


@njit(cache=True)
def _add_observations(steps: Array, before: Array, after: Array, moments: Array) -> None:
    """Of the states that a network is given, which a terminal one is not."""
    for i in range(len(steps)):
        for column in range(moments.shape[2]):
            if steps[i].t == 0:
                _add(moments, steps[i].seed, column, before[i, column])
            if not steps[i].terminated:
                _add(moments, steps[i].seed, column, after[i, column])


@njit(cache=True)
def _add_returns(steps: Array, gamma: float, running: Array, moments: Array) -> None:
    for step in steps:
        index, copy = step.seed, step["copy"]
        running[index, copy] = step.shaped + gamma * running[index, copy] * (step.t > 0)
        _add(moments, index, 0, running[index, copy])
