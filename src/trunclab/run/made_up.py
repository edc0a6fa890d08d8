"""Made-up observations and steps, on which to try an agent without its task."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from trunclab.config import Config
from trunclab.envs.batch import EnvBatch, State
from trunclab.spaces import Spaces
from trunclab.streams import Draws, Stream

Array = NDArray[Any]


def made_up_rows(spaces: Spaces, draws: Draws, count: int) -> Array:
    """[seeds, count, row_width] observations of the right kinds."""
    columns = []
    for part in spaces.parts:
        uniform = draws.uniform(count, part.size)
        if part.kind == "category":
            columns.append(np.floor(part.low + uniform * (np.subtract(part.high, part.low) + 1)))
        elif part.kind == "pixel":
            columns.append(np.floor(256 * uniform))
        else:
            columns.append(uniform.round() if spaces.dtype == "uint8" else 2 * uniform - 1)
    if spaces.masked:
        uniform = draws.uniform(count, spaces.actions)
        columns.append(uniform >= np.minimum(uniform.max(axis=2, keepdims=True), 0.5))
    return np.concatenate(columns, axis=2).astype(spaces.dtype)


class MadeUp(EnvBatch):
    """Random observations and rewards, the rewards on another scale for each seed."""

    def __init__(self, config: Config, spaces: Spaces) -> None:
        seeds = np.repeat(config.seeds, config.train.envs)
        super().__init__(config.env, spaces, len(seeds))
        self._spaces, self._scales = spaces, 1.0 + seeds
        self._draws: dict[int, Draws] = {}

    def reset(self, lane: int, seed: int) -> None:
        self._draws[lane] = draws = Draws([seed], Stream.STARTS)
        self.observation[lane] = made_up_rows(self._spaces, draws, 1)[0, 0]

    def step(self) -> None:
        for lane in np.flatnonzero(self.playing).tolist():
            draws = self._draws[lane]
            self.next_observation[lane] = made_up_rows(self._spaces, draws, 1)[0, 0]
            self.steps["reward"][lane] = self._scales[lane] * draws.normal(1)[0, 0]
            self.steps["terminated"][lane] = draws.uniform(1)[0, 0] < 0.25
        self.steps["truncated"] = False

    def state(self, lane: int) -> State:
        return {}

    def restore(self, lane: int, state: State) -> bool:
        return False

    def close(self) -> None:
        pass
