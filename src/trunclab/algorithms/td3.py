"""TD3 (Fujimoto et al., 2018): twin critics, a smoothed target action and a delayed actor.

Actions lie in [-1, 1] here, whatever the environment's bounds.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from trunclab.algorithms.agent import Agent
from trunclab.algorithms.sac import Critics
from trunclab.config.schema import Positive, Size, Weight
from trunclab.data import Batch, ReplayBuffer
from trunclab.nn import Network, Setup, Target, Update


@dataclass(frozen=True)
class Settings:
    actor_lr: Positive
    critic_lr: Positive
    policy_delay: Size
    exploration_noise: Weight
    target_noise: Weight
    noise_clip: Weight


class Actor(Network):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup, outputs=setup.spaces.actions)

    def forward(self, observation: Tensor) -> Tensor:
        return super().forward(observation).tanh()


def clipped_double_q_learning(agent: TD3, batch: Batch) -> dict[str, Tensor]:
    """target = reward + discount * min Q_target(s', pi_target(s') + noise), each [batch].

    The truncation rule has already set `batch.discount` and `batch.next_observation`.
    """
    td3 = agent.settings
    with torch.no_grad():
        action = agent.target_actor(batch.next_observation)
        noise = (td3.target_noise * torch.randn_like(action)).clamp(-td3.noise_clip, td3.noise_clip)
        next_q = torch.minimum(*agent.target(batch.next_observation, (action + noise).clamp(-1, 1)))
        target = batch.reward + batch.discount * next_q
    first, second = agent.critics(batch.observation, batch.action)
    loss = agent.setup.loss(first, target) + agent.setup.loss(second, target)
    q = 0.5 * (first + second)
    return {"loss": loss, "q_mean": q, "td_error": target - q}


class TD3(Agent):
    section = "td3", Settings
    action_spaces = ("bounded box",)

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.actor, self.critics = Actor(setup), Critics(setup)
        self.network = nn.ModuleDict({"actor": self.actor, "critics": self.critics})
        self.target, self.target_actor = Target(setup, self.critics), Target(setup, self.actor)
        self.replay = ReplayBuffer(setup)
        objective, td3 = self.objective(clipped_double_q_learning), self.settings
        self.update_critics = Update(setup, self.critics, objective, lr=td3.critic_lr)
        self.update_actor = Update(setup, self.actor, self.actor_loss, "actor_loss", td3.actor_lr)

    def actor_loss(self, batch: Batch) -> Tensor:
        return -self.critics(batch.observation, self.actor(batch.observation))[0]

    def act(self, observation: Tensor, mask: Tensor | None, explore: bool) -> Tensor:
        action = self.actor(observation)
        if not explore:
            return action
        noisy = (action + self.settings.exploration_noise * torch.randn_like(action)).clamp(-1, 1)
        return torch.where(self.replay.is_warm, noisy, 2 * torch.rand_like(action) - 1)

    def value(self, observation: Tensor, mask: Tensor | None) -> Tensor:
        return torch.minimum(*self.critics(observation, self.actor(observation)))

    def learn(self) -> None:
        for batch in self.replay.batches(self.config.train.updates):
            self.replay.update_priorities(self.update_critics(batch))
            if self.update_critics.count % self.settings.policy_delay == 0:
                self.update_actor(batch)
                self.target.update()
                self.target_actor.update()
