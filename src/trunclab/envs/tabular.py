"""`TabularEnv`'s reset and step, compiled. Tests hold the two equal step for step."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from trunclab.compiled import njit
from trunclab.config.schema import Env
from trunclab.envs.batch import EnvBatch, State
from trunclab.envs.make import opened
from trunclab.envs.pcg import draw, seed_generator
from trunclab.envs.spaces import Spaces

Array = NDArray[Any]


class TabularBatch(EnvBatch):
    def __init__(self, settings: Env, spaces: Spaces, indices: int) -> None:
        super().__init__(settings, spaces, indices)
        with opened(settings) as env:
            task: Any = env.unwrapped
        choices = [outcomes for state in task.P.values() for outcomes in state.values()]
        most = max(map(len, choices))
        # The last outcome also takes what rounding leaves over, so it is the one to pad with.
        padded = [outcomes + outcomes[-1:] * (most - len(outcomes)) for outcomes in choices]
        self._outcomes = np.array(padded, float).reshape(len(task.P), task.actions, most, 4)
        self._starts = task.starts
        self._states = np.zeros(indices, np.int64)
        self._generators = np.zeros((indices, 4), np.uint64)

    def reset(self, index: int, seed: int) -> None:
        generator = self._generators[index]
        seed_generator(generator, seed)
        start = self._starts[int(draw(generator) * len(self._starts))]
        self._states[index] = self.observation[index, 0] = start

    def step(self) -> None:
        _step(
            self._outcomes, self._generators, self._states, self.actions, self.steps, self.playing,
            self.next_observation,
        )  # fmt: skip

    def state(self, index: int) -> State:
        return {"state": self._states[index], "generator": self._generators[index]}

    def restore(self, index: int, state: State) -> bool:
        self._states[index], self._generators[index] = state["state"], state["generator"]
        return True


@njit(cache=True)
def _step(
    outcomes: Array, generators: Array, states: Array, actions: Array, steps: Array, playing: Array,
    observations: Array,
) -> None:  # fmt: skip
    for index in range(len(states)):
        if not playing[index]:
            continue
        left, step = draw(generators[index]), steps[index]
        for outcome in outcomes[states[index], int(actions[index, 0])]:
            left -= outcome[0]
            if left < 0:
                break
        states[index] = observations[index, 0] = outcome[1]
        step.reward, step.terminated, step.truncated = outcome[2], outcome[3] != 0, False
