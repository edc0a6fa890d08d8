"""Small functions of tensors whose first axis is the batch."""

import math
from statistics import NormalDist

import numpy as np
import torch
from torch import Tensor

from trunclab.streams import RNG, Stream

HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)


def of_action(values: Tensor, action: Tensor) -> Tensor:
    """From a value for each action, [..., actions], that of the one taken."""
    assert values.shape[:-1] == action.shape
    return values.gather(-1, action.unsqueeze(-1)).squeeze(-1)


def allowed(scores: Tensor, mask: Tensor | None) -> Tensor:
    """Masked actions get a score so low that no maximum picks them and a softmax gives them 0."""
    return scores if mask is None else torch.where(mask, scores, -1e30)


def epsilon_greedy(q_values: Tensor, mask: Tensor | None, epsilon: float) -> Tensor:
    """The best allowed action of each row, or with probability `epsilon` any allowed one."""
    coin, scores = torch.rand(len(q_values), 1 + q_values.shape[1], device=q_values.device).split(
        [1, q_values.shape[1]], dim=1
    )
    return allowed(torch.where(coin < epsilon, scores, q_values), mask).argmax(dim=1)


def gaussian_log_prob(noise: Tensor, log_std: Tensor) -> Tensor:
    """Of the action that lies `noise` standard deviations from the mean, over all its elements."""
    return (-0.5 * noise * noise - log_std - HALF_LOG_TWO_PI).sum(-1)


def normal_quantiles(count: int, elements: int) -> Tensor:
    """Fixed noise [count, elements] with mean 0 and variance 1, in another order in each column."""
    points = np.array([NormalDist().inv_cdf((i + 0.5) / count) for i in range(count)])
    orders = RNG([0], Stream.NOISE).uniform(count, elements)[0].argsort(axis=0, kind="stable")
    return torch.tensor((points / points.std())[orders], dtype=torch.float32)


def standardized(x: Tensor, weight: Tensor) -> Tensor:
    """To mean 0 and standard deviation 1 over a batch whose weights add up to 1."""
    centred = x - (weight * x).sum(0, keepdim=True)
    unbiased = (1 - (weight * weight).sum(0, keepdim=True)).clamp(min=1e-6)
    variance = (weight * centred * centred).sum(0, keepdim=True) / unbiased
    return centred / (variance.sqrt() + 1e-8)
