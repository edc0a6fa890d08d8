"""The TD target and the loss. Tensors are [seeds, batch], and Q-values [seeds, batch, actions]."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

LOSSES: dict[str, Callable[..., Tensor]] = {
    "mse": functional.mse_loss,
    "huber": functional.huber_loss,
}


class Batch(NamedTuple):
    """Sampled transitions. With n-step returns, "next" is the end of the window."""

    observation: Tensor
    t: Tensor
    action: Tensor
    reward: Tensor  # summed and discounted over the window
    discount: Tensor  # gamma ** steps, or 0 where the truncation rule does not bootstrap
    next_observation: Tensor
    next_t: Tensor
    weight: Tensor  # of each loss in the gradient: its importance weight / batch size


class Loss(NamedTuple):
    per_sample: Tensor  # a seed's loss is the mean of its row
    q: Tensor
    target: Tensor


def td_target(reward: Tensor, discount: Tensor, selector: Tensor, evaluator: Tensor) -> Tensor:
    """`selector` picks the next action and `evaluator` values it; they differ in Double DQN."""
    assert reward.shape == discount.shape == selector.shape[:2]
    assert selector.shape == evaluator.shape
    return reward + discount * _of_action(evaluator, selector.max(dim=2).indices)


def q_learning_loss(
    online: nn.Module, target: nn.Module, batch: Batch, double: bool, loss: str
) -> Loss:
    with torch.no_grad():
        evaluator = target(batch.next_observation, batch.next_t)
        selector = online(batch.next_observation, batch.next_t) if double else evaluator
        wanted = td_target(batch.reward, batch.discount, selector, evaluator)
    q = _of_action(online(batch.observation, batch.t), batch.action)
    return Loss(LOSSES[loss](q, wanted, reduction="none"), q.detach(), wanted)


def _of_action(q_values: Tensor, action: Tensor) -> Tensor:
    assert q_values.shape[:2] == action.shape
    return q_values.gather(2, action.unsqueeze(2)).squeeze(2)
