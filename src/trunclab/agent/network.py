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
                x = convolution(x).relu_()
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


class Conv(nn.Module):
    """Takes and gives [seeds, batch, height, width, channels]."""

    def __init__(
        self, inputs: int, outputs: int, kernel: int, stride: int, generators: Generators
    ) -> None:
        super().__init__()
        self.stride = stride
        self.weight = _initial((outputs, inputs, kernel, kernel), inputs * kernel**2, generators)
        self.bias = _initial((outputs,), inputs * kernel**2, generators)

    def forward(self, x: Tensor) -> Tensor:
        # Seed by seed: a grouped convolution's rounding would depend on the number of seeds.
        return torch.stack(
            [
                torch.conv2d(images, weight, bias, self.stride).permute(0, 2, 3, 1)
                for images, weight, bias in zip(
                    x.permute(0, 1, 4, 2, 3), self.weight, self.bias, strict=True
                )
            ]
        )


def _initial(shape: tuple[int, ...], fan_in: int, generators: Generators) -> nn.Parameter:
    """PyTorch's default initialisation, drawn from each seed's own generator."""
    bound = fan_in**-0.5
    draws = [torch.empty(shape).uniform_(-bound, bound, generator=each) for each in generators]
    return nn.Parameter(torch.stack(draws))
