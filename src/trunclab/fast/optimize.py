"""Steps on [seeds, size] tensors, bound once. Each changes only the rows of the given seeds."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from trunclab.fast import eager
from trunclab.fast.tape import Tape

Seeds = NDArray[np.bool_]
Step = Callable[[Seeds, float], None]  # takes the seeds and a rate
BETAS = 0.9, 0.999


def aligned(size: int, multiple: int = 16) -> int:
    return -(-size // multiple) * multiple


def sgd(weights: Tensor, gradients: Tensor) -> Step:
    return _step([weights], lambda lr: [weights.addcmul(gradients, lr, value=-1)])


def adam(
    weights: Tensor, gradients: Tensor, mean: Tensor, square: Tensor, counts: NDArray[np.int64],
    eps: float,
) -> Step:  # fmt: skip
    """`counts` is each seed's number of steps, this one included. Change it in place."""

    def new(lr: Tensor) -> list[Tensor]:
        count = torch.from_numpy(counts).to(weights.device, torch.float64)[:, None]
        first, second = ((1 - beta**count).float() for beta in BETAS)
        rate, scale = lr / first, second.rsqrt()
        new_mean = mean + (gradients - mean) * (1 - BETAS[0])
        new_square = square * BETAS[1] + gradients * gradients * (1 - BETAS[1])
        return [weights - rate * new_mean / (new_square.sqrt() * scale + eps), new_mean, new_square]

    return _step([weights, mean, square], new)


def follow(target: Tensor, weights: Tensor) -> Step:
    return _step([target], lambda tau: [target.lerp(weights, tau)])


def _step(tensors: list[Tensor], new: Callable[[Tensor], list[Tensor]]) -> Step:
    chosen, rate = np.zeros(len(tensors[0]), bool), np.zeros(1, np.float32)
    nobody = chosen.tobytes()

    def change() -> None:
        rows, by = (torch.from_numpy(each).to(tensors[0].device) for each in (chosen, rate))
        for tensor, values in zip(tensors, new(by), strict=True):
            tensor.copy_(values.where(rows[:, None], tensor))

    tape = Tape(change) if eager.is_on() else None
    if tape:
        tape.rewind()

    def step(seeds: Seeds, by: float) -> None:
        if seeds.tobytes() != nobody:
            chosen[:], rate[0] = seeds, by
            tape.replay(seeds) if tape else change()

    return step
