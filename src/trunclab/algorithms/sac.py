"""Soft actor-critic (Haarnoja et al., 2018), with twin critics and a learned temperature.

Actions lie in [-1, 1] here, whatever the environment's bounds.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from trunclab.algorithms.agent import Agent
from trunclab.config.schema import Positive, Real
from trunclab.data import Batch, ReplayBuffer
from trunclab.nn import Network, Setup, Target, Update, evaluating, gaussian_log_prob
from trunclab.nn.functional import normal_quantiles

QUANTILES = 16  # of the policy, over which a state's value is averaged


@dataclass(frozen=True)
class Settings:
    temperature: Positive
    learn_temperature: bool
    target_entropy: Real | None


class Actor(nn.Module):
    def __init__(self, setup: Setup, temperature: float) -> None:
        super().__init__()
        self.body = Network(setup, outputs=2 * setup.spaces.actions)
        self.log_temperature = nn.Parameter(torch.tensor([math.log(temperature)]))

    def forward(self, observation: Tensor) -> tuple[Tensor, Tensor]:
        """A Gaussian's mean and log standard deviation, each [batch, actions]."""
        mean, log_std = self.body(observation).chunk(2, dim=1)
        return mean, log_std.clamp(-20, 2)

    def sample(self, observation: Tensor, noise: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """An action squashed by tanh, and its log-probability after the squashing."""
        mean, log_std = self(observation)
        noise = torch.randn_like(mean) if noise is None else noise
        action = (mean + log_std.exp() * noise).tanh()
        return action, gaussian_log_prob(noise, log_std) - (1 - action * action + 1e-6).log().sum(1)


class Critics(nn.Module):
    """Two estimates of Q(s, a), each [batch]."""

    def __init__(self, setup: Setup) -> None:
        super().__init__()
        self.twins = nn.ModuleList(Network(setup, 1, extra=setup.spaces.actions) for _ in range(2))

    def forward(self, observation: Tensor, action: Tensor) -> list[Tensor]:
        both = torch.cat([observation, action], dim=1)
        return [twin(both).squeeze(1) for twin in self.twins]


def soft_q_learning(agent: SAC, batch: Batch) -> dict[str, Tensor]:
    """target = reward + discount * (min Q_target(s', a') - alpha log pi(a' | s')), each [batch].

    a' is drawn from the policy. The truncation rule has already set `batch.discount` and
    `batch.next_observation`.
    """
    with evaluating(agent.actor):
        action, log_prob = agent.actor.sample(batch.next_observation)
        next_q = torch.minimum(*agent.target(batch.next_observation, action))
        target = batch.reward + batch.discount * (next_q - agent.temperature * log_prob)
    first, second = agent.critics(batch.observation, batch.action)
    loss = 0.5 * (agent.setup.loss(first, target) + agent.setup.loss(second, target))
    q = 0.5 * (first + second)
    return {"loss": loss, "q_mean": q, "td_error": target - q}


class SAC(Agent):
    section = "sac", Settings
    action_spaces = ("bounded box",)
    values_exploration = True

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.actor, self.critics = Actor(setup, self.settings.temperature), Critics(setup)
        self.network = nn.ModuleDict({"actor": self.actor, "critics": self.critics})
        self.target = Target(setup, self.critics)
        self.replay = ReplayBuffer(setup)
        self.update_critics = Update(setup, self.critics, self.objective(soft_q_learning))
        self.update_actor = Update(setup, self.actor, self.actor_objective, "actor_loss")
        self.quantiles = normal_quantiles(QUANTILES, setup.spaces.actions)

    @property
    def temperature(self) -> Tensor:
        return self.actor.log_temperature.detach().exp()

    def actor_objective(self, batch: Batch) -> dict[str, Tensor]:
        """loss = alpha log pi(a | s) - min Q(s, a), [batch], with a drawn from the policy."""
        action, log_prob = self.actor.sample(batch.observation)
        temperature = self.temperature
        loss = temperature * log_prob - torch.minimum(*self.critics(batch.observation, action))
        if self.settings.learn_temperature:  # it rises while the entropy is below its target
            wanted = self.settings.target_entropy
            wanted = -action.shape[1] if wanted is None else wanted
            loss = loss - self.actor.log_temperature * (log_prob.detach() + wanted)
        return {"loss": loss, "entropy": -log_prob, "temperature": temperature}

    def act(self, observation: Tensor, mask: Tensor | None, explore: bool) -> Tensor:
        if not explore:
            return self.actor(observation)[0].tanh()
        action = self.actor.sample(observation)[0]
        return torch.where(self.replay.is_warm, action, 2 * torch.rand_like(action) - 1)

    def value(self, observation: Tensor, mask: Tensor | None) -> Tensor:
        """V(s) = E[min Q(s, a) - alpha log pi(a | s)]."""
        repeated, action, bonus = self._at_quantiles(observation)
        return (torch.minimum(*self.critics(repeated, action)) + bonus).view(-1, QUANTILES).mean(1)

    def bonus(self, observation: Tensor, mask: Tensor | None) -> Tensor:
        return self._at_quantiles(observation)[2].view(-1, QUANTILES).mean(1)

    def learn(self) -> None:
        for batch in self.replay.batches(self.config.train.updates):
            self.replay.update_priorities(self.update_critics(batch))
            self.update_actor(batch)
            self.target.update()

    def _at_quantiles(self, observation: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each state repeated, with an action for each quantile and its entropy bonus."""
        repeated = observation.unsqueeze(1).expand(-1, QUANTILES, -1).flatten(0, 1)
        noise = self.quantiles.expand(len(observation), -1, -1).flatten(0, 1)
        action, log_prob = self.actor.sample(repeated, noise)
        return repeated, action, -self.temperature * log_prob
