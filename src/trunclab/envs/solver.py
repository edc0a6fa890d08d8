"""Optimal values, by dynamic programming, of any environment that publishes its table `P`."""

from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

MAX_SWEEPS = 100_000


@dataclass(frozen=True)
class Table:
    """Every outcome of every state and action, an entry each."""

    states: int
    actions: int
    choice: NDArray[np.int64]  # state * actions + action
    probability: NDArray[np.float64]
    successor: NDArray[np.int64]
    reward: NDArray[np.float64]
    terminated: NDArray[np.bool_]
    start: NDArray[np.float64]  # the probability of starting in each state
    columns: int | None  # of the grid, if states are one

    def q_values(self, next_values: NDArray[np.float64], gamma: float) -> NDArray[np.float64]:
        future = np.where(self.terminated, 0.0, gamma * next_values[self.successor])
        weighted = self.probability * (self.reward + future)
        totals = np.bincount(self.choice, weighted, self.states * self.actions)
        return totals.astype(float).reshape(self.states, self.actions)

    def solve(self, gamma: float, steps: int | None = None) -> NDArray[np.float64]:
        """Optimal Q-values with `steps` steps left, or with no limit. NaN if they are unbounded."""
        values = np.zeros(self.states)
        for sweep in range(1, MAX_SWEEPS + 1):
            q = self.q_values(values, gamma)
            previous, values = values, q.max(axis=1)
            if sweep == steps or np.abs(values - previous).max() < 1e-11:
                return q
        return np.full_like(q, np.nan)

    def reachable(self) -> NDArray[np.int64]:
        """The states in which an agent can have to act."""
        reached = self.start > 0
        goes_on = ~self.terminated & (self.probability > 0)
        while True:
            count = reached.sum()
            reached[self.successor[goes_on & reached[self.choice // self.actions]]] = True
            if reached.sum() == count:
                return np.flatnonzero(reached)


def transition_table(env: gym.Env) -> Table | None:
    """The table in `env.unwrapped.P`, if there is one over Discrete states and actions."""
    core: Any = env.unwrapped
    spaces = (core.observation_space, core.action_space)
    if not all(isinstance(space, gym.spaces.Discrete) and space.start == 0 for space in spaces):
        return None
    states, actions = (int(space.n) for space in spaces)
    try:
        entries = [
            (state * actions + action, *outcome)
            for state in range(states)
            for action in range(actions)
            for outcome in core.P[state][action]
        ]
        choice, probability, successor, reward, terminated = np.array(entries, float).T
    except (AttributeError, LookupError, TypeError, ValueError):
        return None  # `P` is absent, or is something else
    grid = getattr(core, "shape", None) or (getattr(core, "nrow", 0), getattr(core, "ncol", 0))
    return Table(
        states=states,
        actions=actions,
        choice=choice.astype(np.int64),
        probability=probability,
        successor=successor.astype(np.int64),
        reward=reward,
        terminated=terminated.astype(bool),
        start=np.asarray(getattr(core, "initial_state_distrib", np.full(states, 1 / states))),
        columns=int(grid[1]) if np.shape(grid) == (2,) and np.prod(grid) == states else None,
    )
