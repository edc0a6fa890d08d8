"""The network that algorithms share: a trunk for each picture, then hidden layers and a head."""

import math
from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor, nn

from trunclab.errors import TrunclabError
from trunclab.parts.layers import Conv, Linear
from trunclab.parts.setup import Setup

# [channels, kernel, stride] for large and small pictures.
NATURE_DQN = ((32, 8, 4), (64, 4, 2), (64, 3, 1))
MINATAR_DQN = ((16, 3, 1),)


class Network(nn.Module):
    """From features [seeds, batch, width], and any `extra` numbers after them, to `outputs`.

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
        features, hidden, seeds = setup.features, setup.config.algo.hidden, setup.seeds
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
            self.head = own(inputs, outputs, seeds).to(seeds.device)
        else:
            widths = (inputs, *hidden)
            self.hidden.extend(Linear(*sizes, seeds, gain) for sizes in pairwise(widths))
            self.head = Linear(widths[-1], outputs, seeds, head_gain)
        self.outputs = outputs

    def forward(self, x: Tensor) -> Tensor:
        if self.trunks:
            pieces = list(x.split(self.sizes, dim=2))
            for part, (frame, layers) in self.trunks.items():
                image = as_images(pieces[part], frame)
                for layer in layers:
                    image = self.convolutions[layer](image).relu()
                pieces[part] = image.flatten(2)
            pieces = [piece for piece in pieces if piece.shape[2]]
            x = pieces[0] if len(pieces) == 1 else torch.cat(pieces, dim=2)
        for linear in self.hidden:
            x = self.activation(linear(x))
        y = self.head(x.clone() if self.is_users else x)  # theirs may work in place
        if y.shape != (wanted := (*x.shape[:2], self.outputs)):
            raise TrunclabError(
                f"algo.network must give [seeds, batch, outputs] = {list(wanted)}, not "
                f"{list(y.shape)}"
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
            self.convolutions.append(Conv(channels, outputs, kernel, stride, setup.seeds, gain))
            channels, sides = outputs, [(side - kernel) // stride + 1 for side in sides]
        return channels * math.prod(sides)


def as_images(x: Tensor, frame: tuple[int, ...]) -> Tensor:
    """[seeds, batch, height, width, channels], with stacked frames as more channels."""
    order = (4, 5, 2, 3) if _channels_first(frame) else (3, 4, 2, 5)
    return x.unflatten(2, (-1, *frame)).permute(0, 1, *order).flatten(4).contiguous()


def _channels_first(frame: tuple[int, ...]) -> bool:
    return frame[0] < min(frame[1:])
