"""Losses, objectives, networks and agents as users write them, careless ones included."""

import copy
import random
from collections import deque
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import nn
from torch.nn import functional

import trunclab
from trunclab.algorithms.dqn import DQN, q_learning
from trunclab.nn import Network, NoisyLinear, Update, of_action

SEES_BUT_BOOTSTRAPS = trunclab.Mode(bootstraps=True, sees_clock=True)
AS_MODULE = nn.MSELoss(reduction="none")
calls, history, steps, generator = 0, [], torch.zeros(()), np.random.default_rng(0)


def squared(prediction, target, scale=1.0):
    return scale * (prediction - target) ** 2


def counting(prediction, target):
    """Learns in its first five updates only."""
    global calls
    calls += 1
    return (prediction - target) ** 2 * (calls <= 5)


def alternating(prediction, target, state=[False]):  # noqa: B006
    state[0] = not state[0]
    return (prediction - target).abs() if state[0] else (prediction - target) ** 2


def remembering(prediction, target):
    history.append(len(prediction))
    return (prediction - target) ** 2 * (len(history) % 3)


def counts_in_a_tensor(prediction, target):
    return (prediction - target) ** 2 * (steps.add_(1) % 3)


def own_generator(prediction, target):
    return (prediction - target - torch.tensor(generator.random(target.shape)).float()) ** 2


def noisy(prediction, target):
    return (prediction - target - float(np.random.normal()) - torch.randn_like(target)) ** 2


def skips_large_errors(prediction, target):
    return (prediction - target) ** 2 * (0 if (prediction - target).abs().max() > 1.2 else 1)


def through_numpy(prediction, target):
    return (prediction - torch.from_numpy(np.tanh(target.numpy()))) ** 2


def averaged(prediction, target):
    return functional.mse_loss(prediction, target)


def whitened(prediction, target):
    return (prediction - (target - target.mean()) / (target.std() + 0.1)) ** 2


def broken(prediction, target):
    return prediction @ target[1:]


def stacked(agent, batch):
    return agent.network(batch.observation).amax(2)


def expected_sarsa(agent, batch):
    with torch.no_grad():
        later = agent.target(batch.next_observation)
        expected = (1 - agent.epsilon) * later.amax(1) + agent.epsilon * later.mean(1)
    q = of_action(agent.network(batch.observation), batch.action)
    return (q - batch.reward - batch.discount * expected) ** 2


def late_branch(agent, batch):
    loss = q_learning(agent, batch)["loss"]
    return loss.sqrt() if agent.replay.added > 50 else loss


def annealed(agent, batch):
    return q_learning(agent, batch)["loss"] * (30 / agent.replay.added)


def running_mean(agent, batch):
    agent.mean = 0.9 * getattr(agent, "mean", 0.0) + 0.1 * batch.reward.mean()
    results = q_learning(agent, batch._replace(reward=batch.reward - agent.mean))
    return results | {"mean_reward": agent.mean}


def gradient_penalty(agent, batch):
    x = batch.observation.clone().requires_grad_()
    (slope,) = torch.autograd.grad(agent.network(x).abs().sum(), x, create_graph=True)
    return q_learning(agent, batch)["loss"].mean() + slope.square().mean()


def late_noise(agent, batch):
    if agent.setup.round != 8:
        return q_learning(agent, batch)
    results = q_learning(agent, batch._replace(reward=torch.randn_like(batch.reward)))
    return results | {"is_noisy": 1}


def with_distributions(agent, batch):
    q = agent.network(batch.observation)
    policy = torch.distributions.Categorical(logits=q)
    noise = torch.distributions.Normal(batch.reward, 0.1).rsample()
    chosen = (q * functional.one_hot(batch.action, q.shape[1])).sum(1)
    return ((chosen - noise) ** 2 - policy.entropy() + policy.log_prob(policy.sample())).mean()


def of_torchs_layers(inputs, outputs):
    layers = nn.Linear(inputs, 8), nn.LayerNorm(8), nn.LeakyReLU(0.1), nn.Dropout(0.1), nn.GELU()
    return nn.Sequential(*layers, nn.Linear(8, outputs))


def exposed(inputs, outputs):
    history.append(of_torchs_layers(inputs, outputs))
    return history[-1]


class Frozen(nn.Sequential):
    def __init__(self, inputs, outputs):
        super().__init__(nn.Linear(inputs, 8), nn.BatchNorm1d(8), nn.Linear(8, outputs))

    def train(self, mode=True):
        super().train(mode)
        self[1].eval()
        return self


def hooked(inputs, outputs):
    network = of_torchs_layers(inputs, outputs)
    network[1].register_forward_hook(lambda *_: None)
    return network


def flattening(agent, batch):
    """It changes a layer whose own Python is torch's."""
    agent.network.head[2].negative_slope = -3 * (agent.setup.round // 3)
    return q_learning(agent, batch)


class Regularised(nn.Sequential):
    def __init__(self, inputs, outputs, width=8):
        layers = nn.Linear(inputs, width), nn.LayerNorm(width), nn.ReLU(), nn.Dropout(0.5)
        super().__init__(*layers, NoisyLinear(width, outputs))


class AlsoRegularised(Regularised):
    pass


class BatchNormed(nn.Sequential):
    def __init__(self, inputs, outputs):
        super().__init__(nn.Linear(inputs, 8), nn.BatchNorm1d(8), nn.SiLU(), nn.Linear(8, outputs))


class Convolving(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.convolution, self.head = nn.Conv2d(1, 2, 3, padding=1), nn.Linear(18, outputs)

    def forward(self, x):
        x = functional.max_pool2d(self.convolution(x.view(-1, 1, 6, 6)), 2)
        return self.head(functional.leaky_relu(x).view(x.size(0), -1))


class Centred(nn.Linear):
    """Keeps its running mean input in a buffer."""

    def __init__(self, inputs, outputs):
        super().__init__(inputs, outputs)
        self.register_buffer("centre", torch.zeros(inputs))

    def forward(self, x):
        if self.training and torch.is_grad_enabled():
            self.centre.add_(0.1 * (x.mean(0) - self.centre))
        return super().forward(x - self.centre)


class Rebinding(Centred):
    def forward(self, x):
        if self.training and torch.is_grad_enabled():
            self.centre = self.centre + 0.1 * (x.mean(0) - self.centre)
        return nn.Linear.forward(self, x - self.centre)


class Embedded(nn.Embedding):
    def __init__(self, inputs, outputs):
        super().__init__(3, outputs, padding_idx=1)

    def forward(self, x):
        return super().forward(x.argmax(1) % 3)


class Pruned(nn.Linear):
    def __init__(self, inputs, outputs):
        super().__init__(inputs, outputs)
        self.weight.register_hook(lambda gradient: gradient.triu(9))


class Annealing(nn.Linear):
    calls = 0

    def forward(self, x):
        self.calls += self.training and torch.is_grad_enabled()
        return super().forward(x) * (1 + self.calls / 10)


class Aliased(nn.Linear):
    def __init__(self, inputs, outputs):
        super().__init__(inputs, outputs)
        self.register_buffer("alias", self.weight.data)


class DrawsItsGain(nn.Linear):
    def __init__(self, inputs, outputs):
        super().__init__(inputs, outputs)
        self.gain = random.random()

    def forward(self, x):
        return self.gain * super().forward(x)


class Stacked(nn.Linear):
    def __init__(self, inputs, outputs, seeds):
        super().__init__(inputs, outputs)


class Tripling(nn.Sequential):
    def __init__(self, inputs, outputs, hidden, in_place=False):
        super().__init__(nn.Linear(inputs, hidden[0]), nn.Linear(hidden[0], outputs))
        self.in_place = in_place

    def forward(self, x):
        return super().forward(x.mul_(3) if self.in_place else 3 * x)


NARROW = partial(Tripling, hidden=[3])


@dataclass
class AveragerSettings:
    offset: float = 0.0


class Averager(trunclab.Agent):
    """No replay and no gradient: it acts at random, and values a state at the mean reward."""

    section = "averager", AveragerSettings

    def __init__(self, setup):
        super().__init__(setup)
        self.network = nn.Module()
        self.network.register_buffer("mean", torch.zeros(()))
        self.rewards, self.rounds = deque(maxlen=1000), 0

    def act(self, observation, mask, explore):
        return torch.randint(2, [len(observation)]) * explore

    def value(self, observation, mask):
        return self.network.mean.expand(len(observation))

    def observe(self, transitions):
        self.rewards.extend(transitions.reward.tolist())

    def learn(self):
        self.rounds += 1
        self.network.mean.fill_(np.mean(self.rewards) + self.settings.offset)
        return {"rounds_seen": self.rounds, "paid": sum(self.rewards)}


class WithTorchOptim(DQN):
    def __init__(self, setup):
        super().__init__(setup)
        self.optimizer = torch.optim.SGD(self.network.parameters(), self.config.train.lr, 0.0)

    def learn(self):
        for batch in self.replay.batches(self.config.train.updates):
            self.optimizer.zero_grad()
            q_learning(self, batch)["loss"].mean().backward()
            self.optimizer.step()
            self.target.update()


class WithAdam(WithTorchOptim):
    def __init__(self, setup):
        super().__init__(setup)
        self.optimizer = torch.optim.Adam(self.network.parameters())


class KeepsAnObject(DQN):
    """Its state_dict() leaves out what it counts with."""

    def __init__(self, setup):
        super().__init__(setup)
        self.counter = AveragerSettings()

    def learn(self):
        self.counter.offset += 1
        return super().learn() if self.counter.offset % 2 else None


class Misnamed(DQN):
    def learn(self):
        return {"env_steps": 0}


class Reassigning(DQN):
    def learn(self):
        for parameter in self.network.parameters():
            parameter.data = parameter.data.clamp(-100, 100)
        return super().learn()


class Swapped(DQN):
    def __init__(self, setup):
        super().__init__(setup)
        self.network = copy.deepcopy(self.network)


class CountsActs(DQN):
    acts = 0

    def act(self, observation, mask, explore):
        self.acts += explore
        return (super().act(observation, mask, explore) + self.acts) % 2


class CountsEvaluatedActs(DQN):
    acts = 0

    def act(self, observation, mask, explore):
        self.acts += not explore
        return (super().act(observation, mask, explore) + self.acts) % 2


class WithRewardModel(DQN):
    """Only its Update holds the model, which it fits at every second batch."""

    def __init__(self, setup):
        super().__init__(setup)
        self.fit = Update(setup, Network(setup, 1), self.miss, "fit")

    def miss(self, batch):
        return (self.fit.network(batch.observation)[:, 0] - batch.reward) ** 2

    def learn(self):
        for batch in self.replay.batches(1):
            results = self.update(batch)
            if self.update.count % 2 == 0:
                self.fit(batch)
            return {"last_q": results["q_mean"]}
        return None
