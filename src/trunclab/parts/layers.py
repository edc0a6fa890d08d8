"""Stacked layers. Inputs are [seeds, batch, width], and each seed has parameters of its own."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from trunclab.errors import TrunclabError
from trunclab.fast.eager import affine
from trunclab.parts.seeds import Seeds

MOST_WEIGHTS = 2**27  # of one seed in one layer
SMALL_PATCH = 128  # numbers; up to here, copying out the patches is faster than conv2d


class Linear(nn.Module):
    """With PyTorch's default initialisation or, given a `gain`, an orthogonal one."""

    def __init__(self, inputs: int, outputs: int, seeds: Seeds, gain: float | None = None) -> None:
        super().__init__()
        if inputs * outputs > MOST_WEIGHTS:
            raise TrunclabError(
                f"a layer of {inputs} x {outputs} is past the limit of 2^27 weights; lower "
                "algo.hidden"
            )

        def initial(weight: Tensor, generator: torch.Generator) -> Any:
            if gain is None:
                return weight.uniform_(-(inputs**-0.5), inputs**-0.5, generator=generator)
            return nn.init.orthogonal_(weight, gain, generator)

        self.weight = seeds.parameter(inputs, outputs, fill=initial)
        self.bias = seeds.parameter(1, outputs, fill=initial if gain is None else 0.0)

    def forward(self, x: Tensor) -> Tensor:
        return affine(x, self.weight, self.bias)


class Conv(Linear):
    """A linear layer on each patch. Takes and gives [seeds, batch, height, width, channels]."""

    def __init__(
        self, inputs: int, outputs: int, kernel: int, stride: int, seeds: Seeds,
        gain: float | None = None,
    ) -> None:  # fmt: skip
        super().__init__(kernel * kernel * inputs, outputs, seeds, gain)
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


class LayerNorm(nn.Module):
    def __init__(self, width: int, seeds: Seeds, eps: float = 1e-5) -> None:
        super().__init__()
        self.weight, self.bias = seeds.parameter(1, width, fill=1.0), seeds.parameter(1, width)
        self.eps = eps

    def forward(self, x: Tensor) -> Tensor:
        centred = x - x.mean(2, keepdim=True)
        variance = (centred * centred).mean(2, keepdim=True)
        return centred / (variance + self.eps).sqrt() * self.weight + self.bias


class Dropout(nn.Module):
    """Active only where a gradient is taken, so not in acting, targets or evaluation."""

    def __init__(self, p: float, seeds: Seeds) -> None:
        super().__init__()
        if not 0 <= p < 1:
            raise TrunclabError(f"Dropout's p={p} must be at least 0 and below 1")
        self.p, self.seeds = p, seeds

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and torch.is_grad_enabled()):
            return x
        return x * (self.seeds.uniform(*x.shape[1:]) >= self.p) / (1 - self.p)


class NoisyLinear(Linear):
    """Factorised noise (Fortunato et al., 2018), new at each call while exploring and learning."""

    def __init__(self, inputs: int, outputs: int, seeds: Seeds, sigma: float = 0.5) -> None:
        super().__init__(inputs, outputs, seeds)
        self.weight_sigma = seeds.parameter(inputs, outputs, fill=sigma * inputs**-0.5)
        self.bias_sigma = seeds.parameter(1, outputs, fill=sigma * inputs**-0.5)
        self.seeds = seeds

    def forward(self, x: Tensor) -> Tensor:
        if not self.training:
            return super().forward(x)
        draws = (self.seeds.normal(1, size) for size in self.weight.shape[1:])
        before, after = (draw.sign() * draw.abs().sqrt() for draw in draws)
        return super().forward(x) + affine(x * before, self.weight_sigma, self.bias_sigma) * after


@contextmanager
def evaluating(network: nn.Module) -> Iterator[None]:
    """No gradient, dropout or noise: for targets and evaluation."""
    training = [module for module in network.modules() if module.training]
    for module in training:
        vars(module)["training"] = False
    try:
        with torch.no_grad():
            yield
    finally:
        for module in training:
            vars(module)["training"] = True
