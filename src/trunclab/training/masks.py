"""The action masks met in training, where the observation is one Discrete number."""

import numpy as np

from trunclab.data.rollout import Rollout
from trunclab.nn.setup import Setup, State


class KnownMasks:
    """They let exact values and a stored policy respect masks without the environment.

    `allowed` is [seeds, states, actions]: what was allowed at every visit. It is empty on other
    tasks.
    """

    def __init__(self, setup: Setup) -> None:
        spaces, part = setup.spaces, setup.spaces.parts[0]
        is_known = spaces.masked and spaces.width == 1 and part.kind == "category"
        self.first = int(part.low[0]) if is_known else 0
        states = setup.features.sizes[0] * is_known
        self.allowed = np.ones((len(setup.stack), states, spaces.actions), bool)

    def observe(self, rollout: Rollout) -> None:
        if self.allowed.size:
            states = rollout.observations[:, 0].astype(int) - self.first
            at = rollout.steps["seed"], states
            np.logical_and.at(self.allowed, at, rollout.observations[:, 1:] != 0)

    def state(self, index: int) -> State:
        return {"allowed": self.allowed[index]}

    def restore(self, index: int, state: State) -> None:
        self.allowed[index] = state["allowed"]
