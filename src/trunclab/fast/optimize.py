"""Steps on [seeds, size] tensors, in plain torch. Each changes only the rows of chosen seeds."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from trunclab.fast import eager
from trunclab.fast.tape import Tape

BETAS = 0.9, 0.999


class Step:
    """Set `chosen` and `rate` in place, then call it. In a taped function it joins that tape."""

    def __init__(self, weights: Tensor, change: Callable[[Tensor, Tensor], object]) -> None:
        self.chosen, self.rate = np.zeros(len(weights), bool), np.zeros(1, np.float32)
        self._change, self._device = change, weights.device
        self._tape: Tape[None] | None = None

    def __call__(self) -> None:
        if not eager.is_on():
            return self._run()
        if self._tape is None:
            self._tape = Tape(self._run)
            self._tape.rewind()
        return self._tape.replay(self.chosen)

    def rows(self) -> Tensor:
        """`chosen`, as a column."""
        return torch.from_numpy(self.chosen[:, None]).to(self._device)

    def _run(self) -> None:
        self._change(self.rows(), torch.from_numpy(self.rate).to(self._device))


def sgd(weights: Tensor, gradients: Tensor) -> Step:
    return Step(weights, lambda rows, lr: weights.addcmul_(gradients.where(rows, 0), lr, value=-1))


def adam(
    weights: Tensor, gradients: Tensor, mean: Tensor, square: Tensor, counts: NDArray[np.int64],
    eps: float,
) -> Step:  # fmt: skip
    """`counts` is each seed's number of earlier steps, which the caller advances in place."""

    def change(rows: Tensor, lr: Tensor) -> None:
        count = torch.from_numpy(counts[:, None]).to(rows.device, torch.float64) + 1
        first, second = ((1 - beta**count).float() for beta in BETAS)
        keep_mean, keep_square = (torch.where(rows, beta, 1.0) for beta in BETAS)
        rate, scale = (lr / first).where(rows, 0), second.rsqrt()
        gradient = gradients.where(rows, 0)
        mean.mul_(keep_mean).add_(gradient, alpha=1 - BETAS[0])
        square.mul_(keep_square).addcmul_(gradient, gradient, value=1 - BETAS[1])
        spread = gradient.copy_(square).sqrt_().mul_(scale).add_(eps)  # in place, to spare memory
        weights.addcmul_(mean / spread, rate, value=-1)

    return Step(weights, change)


def follow(target: Tensor, weights: Tensor) -> Step:
    return Step(
        target, lambda rows, tau: target.copy_(target.lerp(weights, tau).where(rows, target))
    )
