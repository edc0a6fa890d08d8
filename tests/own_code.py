"""Losses, objectives, networks and agents as users write them, careless ones included."""

from functools import partial

import numpy as np
import torch
from torch import nn
from torch.nn import functional

import trunclab
from trunclab import parts
from trunclab.algorithms.dqn import DQN, q_learning
from trunclab.parts import Linear, of_action

SEES_BUT_BOOTSTRAPS = trunclab.Mode(bootstraps=True, sees_clock=True)
AS_MODULE = nn.MSELoss(reduction="none")
calls, history, steps, generator = 0, [], torch.zeros(()), np.random.default_rng(0)


def squared(prediction, target, scale=1.0):
    return scale * (prediction - target) ** 2


@trunclab.replayable
def marked_squared(prediction, target):
    return (prediction - target) ** 2


def counting(prediction, target):
    """Learns in its first five updates only."""
    global calls
    calls += 1
    return (prediction - target) ** 2 * (calls <= 5)


@trunclab.replayable
def counts_for_later(prediction, target, state=[0]):  # noqa: B006
    state[0] += 1
    return (prediction - target) ** 2 * (state[0] < 10**6)


def remembering(prediction, target):
    history.append(prediction.shape)
    return (prediction - target) ** 2 * (len(history) % 3)


def counts_in_a_tensor(prediction, target):
    return (prediction - target) ** 2 * (steps.add_(1) % 3)


def own_generator(prediction, target):
    return (prediction - target - torch.tensor(generator.random(target.shape)).float()) ** 2


def noisy(prediction, target):
    return (prediction - target - float(np.random.normal()) - torch.randn_like(target)) ** 2


@trunclab.replayable
def peeking(prediction, target):
    return (prediction - target) ** 2 * (1 if prediction.isfinite().all() else 0)


def averaged(prediction, target):
    return functional.mse_loss(prediction, target)


def whitened(prediction, target):
    return (prediction - (target - target.mean()) / target.std()) ** 2


def broken(prediction, target):
    return prediction @ target


def sarsa(agent, batch, epsilon):
    with torch.no_grad():
        later = agent.target(batch.next_observation)
        expected = (1 - epsilon) * later.amax(2) + epsilon * later.mean(2)
    q = of_action(agent.network(batch.observation), batch.action)
    return (q - batch.reward - batch.discount * expected) ** 2


def expected_sarsa(agent, batch):
    return sarsa(agent, batch, agent.epsilon)


@trunclab.replayable
def stale_sarsa(agent, batch):
    return sarsa(agent, batch, agent.epsilon)


@trunclab.replayable
def replayed_sarsa(agent, batch):
    return sarsa(agent, batch, agent.setup.number(lambda: agent.epsilon))


@trunclab.replayable
def late_branch(agent, batch):
    return q_learning(agent, batch)["loss"] * (2 if agent.update.counts.max() > 20 else 1)


@trunclab.replayable
def by_fill(agent, batch):
    return q_learning(agent, batch)["loss"] * int(agent.replay.counts["added"][0])


def running_mean(agent, batch):
    agent.mean = 0.9 * getattr(agent, "mean", 0.0) + 0.1 * batch.reward.mean(1, keepdim=True)
    results = q_learning(agent, batch._replace(reward=batch.reward - agent.mean))
    return results | {"mean_reward": agent.mean}


def by_length(agent, batch):
    return q_learning(agent, batch)["loss"] / len(batch.reward)


def per_seed(agent, batch):
    return q_learning(agent, batch)["loss"].mean(1, keepdim=True)


def late_noise(agent, batch):
    """In one round only, which the trial passes over."""
    if agent.setup.round != 8:
        return q_learning(agent, batch)
    results = q_learning(agent, batch._replace(reward=torch.randn_like(batch.reward)))
    return results | {"is_noisy": torch.ones_like(batch.reward)}


def with_distributions(agent, batch):
    q = agent.network(batch.observation)
    chosen = (q * functional.one_hot(batch.action, q.shape[2])).sum(2)
    return (chosen - batch.reward) ** 2 - torch.distributions.Categorical(logits=q).entropy()


class Regularised(nn.Sequential):
    def __init__(self, inputs, outputs, seeds, width=8):
        super().__init__(
            Linear(inputs, width, seeds),
            parts.LayerNorm(width, seeds),
            nn.ReLU(),
            parts.Dropout(0.5, seeds),
            parts.NoisyLinear(width, outputs, seeds),
        )


@trunclab.replayable
class MarkedRegularised(Regularised):
    pass


class TorchDropout(nn.Sequential):
    def __init__(self, inputs, outputs, seeds):
        super().__init__(Linear(inputs, 8, seeds), nn.Dropout(0.5), Linear(8, outputs, seeds))


class SharedNorm(nn.Sequential):
    def __init__(self, inputs, outputs, seeds, width=None):
        width = width or len(seeds)
        layers = Linear(inputs, width, seeds), nn.LayerNorm(width), Linear(width, outputs, seeds)
        super().__init__(*layers)


@trunclab.replayable
class Centred(Linear):
    """Keeps each seed's running mean input in a buffer."""

    def __init__(self, inputs, outputs, seeds):
        super().__init__(inputs, outputs, seeds)
        self.register_buffer("centre", torch.zeros(len(seeds), 1, inputs))

    def forward(self, x):
        if self.training and torch.is_grad_enabled():
            self.centre.add_(0.1 * (x.mean(1, keepdim=True) - self.centre))
        return super().forward(x - self.centre)


class Averager(trunclab.Agent):
    """No replay and no gradient: it acts at random, and values a state at the mean reward."""

    def __init__(self, setup, offset=0.0):
        super().__init__(setup)
        self.network = nn.Module()
        self.network.register_buffer("mean", torch.zeros(len(setup.seeds)))
        self.totals, self.rounds, self.offset = np.zeros((len(setup.seeds), 2)), 0, offset

    def act(self, seen, draws):
        return parts.at_random(seen, draws) if draws else np.zeros((*seen.t.shape, 1))

    def value(self, seen):
        return np.broadcast_to(self.network.mean.numpy()[:, None], seen.t.shape)

    def observe(self, rollout):
        steps = rollout.steps
        np.add.at(self.totals, steps["lane"], np.stack([steps["shaped"], steps["t"] >= 0], axis=1))

    def learn(self, active):
        self.rounds += 1
        self.network.mean[:] = torch.tensor(self.totals[:, 0] / self.totals[:, 1] + self.offset)
        return {"rounds_seen": self.rounds, "paid": self.totals[:, 0]}


class Misnamed(DQN):
    def learn(self, active):
        return {"env_steps": 0}


class Tripling(nn.Sequential):
    def __init__(self, inputs, outputs, seeds, hidden, in_place=False):
        super().__init__(Linear(inputs, hidden[0], seeds), Linear(hidden[0], outputs, seeds))
        self.in_place = in_place

    def forward(self, x):
        return super().forward(x.mul_(3) if self.in_place else 3 * x)


NARROW = partial(Tripling, hidden=[3])


class Quantiles(Linear):
    def __init__(self, inputs, outputs, seeds):
        super().__init__(inputs, outputs, seeds)
        self.register_buffer("levels", torch.tensor([0.25, 0.75]))
        self.seeds = seeds

    def forward(self, x):
        return super().forward(x) * (self.levels.sum() + self.seeds.uniform(1, 1))


class Reassigning(DQN):
    def learn(self, active):
        for parameter in self.network.parameters():
            parameter.data = parameter.data.clamp(-100, 100)
        return super().learn(active)


class Swapped(DQN):
    def __init__(self, setup):
        super().__init__(setup)
        self.network = parts.Network(setup, setup.spaces.actions)


class CountsActs(DQN):
    def __init__(self, setup):
        super().__init__(setup)
        self.acts = np.zeros((len(setup.seeds), 1, 1))

    def act(self, seen, draws):
        self.acts += 1
        return (super().act(seen, draws) + self.acts) % 2


class CountsQuietly(CountsActs):
    """Its count would show only long after the trial."""

    def act(self, seen, draws):
        self.acts += 1
        return DQN.act(self, seen, draws if self.acts.max() < 1000 else None)


class Patient(DQN):
    waited = 0

    def learn(self, active):
        self.waited += 1
        return super().learn(active & (self.waited > 100))


class WithRewardModel(DQN):
    """Only its Update holds the model."""

    def __init__(self, setup):
        super().__init__(setup)
        self.fit = parts.Update(setup, parts.Network(setup, 1), self.replay.batch, self.miss, "fit")

    def miss(self, batch):
        return (self.fit.network(batch.observation)[..., 0] - batch.reward) ** 2

    def learn(self, active):
        metrics = super().learn(active)
        self.fit(active & self.replay.is_warm())
        return metrics


class ClipsAll(DQN):
    def learn(self, active):
        self.replay.sample(active)
        self.network.zero_grad()
        q_learning(self, self.replay.batch())["loss"].mean(1).sum().backward()
        nn.utils.clip_grad_norm_(self.network.parameters(), self.config.train.grad_clip)
        for parameter in self.network.parameters():
            parameter.data -= self.config.train.lr * parameter.grad
        return {}
