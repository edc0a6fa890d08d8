"""What the training loop asks of an algorithm."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import nn

from trunclab.parts.forward import Seen
from trunclab.parts.rollout import Rollout
from trunclab.parts.setup import Setup
from trunclab.parts.update import Objective
from trunclab.streams import Draws

Array = NDArray[Any]
Lanes = NDArray[np.bool_]  # true for some of the seeds
Metrics = dict[str, Array | float]  # one number, or one for each seed


class Agent(ABC):
    """All the seeds of a stack at once. Its tensors, arrays and numbers are checkpointed."""

    network: nn.Module  # all that `act` and `value` need; a policy stores it
    action_spaces: tuple[str, ...] = ("discrete",)  # and "box"
    values_exploration = False  # `value` is that of the exploring policy, not the greedy one

    def __init__(self, setup: Setup) -> None:
        self.setup, self.config = setup, setup.config

    @abstractmethod
    def act(self, seen: Seen, draws: Draws | None) -> Array:
        """Actions [seeds, batch, action_size]. Explore with `draws`, and be greedy without."""

    @abstractmethod
    def value(self, seen: Seen) -> Array:
        """Each state's value [seeds, batch]."""

    @abstractmethod
    def observe(self, rollout: Rollout) -> None:
        """Take in steps; a round may bring several rollouts."""

    @abstractmethod
    def learn(self, active: Lanes) -> Metrics:
        """End a round for the `active` seeds. The results of updates are logged by themselves."""

    def bonus(self, seen: Seen) -> Array | float:
        """What `value` counts at each of these states besides the reward."""
        return 0.0

    def objective(self, default: Callable[..., Any]) -> Objective:
        """`algo.objective` or else `default`. Either takes this agent and a batch."""
        return partial(self.setup.plugin("objective") or default, self)
