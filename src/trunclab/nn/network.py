"""The network that algorithms share: a trunk for each picture, then hidden layers and a head."""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from trunclab.errors import TrunclabError
from trunclab.nn.setup import Setup

MOST_WEIGHTS = 2**27  # in one layer
# [channels, kernel, stride] for large and small pictures.
NATURE_DQN = ((32, 8, 4), (64, 4, 2), (64, 3, 1))
MINATAR_DQN = ((16, 3, 1),)


class Network(nn.Module):
    """From features [batch, width], and any `extra` numbers after them, to [batch, outputs].

    `algo.network` replaces the hidden layers and the head. A `head_gain` asks for orthogonal
    weights.
    """

    def __init__(
        self,
        setup: Setup,
        outputs: int,
        extra: int = 0,
        activation: Callable[[Tensor], Tensor] = torch.relu_,
        head_gain: float | None = None,
    ) -> None:
        super().__init__()
        self.activation = activation
        features, hidden = setup.features, setup.config.algo.hidden
        self.sizes = [*features.sizes, features.width - sum(features.sizes) + extra]
        gain = None if head_gain is None else math.sqrt(2)

        self.convolutions = nn.ModuleList()
        self.trunks: dict[int, tuple[tuple[int, ...], range]] = {}  # a part's frame and layers
        inputs = sum(self.sizes)
        if setup.config.algo.conv not in ("auto", ()) and not setup.spaces.images:
            name = setup.config.env.name
            raise TrunclabError(f"algo.conv needs images, and {name} has none; use auto")
        for part, frame in setup.spaces.images if setup.config.algo.conv else ():
            first = len(self.convolutions)
            inputs += self._add_trunk(setup, frame, self.sizes[part], gain) - self.sizes[part]
            self.trunks[part] = frame, range(first, len(self.convolutions))

        self.hidden = nn.ModuleList()
        self.is_users = "network" in setup.plugins
        if own := setup.plugin("network", hidden=hidden):
            self.head = own(inputs, outputs)
            for module in self.modules():  # a `train` of its own may keep a layer frozen
                if type(module).train is not nn.Module.train:
                    module.train(module.training)
        else:
            widths = (inputs, *hidden)
            self.hidden.extend(_linear(*sizes, gain) for sizes in pairwise(widths))
            self.head = _linear(widths[-1], outputs, head_gain)
        self.outputs = outputs

    def forward(self, x: Tensor) -> Tensor:
        if self.trunks:
            pieces = list(x.split(self.sizes, dim=1))
            for part, (frame, layers) in self.trunks.items():
                image = as_images(pieces[part], frame)
                for layer in layers:
                    image = self.convolutions[layer](image).relu()
                pieces[part] = image.permute(0, 2, 3, 1).flatten(1)
            pieces = [piece for piece in pieces if piece.shape[1]]
            x = pieces[0] if len(pieces) == 1 else torch.cat(pieces, dim=1)
        for linear in self.hidden:
            x = self.activation(linear(x))
        y = self.head(x.clone() if self.is_users else x)  # theirs may work in place
        if self.is_users and getattr(y, "shape", None) != (wanted := (len(x), self.outputs)):
            raise TrunclabError(
                f"algo.network must give [batch, outputs] = {list(wanted)}, not "
                f"{list(y.shape) if isinstance(y, Tensor) else type(y).__name__}"
            )
        return y

    def _add_trunk(
        self, setup: Setup, frame: tuple[int, ...], size: int, gain: float | None
    ) -> int:
        """Returns how many numbers it gives."""
        channels, *sides = frame if _channels_first(frame) else (frame[2], *frame[:2])
        channels *= size // math.prod(frame)
        layers = setup.config.algo.conv
        if layers == "auto":
            layers = NATURE_DQN if min(sides) >= 36 else MINATAR_DQN
        for outputs, kernel, stride in layers:
            if kernel > min(sides):
                raise TrunclabError(
                    f"algo.conv: a kernel of {kernel} does not fit an image of {sides}"
                )
            self.convolutions.append(
                _initialized(nn.Conv2d(channels, outputs, kernel, stride), gain)
            )
            channels, sides = outputs, [(side - kernel) // stride + 1 for side in sides]
        return channels * math.prod(sides)


def _linear(inputs: int, outputs: int, gain: float | None) -> nn.Module:
    if inputs * outputs > MOST_WEIGHTS:
        raise TrunclabError(
            f"a layer of {inputs} x {outputs} is past the limit of 2^27 weights; lower algo.hidden"
        )
    return _initialized(nn.Linear(inputs, outputs), gain)


def _initialized(layer: Any, gain: float | None) -> nn.Module:
    if gain is not None:
        nn.init.orthogonal_(layer.weight, gain)
        nn.init.zeros_(layer.bias)
    return layer


def as_images(x: Tensor, frame: tuple[int, ...]) -> Tensor:
    """[batch, channels, height, width], with stacked frames as more channels.

    In memory the channels come last, which convolutions are quickest with.
    """
    order = (3, 4, 1, 2) if _channels_first(frame) else (2, 3, 1, 4)
    images = x.unflatten(1, (-1, *frame)).permute(0, *order).flatten(3).contiguous()
    return images.permute(0, 3, 1, 2)


def _channels_first(frame: tuple[int, ...]) -> bool:
    return frame[0] < min(frame[1:])
