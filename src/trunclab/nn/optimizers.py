"""Optimisers' steps on [seeds, size] tensors. Each changes only the `rows` that are true."""

import torch
from torch import Tensor

BETAS = 0.9, 0.999


def sgd(weights: Tensor, gradients: Tensor, rows: Tensor, lr: Tensor) -> None:
    weights.addcmul_(gradients.where(rows, 0), lr, value=-1)


def adam(
    weights: Tensor, gradients: Tensor, rows: Tensor, lr: Tensor, moments: Tensor, steps: Tensor,
    eps: float,
) -> None:  # fmt: skip
    """`steps` is each seed's number of earlier steps, as a column."""
    (mean, square), count = moments, steps.to(torch.float64) + 1
    first, second = ((1 - beta**count).float() for beta in BETAS)
    keep_mean, keep_square = (torch.where(rows, beta, 1.0) for beta in BETAS)
    rate, scale = (lr / first).where(rows, 0), second.rsqrt()
    gradient = gradients.where(rows, 0)
    mean.mul_(keep_mean).add_(gradient, alpha=1 - BETAS[0])
    square.mul_(keep_square).addcmul_(gradient, gradient, value=1 - BETAS[1])
    spread = gradient.copy_(square).sqrt_().mul_(scale).add_(eps)  # in place, to spare memory
    weights.addcmul_(mean / spread, rate, value=-1)
