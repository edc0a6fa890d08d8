"""DQN (Mnih et al., 2015), with the Double target and the dueling head as options."""

from torch import Tensor

from trunclab.algorithms.agent import Agent, Metrics
from trunclab.data import Batch, ReplayBuffer
from trunclab.nn import (
    Network,
    Setup,
    Target,
    Update,
    allowed,
    epsilon_greedy,
    evaluating,
    of_action,
)


class QNetwork(Network):
    """From observations to Q-values, [batch, actions]."""

    def __init__(self, setup: Setup) -> None:
        dueling = setup.config.algo.dueling
        super().__init__(setup, outputs=setup.spaces.actions + dueling)
        self.dueling = dueling

    def forward(self, observation: Tensor) -> Tensor:
        x = super().forward(observation)
        if self.dueling:
            value, advantage = x.split([1, x.shape[1] - 1], dim=1)
            return value + advantage - advantage.mean(dim=1, keepdim=True)
        return x


def q_learning(agent: DQN, batch: Batch) -> dict[str, Tensor]:
    """target = reward + discount * Q_target(s', argmax_a Q(s', a)), each [batch].

    The Q under the argmax is the online network in Double DQN, and otherwise the target network.
    The truncation rule has already set `batch.discount` and `batch.next_observation`.
    """
    with evaluating(agent.network):
        next_q = agent.target(batch.next_observation)
        selector = agent.network(batch.next_observation) if agent.config.algo.double else next_q
        best = allowed(selector, batch.next_mask).argmax(dim=1)
        target = batch.reward + batch.discount * of_action(next_q, best)
    q = of_action(agent.network(batch.observation), batch.action)
    return {"loss": agent.setup.loss(q, target), "q_mean": q, "td_error": target - q}


class DQN(Agent):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.network = QNetwork(setup)
        self.target = Target(setup, self.network)
        self.replay = ReplayBuffer(setup)
        self.update = Update(setup, self.network, self.objective(q_learning))

    @property
    def epsilon(self) -> float:
        epsilon = self.config.train.epsilon
        return self.setup.schedule(epsilon.start, epsilon.end, epsilon.rounds)

    def q_values(self, observation: Tensor) -> Tensor:
        return self.network(observation)

    def act(self, observation: Tensor, mask: Tensor | None, explore: bool) -> Tensor:
        if explore:
            return epsilon_greedy(self.q_values(observation), mask, self.epsilon)
        return allowed(self.q_values(observation), mask).argmax(dim=1)

    def value(self, observation: Tensor, mask: Tensor | None) -> Tensor:
        return allowed(self.q_values(observation), mask).amax(dim=1)

    def learn(self) -> Metrics:
        for batch in self.replay.batches(self.config.train.updates):
            self.replay.update_priorities(self.update(batch))
            self.target.update()
        return {"epsilon": self.epsilon}
