"""Learned state values beside the true ones, on tasks that publish a transition table."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from trunclab.agent.network import QNetwork
from trunclab.config import Config, Reward
from trunclab.envs.make import opened
from trunclab.envs.solver import Table, transition_table
from trunclab.envs.wrappers import layers, only_watches
from trunclab.fast.optimize import aligned

Array = NDArray[Any]


class ExactValues:
    def __init__(self, config: Config, table: Table) -> None:
        self.config, self.table = config, table
        self.states = table.reachable()
        self.within_limit, self.unlimited = (
            table.solve(config.train.gamma, steps).max(axis=1)[self.states]
            for steps in (config.env.step_limit, None)
        )

    @classmethod
    def of(cls, config: Config) -> "ExactValues | None":
        """None unless there is a table, and it describes what the agent faces."""
        if config.reward != Reward("trunclab.envs.rewards:native", {}):
            return None
        with opened(config.env) as env:
            is_bare = all(only_watches(layer) for layer in list(layers(env))[:-1])
            table = transition_table(env) if is_bare else None
        return cls(config, table) if table else None

    def errors(self, network: QNetwork) -> Array:
        """Each lane's mean absolute error, against the values that its mode should learn."""
        values, _ = self._learned(network)
        if not self.config.mode.sees_clock:
            return np.abs(values - self.unlimited).mean(axis=1)
        # With all its time left, the agent has only ever been in a start state.
        is_start = self.table.start[self.states] > 0
        return np.abs(values - self.within_limit)[:, is_start].mean(axis=1)

    def tables(self, network: QNetwork) -> Array:
        """Each lane's values.csv."""
        place = np.divmod(self.states, self.table.columns or np.nan)
        columns = (self.states, *place, *self._learned(network), self.within_limit, self.unlimited)
        return np.stack(np.broadcast_arrays(*columns), axis=-1)

    @torch.no_grad()
    def _learned(self, network: QNetwork) -> tuple[Array, Array]:
        """The value and the greedy action of every state at an episode's start."""
        # Padded, because BLAS rounds a seed differently if its rows are not aligned in memory.
        count = len(self.states)
        padded = np.resize(self.states, aligned(count))
        states = torch.tensor(padded[:, None], dtype=torch.float32, device=self.config.device)
        chunks = (chunk.expand(len(self.config.seeds), -1, -1) for chunk in states.split(256))
        best = torch.cat([network(x, torch.zeros_like(x[..., 0])) for x in chunks], dim=1).max(
            dim=2
        )
        return best.values[:, :count].cpu().numpy(), best.indices[:, :count].cpu().numpy()
