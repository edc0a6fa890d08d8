"""The action masks met in training, where the observation is one Discrete number."""

import numpy as np

from trunclab.parts import Rollout, Setup
from trunclab.parts.setup import State, Stored


class KnownMasks(Stored):
    """They let exact values and a stored policy respect masks without the environment.

    `allowed` is [seeds, states, actions]: what was allowed at every visit. It is empty on other
    tasks.
    """

    def __init__(self, setup: Setup) -> None:
        spaces, part = setup.spaces, setup.spaces.parts[0]
        is_known = spaces.masked and spaces.width == 1 and part.kind == "category"
        self.first = int(part.low[0]) if is_known else 0
        states = setup.features.sizes[0] * is_known
        self.allowed = np.ones((len(setup.seeds), states, spaces.actions), bool)
        self.bytes_per_seed = self.allowed[0].nbytes
        setup.parts.append(self)

    def observe(self, rollout: Rollout) -> None:
        if self.allowed.size:
            states = rollout.observations[:, 0].astype(int) - self.first
            at = rollout.steps["lane"], states
            np.logical_and.at(self.allowed, at, rollout.observations[:, 1:] != 0)

    def state(self, lane: int) -> State:
        return {"allowed": self.allowed[lane]}

    def restore(self, lane: int, state: State) -> None:
        self.allowed[lane] = state["allowed"]
