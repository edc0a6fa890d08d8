"""The one layer that torch lacks, and the switch between training and evaluation."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn import functional

# Acting does without what these do while they learn.
LEARNING_ONLY = (nn.modules.dropout._DropoutNd, nn.modules.batchnorm._NormBase)


class NoisyLinear(nn.Linear):
    """Factorised noise (Fortunato et al., 2018), new at each call while exploring and learning."""

    def __init__(self, inputs: int, outputs: int, sigma: float = 0.5) -> None:
        super().__init__(inputs, outputs)
        self.weight_sigma = nn.Parameter(torch.full((outputs, inputs), sigma * inputs**-0.5))
        self.bias_sigma = nn.Parameter(torch.full((outputs,), sigma * inputs**-0.5))

    def forward(self, x: Tensor) -> Tensor:
        if not self.training:
            return super().forward(x)
        draws = (torch.randn(size, device=x.device) for size in self.weight.shape)
        after, before = (draw.sign() * draw.abs().sqrt() for draw in draws)
        noise = functional.linear(x * before, self.weight_sigma, self.bias_sigma) * after
        return super().forward(x) + noise


@contextmanager
def evaluating(network: nn.Module) -> Iterator[None]:
    """No gradient, dropout or noise: for targets and evaluation."""
    with in_eval_mode(network.modules()), torch.no_grad():
        yield


class in_eval_mode:
    """Unlike `eval()` and `train()`, it leaves each module as it found it."""

    def __init__(self, modules: Iterable[nn.Module]) -> None:
        self._training = [module for module in modules if module.training]

    def __enter__(self) -> None:
        for module in self._training:
            vars(module)["training"] = False

    def __exit__(self, *_: object) -> None:
        for module in self._training:
            vars(module)["training"] = True
