"""Many environments, stepped together."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trunclab.config.schema import Env
from trunclab.envs.spaces import Spaces

# One step of one environment.
STEP = np.dtype(
    [
        ("reward", "f8"),  # the environment's own
        ("shaped", "f8"),  # the reward function's
        ("value", "f4"),  # the agent's estimate before the step
        ("seed", "i4"),  # the seed's place in the stack
        ("copy", "i4"),  # which of the seed's environments
        ("t", "i4"),
        ("terminated", "?"),
        ("truncated", "?"),
    ],
    align=True,
)

State = dict[str, NDArray[Any]]


class EnvBatch(ABC):
    """Nothing resets by itself, so `next_observation` is always the true successor."""

    def __init__(self, settings: Env, spaces: Spaces, indices: int) -> None:
        self.name = settings.name
        self.observation = np.zeros((indices, spaces.row_width), spaces.dtype)
        self.next_observation = np.zeros_like(self.observation)
        self.actions = np.zeros((indices, spaces.action_size), np.float32)  # in the agent's units
        self.steps = np.zeros(indices, STEP)
        self.steps["seed"] = np.arange(indices)
        self.playing = np.zeros(indices, bool)
        # Of the episode that the last reset ended: its score, success and `env.log_info`.
        self.endings = np.full((indices, 2 + len({"success", *settings.log_info})), np.nan)
        self.faults: dict[int, str] = {}  # why an environment stopped for good
        self.heartbeat: Callable[[], object] = lambda: None  # called all through a long restore

    @abstractmethod
    def reset(self, index: int, seed: int) -> None:
        """Start an episode and fill its `observation`."""

    @abstractmethod
    def step(self) -> None:
        """Take `actions` in each playing environment; fill reward, flags and next observation."""

    @abstractmethod
    def state(self, index: int) -> State: ...

    @abstractmethod
    def restore(self, index: int, state: State) -> bool:
        """Return to `state`, and say whether it is exactly as it was."""

    def mirror(self, training: EnvBatch, takes_over: bool) -> None:  # noqa: B027
        """Play each seed's task as it stands in `training`: on a copy, or on the very same one."""

    def begin(self, limit: int | None) -> None:  # noqa: B027
        """From the next resets on, let episodes run to `limit`, or else to the settings' own."""

    def statistics(self, index: int) -> State:
        """What its wrappers have learned of the observations, which a stored policy needs."""
        return {}

    def close(self) -> None:  # noqa: B027
        """Let go of any environments."""

    def fail(self, index: int, why: str) -> None:
        self.faults.setdefault(index, why)
        self.playing[index] = False
