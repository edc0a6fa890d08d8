"""The Q-network, for many seeds at once.

It is an ordinary module, except that every parameter and input has the seeds as its first axis.
Acting, learning, evaluation and `load_policy` all use this one definition.
"""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from trunclab.agent.features import Features
from trunclab.architecture import Architecture

Generators = Sequence[torch.Generator]  # one for each seed
SMALL_PATCH = 128  # numbers; up to here, copying out the patches is faster than conv2d


class QNetwork(nn.Module):
    def __init__(self, architecture: Architecture, generators: Generators) -> None:
        super().__init__()
        self.architecture = architecture
        self.features = Features(architecture.spaces)
        self.convolutions = nn.ModuleList(
            Conv(*layer, generators) for layer in architecture.convolutions
        )
        *hidden, head = pairwise(architecture.widths)
        self.hidden = nn.ModuleList(Linear(*sizes, generators) for sizes in hidden)
        self.head = Linear(*head, generators)

    def forward(self, observation: Tensor, t: Tensor) -> Tensor:
        """Q-values [seeds, batch, actions] of observations [seeds, batch, width] at steps `t`."""
        x = self.features(observation)
        if self.convolutions:
            x = self.features.as_images(x)
            for convolution in self.convolutions:
                x = convolution(x).relu()
            x = x.flatten(2)
        if limit := self.architecture.clock_limit:
            steps_left = (limit - t).clamp(min=1)
            x = torch.cat([x, (steps_left * (2 / limit) - 1).unsqueeze(2)], dim=2)
        for layer in self.hidden:
            x = layer(x).relu_()
        x = self.head(x)
        if self.architecture.dueling:
            value, advantage = x.split([1, x.shape[2] - 1], dim=2)
            return value + advantage - advantage.mean(dim=2, keepdim=True)
        return x


class Linear(nn.Module):
    def __init__(self, inputs: int, outputs: int, generators: Generators) -> None:
        super().__init__()
        self.weight = _initial((inputs, outputs), inputs, generators)
        self.bias = _initial((1, outputs), inputs, generators)

    def forward(self, x: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, x, self.weight)


class Conv(Linear):
    """A linear layer on each patch. Takes and gives [seeds, batch, height, width, channels]."""

    def __init__(
        self, inputs: int, outputs: int, kernel: int, stride: int, generators: Generators
    ) -> None:
        super().__init__(kernel * kernel * inputs, outputs, generators)
        self.kernel, self.stride = kernel, stride

    def forward(self, x: Tensor) -> Tensor:
        if self.weight.shape[1] > SMALL_PATCH:
            return torch.stack(list(map(self._convolve, x, self.weight, self.bias)))
        for axis in (2, 3):
            x = x.unfold(axis, self.kernel, self.stride)
        patches = x.movedim(4, 6).flatten(4).flatten(1, 3)
        return super().forward(patches).unflatten(1, x.shape[1:4])

    def _convolve(self, images: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        """One seed's. A grouped convolution's rounding would depend on the number of seeds."""
        filters = weight.unflatten(0, (self.kernel, self.kernel, -1)).permute(3, 2, 0, 1)
        maps = torch.conv2d(images.permute(0, 3, 1, 2), filters, bias[0], self.stride)
        return maps.permute(0, 2, 3, 1)


def _initial(shape: tuple[int, ...], fan_in: int, generators: Generators) -> nn.Parameter:
    """PyTorch's default initialisation, drawn from each seed's own generator."""
    bound = fan_in**-0.5
    draws = [torch.empty(shape).uniform_(-bound, bound, generator=each) for each in generators]
    return nn.Parameter(torch.stack(draws))
