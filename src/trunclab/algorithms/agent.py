"""What the trainer asks of an algorithm."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

from torch import Tensor, nn

from trunclab.data import Transitions
from trunclab.jit.python_state import loaded, plain_state
from trunclab.nn import Setup

Metrics = dict[str, Any]  # numbers to log


class Agent(ABC):
    """Observations are [batch, features], and a mask is None or shows the allowed actions."""

    network: nn.Module  # all that `act` and `value` need; a policy stores it
    action_spaces: ClassVar[tuple[str, ...]] = ("discrete",)  # or "box", or "bounded box"
    factors_actions = False  # it chooses each element of a MultiDiscrete action apart
    values_exploration = False  # `value` is that of the exploring policy, not the greedy one
    # The key in YAML, and the dataclass, of the settings that are its own.
    section: ClassVar[tuple[str, type] | None] = None

    def __init__(self, setup: Setup) -> None:
        self.setup, self.config = setup, setup.config
        self.settings: Any = self.section and setup.config.section(*self.section)

    @abstractmethod
    def act(self, observation: Tensor, mask: Tensor | None, explore: bool) -> Tensor:
        """An index for each observation, or for a Box [batch, actions] numbers from -1 to 1."""

    @abstractmethod
    def value(self, observation: Tensor, mask: Tensor | None) -> Tensor:
        """Each state's value, [batch]."""

    @abstractmethod
    def learn(self) -> Metrics | None:
        """End a round. What an `Update` gives is logged by itself."""

    def observe(self, transitions: Transitions) -> None:  # noqa: B027
        """Take in steps, if they are wanted anywhere else than in one of trunclab's buffers."""

    @property
    def observes(self) -> bool:
        return type(self).observe is not Agent.observe

    def bonus(self, observation: Tensor, mask: Tensor | None) -> Tensor:
        """What `value` counts at each of these states besides the reward."""
        return observation.new_zeros(len(observation))

    def objective(self, default: Callable[..., Any]) -> Callable[[Any], Any]:
        """`algo.objective` or else `default`. Either takes this agent and a batch."""
        return partial(self.setup.plugin("objective") or default, self)

    def state_dict(self) -> dict[str, Any]:
        """What a resume needs: attributes that are plain data, or have a `state_dict` too."""
        return plain_state(vars(self), self)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        loaded(vars(self), state)
