"""Q-learning in a table, from replay."""

import math

import torch
from torch import Tensor, nn

from trunclab.algorithms.agent import Agent, Metrics
from trunclab.data import Batch, ReplayBuffer
from trunclab.errors import TrunclabError
from trunclab.nn import Setup, Update, allowed, of_action

MOST_ENTRIES = 10**7


class QTable(nn.Module):
    """A row of Q-values, from zero, for each state; with a clock, for each state and step."""

    def __init__(self, setup: Setup) -> None:
        super().__init__()
        parts, self.clock_limit = setup.spaces.parts, setup.features.clock_limit or 0
        bounds = (pair for part in parts for pair in zip(part.low, part.high, strict=True))
        self.sizes = (
            [int(high - low) + 1 for low, high in bounds]
            if all(part.kind == "category" for part in parts)
            else []
        )
        states = math.prod(self.sizes) * max(self.clock_limit, 1)
        if not self.sizes or states * setup.spaces.actions > MOST_ENTRIES:
            raise TrunclabError(
                f"a table needs Discrete observations and at most 10^7 entries, which "
                f"{setup.config.env.name} does not allow; use algo=dqn or algo=ppo"
            )
        self.q = nn.Parameter(torch.zeros(states, setup.spaces.actions))
        # What each element of the one-hot observation adds to the number of the row.
        strides = [math.prod(self.sizes[i + 1 :]) for i in range(len(self.sizes))]
        rows = [
            torch.arange(size) * stride for size, stride in zip(self.sizes, strides, strict=True)
        ]
        self.rows = torch.cat(rows).float()

    def forward(self, observation: Tensor) -> Tensor:
        one_hots, clock = observation.split([len(self.rows), bool(self.clock_limit)], dim=1)
        state = (one_hots * self.rows).sum(1, keepdim=True).long()
        if limit := self.clock_limit:
            state = state * limit + ((1 - clock) * (limit / 2)).round().long()
        return self.q.gather(0, state.expand(-1, self.q.shape[1]))


def q_learning(agent: Tabular, batch: Batch) -> dict[str, Tensor]:
    """target = reward + discount * max_a Q(s', a), each [batch]."""
    with torch.no_grad():
        next_value = agent.value(batch.next_observation, batch.next_mask)
        target = batch.reward + batch.discount * next_value
    q = of_action(agent.network(batch.observation), batch.action)
    # So scaled, SGD moves each sampled entry by train.lr times its error.
    loss = agent.setup.loss(q, target) * (len(q) / 2)
    return {"loss": loss, "q_mean": q, "td_error": target - q}


class Tabular(Agent):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.network = QTable(setup)
        self.replay = ReplayBuffer(setup)
        self.update = Update(setup, self.network, self.objective(q_learning))

    @property
    def epsilon(self) -> float:
        epsilon = self.config.train.epsilon
        return self.setup.schedule(epsilon.start, epsilon.end, epsilon.rounds)

    def q_values(self, observation: Tensor) -> Tensor:
        return self.network(observation)

    def act(self, observation: Tensor, mask: Tensor | None, explore: bool) -> Tensor:
        q = allowed(self.q_values(observation), mask)
        if not explore:
            return q.argmax(dim=1)
        # A table starts with ties everywhere, so they are broken at random.
        is_candidate = (q == q.amax(dim=1, keepdim=True)) | (
            torch.rand_like(q[:, :1]) < self.epsilon
        )
        return allowed(torch.rand_like(q) * is_candidate, mask).argmax(dim=1)

    def value(self, observation: Tensor, mask: Tensor | None) -> Tensor:
        return allowed(self.q_values(observation), mask).amax(dim=1)

    def learn(self) -> Metrics:
        for batch in self.replay.batches(self.config.train.updates):
            self.replay.update_priorities(self.update(batch))
        return {"epsilon": self.epsilon}
