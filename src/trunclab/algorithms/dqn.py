"""DQN (Mnih et al., 2015), with the Double target and the dueling head as options.

Tensors are [seeds, batch], and Q-values [seeds, batch, actions].
"""

from torch import Tensor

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
    allowed,
    epsilon_greedy,
    evaluating,
    greedy,
    linear_schedule,
    of_action,
)  # fmt: skip


class QNetwork(Network):
    def __init__(self, setup: Setup) -> None:
        dueling = setup.config.algo.dueling
        super().__init__(setup, outputs=setup.spaces.actions + dueling)
        self.dueling = dueling

    def forward(self, observation: Tensor) -> Tensor:
        x = super().forward(observation)
        if self.dueling:
            value, advantage = x.split([1, x.shape[2] - 1], dim=2)
            return value + advantage - advantage.mean(dim=2, keepdim=True)
        return x


def q_learning(agent: "DQN", batch: Batch) -> dict[str, Tensor]:
    """The truncation rule has already set `batch.discount` and `batch.next_observation`."""
    with evaluating(agent.network):
        # One network picks the next action and one values it. They differ in Double DQN.
        evaluator = agent.target(batch.next_observation)
        selector = agent.network(batch.next_observation) if agent.config.algo.double else evaluator
        best = allowed(selector, batch.next_mask).max(dim=2).indices
        target = batch.reward + batch.discount * of_action(evaluator, best)
    q = of_action(agent.network(batch.observation), batch.action)
    return {"loss": agent.setup.loss(q, target), "q_mean": q, "td_error": target - q}


class DQN(Agent):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.network = QNetwork(setup)
        self.q_values = Forward(setup, self.network)
        self.replay = Replay(setup)
        self.update = Update(setup, self.network, self.replay.batch, self.objective(q_learning))
        self.target = Target(self.update)

    @property
    def epsilon(self) -> float:
        schedule = self.config.train.epsilon
        return linear_schedule(schedule.start, schedule.end, self.setup.round, schedule.rounds)

    def act(self, seen: Seen, draws: Draws | None) -> Array:
        if draws is None:
            return greedy(self.q_values(seen), seen)
        return epsilon_greedy(self.q_values(seen), seen, self.epsilon, draws)

    def value(self, seen: Seen) -> Array:
        return seen.allowed(self.q_values(seen)).max(axis=2)

    def observe(self, rollout: Rollout) -> None:
        self.replay.add(rollout)

    def learn(self, active: Lanes) -> Metrics:
        learning = active & self.replay.is_warm()  # seeds pass the warm-up in different rounds
        for _ in range(self.config.train.updates if learning.any() else 0):
            self.replay.sample(learning)
            self.replay.reprioritize(learning, self.update(learning))
            self.target.follow(learning)
        return {"epsilon": self.epsilon}
