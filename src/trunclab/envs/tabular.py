"""`TabularEnv`'s reset and step, compiled. Tests hold the two equal step for step."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from trunclab.compiled import njit
from trunclab.config import Env
from trunclab.envs.batch import EnvBatch, State
from trunclab.envs.make import opened
from trunclab.envs.pcg import draw, seed_generator
from trunclab.spaces import Spaces

Array = NDArray[Any]


class TabularBatch(EnvBatch):
    def __init__(self, settings: Env, spaces: Spaces, lanes: int) -> None:
        super().__init__(settings, spaces, lanes)
        with opened(settings) as env:
            task: Any = env.unwrapped
        choices = [outcomes for state in task.P.values() for outcomes in state.values()]
        most = max(map(len, choices))
        # The last outcome also takes what rounding leaves over, so it is the one to pad with.
        padded = [outcomes + outcomes[-1:] * (most - len(outcomes)) for outcomes in choices]
        self._outcomes = np.array(padded, float).reshape(len(task.P), task.actions, most, 4)
        self._starts = task.starts
        self._states = np.zeros(lanes, np.int64)
        self._generators = np.zeros((lanes, 4), np.uint64)

    def reset(self, lane: int, seed: int) -> None:
        generator = self._generators[lane]
        seed_generator(generator, seed)
        start = self._starts[int(draw(generator) * len(self._starts))]
        self._states[lane] = self.observation[lane, 0] = start

    def step(self) -> None:
        _step(
            self._outcomes, self._generators, self._states, self.actions, self.steps, self.playing,
            self.next_observation,
        )  # fmt: skip

    def state(self, lane: int) -> State:
        return {"state": self._states[lane], "generator": self._generators[lane]}

    def restore(self, lane: int, state: State) -> bool:
        self._states[lane], self._generators[lane] = state["state"], state["generator"]
        return True


@njit(cache=True)
def _step(
    outcomes: Array, generators: Array, states: Array, actions: Array, steps: Array, playing: Array,
    observations: Array,
) -> None:  # fmt: skip
    for lane in range(len(states)):
        if not playing[lane]:
            continue
        left, step = draw(generators[lane]), steps[lane]
        for outcome in outcomes[states[lane], int(actions[lane, 0])]:
            left -= outcome[0]
            if left < 0:
                break
        states[lane] = observations[lane, 0] = outcome[1]
        step.reward, step.terminated, step.truncated = outcome[2], outcome[3] != 0, False
