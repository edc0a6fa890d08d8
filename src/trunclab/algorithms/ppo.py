"""PPO (Schulman et al., 2017) with GAE, for discrete and Box actions.

A Box action is drawn from a Gaussian and learned from as drawn; only the environment gets it
clipped. A MultiDiscrete or MultiBinary action has a categorical head for each of its elements.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from trunclab.algorithms.agent import Agent
from trunclab.config.schema import Fraction, Positive, Size, Weight
from trunclab.data import Minibatch, RolloutBuffer
from trunclab.nn import Network, Setup, Update, allowed, gaussian_log_prob, of_action, standardized


@dataclass(frozen=True)
class Settings:
    epochs: Size
    clip: Positive
    gae_lambda: Fraction
    entropy: Weight
    value_weight: Weight
    initial_std: Positive
    value_clip: Positive | None = None


class ActorCritic(nn.Module):
    """The actor gives logits, or a Gaussian's mean."""

    def __init__(self, setup: Setup, initial_std: float) -> None:
        super().__init__()
        spaces = setup.spaces
        self.is_continuous, self.choices = spaces.is_continuous, spaces.choices
        self.actor = Network(setup, spaces.actions, activation=torch.tanh, head_gain=0.01)
        self.critic = Network(setup, 1, activation=torch.tanh, head_gain=1.0)
        self.exists = torch.tensor(spaces.exists) if not spaces.exists.all() else None
        if self.is_continuous:
            self.log_std = nn.Parameter(torch.full((spaces.actions,), math.log(initial_std)))

    def value(self, observation: Tensor) -> Tensor:
        return self.critic(observation).squeeze(1)

    def logits(self, observation: Tensor, mask: Tensor | None) -> Tensor:
        """[batch, choices], or [batch, elements, choices]."""
        logits = self.actor(observation).unflatten(1, self.choices)
        return allowed(logits, self.exists if mask is None else mask)

    def log_prob_and_entropy(
        self, observation: Tensor, mask: Tensor | None, action: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Each is the sum over an action's elements."""
        if self.is_continuous:
            noise = (action - self.actor(observation)) / self.log_std.exp()
            entropy = (self.log_std + 0.5 * math.log(2 * math.pi * math.e)).sum(0, keepdim=True)
            return gaussian_log_prob(noise, self.log_std), entropy
        log_probs = self.logits(observation, mask).log_softmax(dim=-1)
        log_prob = of_action(log_probs, action).view(len(action), -1).sum(1)
        return log_prob, -(log_probs.exp() * log_probs).flatten(1).sum(1)


def clipped_surrogate(agent: PPO, batch: Minibatch) -> dict[str, Tensor]:
    """loss = -min(r A, clip(r) A) + c_v (V - target)^2 - c_e entropy, each [batch].

    r is the ratio of the action's probability now to that when it was taken. The truncation rule
    has already shaped `batch.advantage` and `batch.target`.
    """
    network, ppo = agent.network, agent.settings
    log_prob, entropy = network.log_prob_and_entropy(batch.observation, batch.mask, batch.action)
    log_ratio = log_prob - batch.log_prob
    ratio, advantage = log_ratio.exp(), standardized(batch.advantage, batch.weight)
    clipped = ratio.clamp(1 - ppo.clip, 1 + ppo.clip)
    surrogate = torch.minimum(ratio * advantage, clipped * advantage)
    value = network.value(batch.observation)
    value_loss = agent.setup.loss(value, batch.target)
    if ppo.value_clip:  # the critic gains nothing by moving further from its old value
        old = batch.target - batch.advantage
        near = old + (value - old).clamp(-ppo.value_clip, ppo.value_clip)
        value_loss = torch.maximum(value_loss, agent.setup.loss(near, batch.target))
    return {
        "loss": ppo.value_weight * value_loss - surrogate - ppo.entropy * entropy,
        "q_mean": value,
        "value_loss": value_loss,
        "entropy": entropy,
        "kl": ratio - 1 - log_ratio,
    }


class PPO(Agent):
    network: ActorCritic
    section = "ppo", Settings
    action_spaces = ("discrete", "box")
    factors_actions = values_exploration = True

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.network = ActorCritic(setup, self.settings.initial_std)
        self.rollouts = RolloutBuffer(setup, self.log_prob, self.value)
        self.update = Update(setup, self.network, self.objective(clipped_surrogate), adam_eps=1e-5)

    def act(self, observation: Tensor, mask: Tensor | None, explore: bool) -> Tensor:
        if self.network.is_continuous:
            mean = self.network.actor(observation)
            return mean + self.network.log_std.exp() * torch.randn_like(mean) if explore else mean
        logits = self.network.logits(observation, mask)
        if explore:  # the Gumbel-max trick samples from the softmax
            logits = logits - (-torch.rand_like(logits).log()).log()
        return logits.argmax(dim=-1)

    def value(self, observation: Tensor, mask: Tensor | None) -> Tensor:
        return self.network.value(observation)

    def log_prob(self, observation: Tensor, mask: Tensor | None, action: Tensor) -> Tensor:
        return self.network.log_prob_and_entropy(observation, mask, action)[0]

    def learn(self) -> None:
        self.rollouts.compute_advantages(self.settings.gae_lambda)
        for batch in self.rollouts.minibatches(self.settings.epochs):
            self.update(batch)
