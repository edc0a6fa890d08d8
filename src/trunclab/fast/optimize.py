"""Steps on [seeds, size] tensors, bound once. Each changes only the rows of the seeds it is given."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Seeds = NDArray[np.bool_]
Step = Callable[[Seeds, float], None]  # takes the seeds and a rate
BETAS = 0.9, 0.999


def aligned(size: int, multiple: int = 16) -> int:
    return -(-size // multiple) * multiple


def sgd(weights: Tensor, gradients: Tensor) -> Step:
    def step(learning: Seeds, lr: float) -> None:
        for seed in np.flatnonzero(learning).tolist():
            weights[seed].add_(gradients[seed], alpha=-lr)

    return step


def adam(
    weights: Tensor, gradients: Tensor, mean: Tensor, square: Tensor, counts: NDArray[np.int64],
    eps: float,
) -> Step:  # fmt: skip
    """`counts` is each seed's number of steps, this one included. Change it in place."""

    def step(learning: Seeds, lr: float) -> None:
        for seed in np.flatnonzero(learning).tolist():
            torch._fused_adam_(
                [weights[seed]], [gradients[seed]], [mean[seed]], [square[seed]], [],
                [weights.new_full((), int(counts[seed]))], lr=lr, beta1=BETAS[0], beta2=BETAS[1],
                eps=eps, weight_decay=0.0, amsgrad=False, maximize=False,
            )  # fmt: skip

    return step


def follow(target: Tensor, weights: Tensor) -> Step:
    def step(due: Seeds, tau: float) -> None:
        for seed in np.flatnonzero(due).tolist():
            target[seed].lerp_(weights[seed], tau)

    return step
