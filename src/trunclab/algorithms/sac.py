"""Soft actor-critic (Haarnoja et al., 2018), with twin critics and a learned temperature.

Tensors are [seeds, batch]. Actions lie in [-1, 1] here, whatever the environment's bounds.
"""

import math
from statistics import NormalDist

import numpy as np
import torch
from torch import Tensor, nn

from trunclab.errors import TrunclabError
from trunclab.parts import (
    Agent,
    Array,
    Batch,
    Draws,
    Forward,
    Lanes,
    Metrics,
    Network,
    Replay,
    Rollout,
    Seen,
    Setup,
    Target,
    Update,
    at_random,
    evaluating,
    gaussian_log_prob,
)  # fmt: skip
from trunclab.spaces import UNBOUNDED
from trunclab.streams import Stream

QUANTILES = 16  # of the policy, over which a state's value is averaged


class Actor(nn.Module):
    def __init__(self, setup: Setup, temperature: float) -> None:
        super().__init__()
        self.body = Network(setup, outputs=2 * setup.spaces.actions)
        self.log_temperature = setup.seeds.parameter(1, fill=math.log(temperature))

    def forward(self, observation: Tensor) -> tuple[Tensor, Tensor]:
        """A Gaussian's mean and the logarithm of its deviation."""
        mean, log_std = self.body(observation).chunk(2, dim=2)
        return mean, log_std.clamp(-20, 2)

    def sample(self, observation: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """An action squashed by tanh, and its log-probability after the squashing."""
        mean, log_std = self(observation)
        action = (mean + log_std.exp() * noise).tanh()
        return action, gaussian_log_prob(noise, log_std) - (1 - action * action + 1e-6).log().sum(2)


class Critics(nn.Module):
    def __init__(self, setup: Setup) -> None:
        super().__init__()
        self.twins = nn.ModuleList(Network(setup, 1, extra=setup.spaces.actions) for _ in range(2))

    def forward(self, observation: Tensor, action: Tensor) -> list[Tensor]:
        both = torch.cat([observation, action], dim=2)
        return [twin(both).squeeze(2) for twin in self.twins]


def soft_q_learning(agent: "SAC", batch: Batch) -> dict[str, Tensor]:
    """The truncation rule has already set `batch.discount` and `batch.next_observation`."""
    with evaluating(agent.actor):
        action, log_prob = agent.actor.sample(batch.next_observation, agent.noise(batch))
        later = torch.minimum(*agent.target(batch.next_observation, action))
        target = batch.reward + batch.discount * (later - agent.temperature * log_prob)
    first, second = agent.critics(batch.observation, batch.action)
    loss = 0.5 * (agent.setup.loss(first, target) + agent.setup.loss(second, target))
    q = 0.5 * (first + second)
    return {"loss": loss, "q_mean": q, "td_error": target - q}


class SAC(Agent):
    action_spaces = ("box",)
    values_exploration = True

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        if setup.config.sac is None:
            raise TrunclabError("this agent needs SAC's settings; add algo=sac")
        if np.abs([setup.spaces.action_low, setup.spaces.action_high]).max() >= UNBOUNDED:
            raise TrunclabError(
                f"SAC needs bounded actions; for {self.config.env.name} set env.action_bound, or "
                "use algo=ppo"
            )
        self.settings = setup.config.sac
        self.actor, self.critics = Actor(setup, self.settings.temperature), Critics(setup)
        self.network = nn.ModuleDict({"actor": self.actor, "critics": self.critics})
        self.policy, self.soft_values = (
            Forward(setup, self.actor),
            Forward(setup, self._soft_values),
        )
        self.replay = Replay(setup)
        batch = self.replay.batch
        self.update_critics = Update(setup, self.critics, batch, self.objective(soft_q_learning))
        self.update_actor = Update(setup, self.actor, batch, self.actor_objective, "actor_loss")
        self.target = Target(self.update_critics)
        self.quantiles = _quantiles(setup.spaces.actions).to(self.config.device)

    @property
    def temperature(self) -> Tensor:
        return self.actor.log_temperature.detach().exp()

    def noise(self, batch: Batch) -> Tensor:
        return self.setup.seeds.normal(*batch.action.shape[1:])

    def actor_objective(self, batch: Batch) -> dict[str, Tensor]:
        action, log_prob = self.actor.sample(batch.observation, self.noise(batch))
        temperature = self.temperature
        loss = temperature * log_prob - torch.minimum(*self.critics(batch.observation, action))
        if self.settings.learn_temperature:  # it rises while the entropy is below its target
            wanted = self.settings.target_entropy
            wanted = -action.shape[2] if wanted is None else wanted
            loss = loss - self.actor.log_temperature * (log_prob.detach() + wanted)
        return {"loss": loss, "entropy": -log_prob, "temperature": temperature}

    def act(self, seen: Seen, draws: Draws | None) -> Array:
        mean, log_std = self.policy(seen)
        if draws is None:
            return np.tanh(mean)
        action = np.tanh(mean + np.exp(log_std) * draws.normal(*mean.shape[1:]))
        # Until it has learned, a seed acts uniformly. Each draws the same however warm others are.
        uniform, is_new = at_random(seen, draws), self.update_actor.counts == 0
        return np.where(is_new[:, None, None], uniform, action)

    def value(self, seen: Seen) -> Array:
        return self.soft_values(seen)[0]

    def bonus(self, seen: Seen) -> Array:
        return self.soft_values(seen)[1]

    def observe(self, rollout: Rollout) -> None:
        self.replay.add(rollout)

    def learn(self, active: Lanes) -> Metrics:
        learning = active & self.replay.is_warm()
        for _ in range(self.config.train.updates if learning.any() else 0):
            self.replay.sample(learning)
            self.replay.reprioritize(learning, self.update_critics(learning))
            self.update_actor(learning)
            self.target.follow(learning)
        return {}

    def _soft_values(self, observation: Tensor) -> tuple[Tensor, Tensor]:
        """Each state's value, and the part of it that is its own entropy bonus."""
        states = observation.shape[1]
        repeated = observation.unsqueeze(2).expand(-1, -1, QUANTILES, -1).flatten(1, 2)
        noise = self.quantiles.expand(len(observation), states, -1, -1).flatten(1, 2)
        action, log_prob = self.actor.sample(repeated, noise)
        bonus = -self.temperature * log_prob
        value = torch.minimum(*self.critics(repeated, action)) + bonus
        return value.unflatten(1, (states, -1)).mean(2), bonus.unflatten(1, (states, -1)).mean(2)


def _quantiles(actions: int) -> Tensor:
    """Fixed noise with mean 0 and deviation 1, in another order for each element of an action."""
    points = np.array([NormalDist().inv_cdf((i + 0.5) / QUANTILES) for i in range(QUANTILES)])
    orders = Draws([0], Stream.NOISE).uniform(QUANTILES, actions)[0].argsort(axis=0, kind="stable")
    return torch.tensor((points / points.std())[orders], dtype=torch.float32)
