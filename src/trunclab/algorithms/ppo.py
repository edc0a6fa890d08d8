"""PPO (Schulman et al., 2017) with GAE, for discrete and Box actions.

Tensors are [seeds, batch]. A Box action is drawn from a Gaussian and learned from as drawn; only
the environment gets it clipped.
"""

import math

import torch
from torch import Tensor, nn

from trunclab.errors import TrunclabError
from trunclab.parts import (
    Agent,
    Array,
    Draws,
    Experience,
    Forward,
    Lanes,
    Metrics,
    Minibatch,
    Network,
    Rollout,
    Seen,
    Setup,
    Update,
    allowed,
    evaluating,
    gaussian_log_prob,
    greedy,
    of_action,
    sampled,
    standardized,
)  # fmt: skip


class ActorCritic(nn.Module):
    """The actor gives logits, or a Gaussian's mean."""

    def __init__(self, setup: Setup, initial_std: float) -> None:
        super().__init__()
        actions, self.is_continuous = setup.spaces.actions, setup.spaces.is_continuous
        self.actor = Network(setup, actions, activation=torch.tanh, head_gain=0.01)
        self.critic = Network(setup, 1, activation=torch.tanh, head_gain=1.0)
        if self.is_continuous:
            self.log_std = setup.seeds.parameter(1, actions, fill=math.log(initial_std))

    def value(self, observation: Tensor) -> Tensor:
        return self.critic(observation).squeeze(2)

    def log_prob_and_entropy(
        self, observation: Tensor, mask: Tensor | None, action: Tensor
    ) -> tuple[Tensor, Tensor]:
        output = self.actor(observation)
        if self.is_continuous:
            noise = (action - output) / self.log_std.exp()
            entropy = (self.log_std + 0.5 * math.log(2 * math.pi * math.e)).sum(2)
            return gaussian_log_prob(noise, self.log_std), entropy
        log_probs = allowed(output, mask).log_softmax(dim=2)
        return of_action(log_probs, action), -(log_probs.exp() * log_probs).sum(2)


def clipped_surrogate(agent: "PPO", batch: Minibatch) -> dict[str, Tensor]:
    """The truncation rule has already shaped `batch.advantage` and `batch.target`."""
    network, ppo = agent.network, agent.settings
    log_prob, entropy = network.log_prob_and_entropy(batch.observation, batch.mask, batch.action)
    log_ratio = log_prob - batch.log_prob
    ratio, advantage = log_ratio.exp(), standardized(batch.advantage, batch.weight)
    gain = torch.minimum(ratio * advantage, ratio.clamp(1 - ppo.clip, 1 + ppo.clip) * advantage)
    value = network.value(batch.observation)
    value_loss = agent.setup.loss(value, batch.target)
    return {
        "loss": ppo.value_weight * value_loss - gain - ppo.entropy * entropy,
        "q_mean": value,
        "value_loss": value_loss,
        "entropy": entropy,
        "kl": ratio - 1 - log_ratio,
    }


class PPO(Agent):
    network: ActorCritic
    action_spaces = ("discrete", "box")
    values_exploration = True

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        if setup.config.ppo is None:
            raise TrunclabError("this agent needs PPO's settings; add algo=ppo")
        self.settings = setup.config.ppo
        self.network = ActorCritic(setup, self.settings.initial_std)
        self.policy, self.values = Forward(setup, self._policy), Forward(setup, self.network.value)
        self.experience = Experience(setup)
        self.log_probs = Forward(setup, self._log_probs)
        objective = self.objective(clipped_surrogate)
        self.update = Update(setup, self.network, self.experience.batch, objective, adam_eps=1e-5)

    def act(self, seen: Seen, draws: Draws | None) -> Array:
        if self.network.is_continuous:
            mean, std = self.policy(seen)
            return mean if draws is None else mean + std * draws.normal(*mean.shape[1:])
        (logits,) = self.policy(seen)
        return greedy(logits, seen) if draws is None else sampled(logits, seen, draws)

    def value(self, seen: Seen) -> Array:
        return self.values(seen)

    def observe(self, rollout: Rollout) -> None:
        self.experience.add(rollout)

    def learn(self, active: Lanes) -> Metrics:
        experience = self.experience
        with evaluating(self.network):
            log_probs = self.log_probs(experience.seen)
            values, later = self.values(experience.seen), self.values(experience.successors)
        experience.score(log_probs, values, later, self.settings.gae_lambda)
        for has_steps in experience.minibatches(self.settings.epochs):
            self.update(active & has_steps)
        return {}

    def _policy(self, observation: Tensor) -> tuple[Tensor, ...]:
        output = self.network.actor(observation)
        return (output, self.network.log_std.exp()) if self.network.is_continuous else (output,)

    def _log_probs(self, observation: Tensor) -> Tensor:
        """Of the round's actions. The policy has not changed since it took them."""
        return self.network.log_prob_and_entropy(observation, *self.experience.choices())[0]
