"""The kinds of code that users bring, for the benchmark. All of it is ordinary PyTorch."""

import copy
import random

import torch
from torch import nn
from torch.nn import functional

import trunclab
from trunclab.nn import of_action


def squared(prediction, target):
    return (prediction - target) ** 2


def munchausen(agent, batch):
    """Its temperature follows a schedule."""
    tau = 0.3 - 0.27 * agent.setup.progress
    with torch.no_grad():
        now = agent.target(batch.observation) / tau
        later = agent.target(batch.next_observation) / tau
        bonus = 0.9 * (tau * of_action(now.log_softmax(1), batch.action)).clamp(-1, 0)
        target = batch.reward + bonus + batch.discount * tau * later.logsumexp(1)
    return agent.setup.loss(of_action(agent.network(batch.observation), batch.action), target)


def _stacked(inputs, outputs, hidden, after):
    layers = []
    for width in hidden:
        layers += [nn.Linear(inputs, width), *after(width)]
        inputs = width
    return nn.Sequential(*layers, nn.Linear(inputs, outputs))


def plain(inputs, outputs, hidden):
    return _stacked(inputs, outputs, hidden, lambda _: [nn.ReLU()])


def layer_norm(inputs, outputs, hidden):
    return _stacked(inputs, outputs, hidden, lambda width: [nn.LayerNorm(width), nn.ReLU()])


def gelu(inputs, outputs, hidden):
    return _stacked(inputs, outputs, hidden, lambda _: [nn.GELU()])


def dropout(inputs, outputs, hidden):
    return _stacked(inputs, outputs, hidden, lambda _: [nn.ReLU(), nn.Dropout(0.1)])


class Residual(nn.Module):
    """The stock layers, with a skip connection around the second."""

    def __init__(self, inputs, outputs, hidden):
        super().__init__()
        self.first, self.block = nn.Linear(inputs, hidden[0]), nn.Linear(hidden[0], hidden[0])
        self.head = nn.Linear(hidden[0], outputs)

    def forward(self, x):
        x = self.first(x).relu()
        return self.head(x + self.block(x).relu())


class TorchDQN(trunclab.Agent):
    """DQN with its own buffer, target network and `torch.optim`, as a tutorial writes it."""

    def __init__(self, setup):
        super().__init__(setup)
        train, width = self.config.train, setup.observation_size
        self.network = plain(width, setup.spaces.actions, self.config.algo.hidden)
        self.target = copy.deepcopy(self.network)
        self.optimizer = torch.optim.Adam(self.network.parameters(), train.lr)
        self.memory = torch.zeros(train.buffer_size, 2 * width + 3)
        self.stored = self.updates = 0

    def act(self, observation, mask, explore):
        start, end, rounds = vars(self.config.train.epsilon).values()
        if explore and random.random() < self.setup.schedule(start, end, rounds):
            return torch.randint(self.setup.spaces.actions, (len(observation),))
        return self.network(observation).argmax(1)

    def value(self, observation, mask):
        return self.network(observation).amax(1)

    def observe(self, steps):
        numbers = torch.stack([steps.action, steps.reward, steps.discount], 1)
        for row in torch.cat([steps.observation, steps.next_observation, numbers], 1):
            self.memory[self.stored % len(self.memory)] = row
            self.stored += 1

    def learn(self):
        train, width = self.config.train, self.setup.observation_size
        for _ in range(train.updates if self.stored >= train.warmup else 0):
            batch = self.memory[
                torch.randint(min(self.stored, len(self.memory)), (train.batch_size,))
            ]
            now, later, action, reward, discount = batch.split([width, width, 1, 1, 1], 1)
            with torch.no_grad():
                target = reward + discount * self.target(later).amax(1, keepdim=True)
            loss = functional.mse_loss(self.network(now).gather(1, action.long()), target)
            self.optimizer.zero_grad()
            loss.backward()
            self.optimizer.step()
            self.updates += 1
            if self.updates % train.target_every == 0:
                self.target.load_state_dict(self.network.state_dict())
