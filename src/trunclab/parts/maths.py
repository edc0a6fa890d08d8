"""Small functions of tensors [seeds, batch, ...]. None of them reduces over the seeds."""

import math

import torch
from torch import Tensor

HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)


def of_action(values: Tensor, action: Tensor) -> Tensor:
    """From a value for each action, that of the one taken."""
    assert values.shape[:2] == action.shape
    return values.gather(2, action.unsqueeze(2)).squeeze(2)


def allowed(scores: Tensor, mask: Tensor | None) -> Tensor:
    """Masked actions get a score so low that no maximum picks them and a softmax gives them 0."""
    return scores if mask is None else torch.where(mask, scores, -1e30)


def gaussian_log_prob(noise: Tensor, log_std: Tensor) -> Tensor:
    """Of the action that lies `noise` standard deviations from the mean."""
    return (-0.5 * noise * noise - log_std - HALF_LOG_TWO_PI).sum(2)


def standardized(x: Tensor, weight: Tensor) -> Tensor:
    """To mean 0 and deviation 1 within each seed's batch, whose weights add up to 1."""
    centred = x - (weight * x).sum(1, keepdim=True)
    unbiased = (1 - (weight * weight).sum(1, keepdim=True)).clamp(min=1e-6)
    variance = (weight * centred * centred).sum(1, keepdim=True) / unbiased
    return centred / (variance.sqrt() + 1e-8)


def linear_schedule(start: float, end: float, step: int, steps: int) -> float:
    """From `start` at step 0 to `end` at `steps`, and constant from there."""
    return end if step >= steps else start + (end - start) * step / steps
