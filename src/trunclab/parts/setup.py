"""All that an agent is built from."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar

from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from trunclab.arguments import keywords
from trunclab.config import Config
from trunclab.errors import TrunclabError
from trunclab.fast.gap import as_written
from trunclab.fast.trust import is_marked
from trunclab.parts.features import Features
from trunclab.parts.repeat import is_recording, refilled
from trunclab.parts.seeds import Seeds
from trunclab.spaces import Spaces
from trunclab.truncation import Mode

State = dict[str, NDArray[Any]]
Plugins = Mapping[str, Callable[..., Any]]  # by role: agent, network, objective, loss
Kind = TypeVar("Kind")
LOSSES: Plugins = {"mse": functional.mse_loss, "huber": functional.huber_loss}


class Stored(ABC):
    """A part that puts one seed's state into a checkpoint by itself."""

    bytes_per_seed = 0
    holds: tuple[str, ...] = ()  # where a checkpoint looks for more variables

    @abstractmethod
    def state(self, lane: int) -> State: ...

    @abstractmethod
    def restore(self, lane: int, state: State) -> None: ...


class Setup:
    """A seed's place on the first axis of every array is its *lane*."""

    def __init__(
        self, config: Config, spaces: Spaces, plugins: Plugins, mode: Mode, trains: bool = True
    ) -> None:
        self.config, self.spaces, self.plugins, self.mode = config, spaces, plugins, mode
        self.trains = trains  # if not, buffers take no room
        self.seeds = Seeds(config.seeds, config.device)
        clock_limit = config.env.step_limit if mode.sees_clock else None
        self.features = Features(config, spaces, clock_limit).to(config.device)
        self._round = 0
        self.heartbeat: Callable[[], None] = lambda: None  # for every step and update; it may raise
        self.parts: list[Stored] = []
        # Whether forward passes and updates may be replayed from a tape, and what stopped one.
        self.acts_fast = self.learns_fast = False
        self.obstacles: set[str] = set()
        self.used: set[str] = set()  # the roles and settings that the agent has asked for

        loss = plugins.get("loss")
        if isinstance(loss, type) or (isinstance(loss, nn.Module) and list(loss.parameters())):
            raise TrunclabError(
                f"train.loss={config.train.loss} must be a function, or an object without "
                "parameters such as nn.SmoothL1Loss(reduction='none')"
            )
        own = self._bound("loss")
        self._loss = own or partial(LOSSES.get(config.train.loss, LOSSES["mse"]), reduction="none")

    @property
    def code(self) -> dict[str, Any]:
        return {f"{role} code": code for role, code in self.plugins.items()}

    @property
    def round(self) -> int:
        return self.changing("the round or a schedule", self._round)

    @round.setter
    def round(self, value: int) -> None:
        self._round = value

    def changing(self, what: str, value: Kind) -> Kind:
        """`value`, which a tape would freeze."""
        if is_recording():
            self.obstacles.add(f"it reads {what} in Python; pass that through setup.number")
        return value

    @property
    def progress(self) -> float:
        """From 0 in the first round, towards 1."""
        return self.round / self.config.train.rounds

    def number(self, read: Callable[[], float]) -> Tensor:
        """A Python value that changes, such as a schedule's, as a tensor that a tape follows."""
        return refilled((1,), lambda out: out.fill(read()), self.config.device)

    def loss(self, prediction: Tensor, target: Tensor) -> Tensor:
        """`train.loss`, for each sample."""
        assert prediction.shape == target.shape, f"{prediction.shape} is not {target.shape}"
        self.used.add("loss")
        if "loss" in self.plugins and not is_marked(self.plugins["loss"]):
            return as_written(self._checked_loss, prediction, target)
        return self._checked_loss(prediction, target)

    def _checked_loss(self, prediction: Tensor, target: Tensor) -> Tensor:
        losses = self._loss(prediction, target)
        if getattr(losses, "shape", None) != prediction.shape:
            raise TrunclabError(
                f"train.loss={self.config.train.loss} must give a loss for each sample, in its "
                "arguments' shape; a mean over all of them mixes seeds (reduction='none' does not)"
            )
        return losses

    def parts_of(self, kind: type[Kind]) -> list[Kind]:
        return [part for part in self.parts if isinstance(part, kind)]

    def plugin(self, role: str, **offered: Any) -> Callable[..., Any] | None:
        """The code in that role, if any, given what it names of `algo.kwargs` and `offered`."""
        self.used.add(role)
        return self._bound(role, **offered)

    def _bound(self, role: str, **offered: Any) -> Callable[..., Any] | None:
        if (code := self.plugins.get(role)) is None:
            return None
        signature = inspect.signature(code.forward if isinstance(code, nn.Module) else code)
        parameters, given = signature.parameters, getattr(code, "keywords", ())  # by a partial
        takes_any = any(each.kind == each.VAR_KEYWORD for each in parameters.values())
        kwargs = keywords(code, self.config.algo.kwargs, seed=None)
        own = {k: v for k, v in kwargs.items() if takes_any or k in parameters}
        self.used |= {f"kwargs.{key}" for key in own}
        offered = {k: v for k, v in offered.items() if k in parameters and k not in given}
        return partial(code, **offered | own)
