"""All that an agent is built from."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any

from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from trunclab.config.arguments import keywords, signature
from trunclab.config.schema import Config
from trunclab.envs.spaces import Spaces
from trunclab.errors import UPGRADE, TrunclabError
from trunclab.jit.python_state import Plugins, Stacked
from trunclab.jit.stack import Stack
from trunclab.nn.features import Features
from trunclab.truncation import Mode

State = dict[str, NDArray[Any]]
LOSSES: dict[str, Callable[..., Tensor]] = {
    "mse": functional.mse_loss,
    "huber": functional.huber_loss,
}


class Part(Stacked, ABC):
    """A buffer, update or target. An agent uses it as one seed's, and it serves the whole stack."""

    opaque = ("setup",)

    def __init__(self, setup: Setup) -> None:
        super().__init__()
        self.setup = setup
        setup.parts.append(self)

    def bytes_per_seed(self) -> int:
        return 0

    @abstractmethod
    def bind(self) -> None:
        """Take up room for all seeds, once the stack holds the agent's tensors."""

    @abstractmethod
    def state(self, index: int) -> State: ...

    @abstractmethod
    def restore(self, index: int, state: State) -> None: ...


class Setup(Stacked):
    """The settings, the task's spaces, the round, and the code that the settings name."""

    opaque = ("config", "spaces", "mode", "stack", "features", "parts", "used")

    def __init__(
        self, config: Config, spaces: Spaces, plugins: Plugins, mode: Mode, is_eager: bool = True
    ) -> None:
        self.config, self.spaces, self.plugins, self.mode = config, spaces, plugins, mode
        self.stack = Stack(config.seeds, config.device, is_eager, config.fast)
        clock_limit = config.env.step_limit if mode.sees_clock else None
        self.features = Features(config, spaces, clock_limit).to(config.device)
        self.parts: list[Part] = []
        self.used: set[str] = set()  # the roles and settings that the agent has asked for
        self._round = 0
        self._heartbeat: Callable[[], None] = lambda: None
        loss: Any = self._bound("loss") or LOSSES.get(config.train.loss, functional.mse_loss)
        if isinstance(plugins.get("loss"), type):  # as in torch.nn:SmoothL1Loss
            loss = loss()
        for each in (each for each in (loss, plugins.get("loss")) if isinstance(each, nn.Module)):
            if any(parameter.requires_grad for parameter in each.parameters()):
                raise TrunclabError(
                    f"train.loss={config.train.loss} has parameters, which nothing would train; "
                    "put them into algo.network, and use them in algo.objective"
                )
        self.loss_function = loss if "loss" in plugins else partial(loss, reduction="none")

    @property
    def round(self) -> int:
        """The number of rounds before this one."""
        return self._round

    @property
    def progress(self) -> float:
        """From 0 in the first round, towards 1."""
        return self._round / self.config.train.rounds

    @property
    def observation_size(self) -> int:
        """Of an observation as a network is given it."""
        return self.features.width

    def schedule(self, start: float, end: float, rounds: int) -> float:
        """Linear from `start` in the first round to `end` after `rounds`, and then constant."""
        return self.stack.watch(
            lambda: end if self._round >= rounds else start + (end - start) * self._round / rounds
        )

    def loss(self, prediction: Tensor, target: Tensor) -> Tensor:
        """`train.loss`, for each sample or as their mean."""
        assert prediction.shape == target.shape, f"{prediction.shape} is not {target.shape}"
        losses = self.loss_function(prediction, target)
        shapes = (prediction.shape,) if self.config.replay.prioritized else (prediction.shape, ())
        if getattr(losses, "shape", None) not in shapes:
            raise TrunclabError(
                f"train.loss={self.config.train.loss} must give a loss for each sample, or without "
                "replay=prioritized their mean"
            )
        return losses

    def plugin(self, role: str, **offered: Any) -> Callable[..., Any] | None:
        """The code in that role, if any, given what it names of `algo.kwargs` and `offered`."""
        self.used.add(role)
        return self._bound(role, **offered)

    def parts_of[Kind](self, kind: type[Kind]) -> list[Kind]:
        return [part for part in self.parts if isinstance(part, kind)]

    def begin(self, round_: int, heartbeat: Callable[[], None]) -> None:
        """`heartbeat` is for every step and update, and may raise."""
        self._round, self._heartbeat = round_, heartbeat
        self.stack.after_agents_code()

    def heartbeat(self) -> None:
        self._heartbeat()

    def _bound(self, role: str, **offered: Any) -> Callable[..., Any] | None:
        if (code := self.plugins.get(role)) is None:
            return None
        parameters = signature(code.forward if isinstance(code, nn.Module) else code).parameters
        if role == "network" and "seeds" in parameters:
            raise TrunclabError(f"algo.network={self.config.algo.network} takes `seeds`. {UPGRADE}")
        given = getattr(code, "keywords", ())  # by a partial
        takes_any = any(each.kind == each.VAR_KEYWORD for each in parameters.values())
        kwargs = keywords(code, self.config.algo.kwargs, seed=None)
        own = {k: v for k, v in kwargs.items() if takes_any or k in parameters}
        self.used |= {f"kwargs.{key}" for key in own}
        offered = {k: v for k, v in offered.items() if k in parameters and k not in given}
        return partial(code, **offered | own)
