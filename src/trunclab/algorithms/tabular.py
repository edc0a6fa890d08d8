"""Q-learning in a table, from replay: the smallest agent, and a model for your own."""

import math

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
    Replay,
    Rollout,
    Seen,
    Setup,
    Update,
    allowed,
    epsilon_greedy,
    greedy,
    linear_schedule,
    of_action,
)  # fmt: skip

MOST_ENTRIES = 10**7


class Table(nn.Module):
    """A row of Q-values, from zero, for each state; with a clock, for each state and step."""

    def __init__(self, setup: Setup) -> None:
        super().__init__()
        parts, self.clock_limit = setup.spaces.parts, setup.features.clock_limit or 0
        self.sizes = [
            int(high - low) + 1 for p in parts for low, high in zip(p.low, p.high, strict=True)
        ] if all(part.kind == "category" for part in parts) else []  # fmt: skip
        states = math.prod(self.sizes) * max(self.clock_limit, 1)
        if not self.sizes or states * setup.spaces.actions > MOST_ENTRIES:
            raise TrunclabError(
                f"a table needs Discrete observations and at most 10^7 entries, which "
                f"{setup.config.env.name} does not allow; use algo=dqn or algo=ppo"
            )
        self.q = setup.seeds.parameter(states, setup.spaces.actions)

    def forward(self, observation: Tensor) -> Tensor:
        *one_hots, clock = observation.split([*self.sizes, bool(self.clock_limit)], dim=2)
        state = one_hots[0].argmax(2, keepdim=True)
        for one_hot in one_hots[1:]:
            state = state * one_hot.shape[2] + one_hot.argmax(2, keepdim=True)
        if limit := self.clock_limit:
            state = state * limit + ((1 - clock) * (limit / 2)).round().long()
        return self.q.gather(1, state.expand(-1, -1, self.q.shape[2]))


def q_learning(agent: "Tabular", batch: Batch) -> dict[str, Tensor]:
    with torch.no_grad():
        best = allowed(agent.network(batch.next_observation), batch.next_mask).amax(dim=2)
        target = batch.reward + batch.discount * best
    q = of_action(agent.network(batch.observation), batch.action)
    # So scaled, SGD moves each sampled entry by train.lr times its error.
    loss = agent.setup.loss(q, target) * (q.shape[1] / 2)
    return {"loss": loss, "q_mean": q, "td_error": target - q}


class Tabular(Agent):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.network = Table(setup)
        self.q_values = Forward(setup, self.network)
        self.replay = Replay(setup)
        self.update = Update(setup, self.network, self.replay.batch, self.objective(q_learning))

    @property
    def epsilon(self) -> float:
        schedule = self.config.train.epsilon
        return linear_schedule(schedule.start, schedule.end, self.setup.round, schedule.rounds)

    def act(self, seen: Seen, draws: Draws | None) -> Array:
        if draws is None:
            return greedy(self.q_values(seen), seen)
        return epsilon_greedy(self.q_values(seen), seen, self.epsilon, draws, random_ties=True)

    def value(self, seen: Seen) -> Array:
        return seen.allowed(self.q_values(seen)).max(axis=2)

    def observe(self, rollout: Rollout) -> None:
        self.replay.add(rollout)

    def learn(self, active: Lanes) -> Metrics:
        learning = active & self.replay.is_warm()
        for _ in range(self.config.train.updates if learning.any() else 0):
            self.replay.sample(learning)
            self.replay.reprioritize(learning, self.update(learning))
        return {"epsilon": self.epsilon}
