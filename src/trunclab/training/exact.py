"""Learned state values beside the true ones, on tasks that publish a transition table."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from trunclab.algorithms import Agent
from trunclab.data.observations import Observations
from trunclab.envs.solver import Table, trusted_table
from trunclab.nn.layers import in_eval_mode
from trunclab.training.masks import KnownMasks
from trunclab.training.reward import NATIVE

Array = NDArray[Any]
STATES_AT_ONCE = 64


class Solved:
    def __init__(self, table: Table, gamma: float, limit: int | None) -> None:
        self.table, self.states = table, table.reachable()
        self.q_values = table.solve(gamma, None)[self.states]
        self.unlimited = self.q_values.max(axis=1)
        self.within_limit = table.solve(gamma, limit).max(axis=1)[self.states]


class ExactValues:
    """Each seed has its own table, as a constructor may draw its map."""

    def __init__(self, agent: Agent, masks: KnownMasks, solved: list[Solved | None]) -> None:
        self.agent, self.masks, self.solved = agent, masks, solved
        self._states = states = Observations.empty(agent.setup, STATES_AT_ONCE)
        self._value, self._act = states.answerer(agent.value), states.answerer(agent.act, False)

    @classmethod
    def of(cls, agent: Agent, masks: KnownMasks) -> ExactValues | None:
        """None unless there is a table, and it describes what the agent faces."""
        config, spaces = agent.config, agent.setup.spaces
        if config.reward != NATIVE or spaces.width > 1 or spaces.parts[0].kind != "category":
            return None
        tables = [trusted_table(config.env, seed) for seed in config.seeds]
        distinct = {id(table): table for table in tables if table}
        solved = {
            key: Solved(table, config.train.gamma, config.env.step_limit)
            for key, table in distinct.items()
        }
        return cls(agent, masks, [solved.get(id(table)) for table in tables]) if solved else None

    def errors(self) -> Array:
        """Each seed's mean absolute error, against the optimal values for its mode."""
        errors = np.full(len(self.solved), np.nan)
        for index, (own, values, _) in self._learned().items():
            if self.agent.setup.mode.has_deadline:
                # With all its time left, the agent has only ever been in a start state.
                is_start = own.table.start[own.states] > 0
                errors[index] = np.abs(values - own.within_limit)[is_start].mean()
            else:
                errors[index] = np.abs(values - own.unlimited).mean()
        return errors

    def tables(self) -> dict[int, Array]:
        """values.csv, by seed index."""
        return {
            index: np.column_stack([
                own.states, *np.divmod(own.states, own.table.columns or np.nan), values, actions,
                own.within_limit, own.unlimited,
            ])
            for index, (own, values, actions) in self._learned().items()
        }  # fmt: skip

    def _learned(self) -> dict[int, tuple[Solved, Array, Array]]:
        """The value and the greedy action of each reachable state, at an episode's start."""
        agent, seen, allowed = self.agent, self._states, self.masks.allowed
        count, values, actions = agent.setup.features.sizes[0], [], []
        agent.setup.stack.activate(agent.setup.stack.healthy)
        for first in range(0, count, STATES_AT_ONCE):
            seen.rows[..., 0] = states = np.arange(first, first + STATES_AT_ONCE) % count
            if allowed.size:
                seen.mask[:] = allowed[:, states]
            with in_eval_mode(agent.setup.stack.modules):
                values.append(self._value() * agent.setup.features.reward_scale.cpu().numpy())
                actions.append(self._act().reshape(len(seen.t), STATES_AT_ONCE, -1)[..., 0].copy())
        learned = np.hstack(values), np.hstack(actions)
        return {
            index: (own, learned[0][index, own.states], learned[1][index, own.states])
            for index, own in enumerate(self.solved)
            if own and not (allowed.size and _masks_the_best(own, allowed[index, own.states]))
        }


def _masks_the_best(solved: Solved, allowed: Array) -> bool:
    """Then the table's optimum is out of the agent's reach."""
    best = np.where(allowed, solved.q_values, -np.inf).max(axis=1)
    return not np.allclose(best, solved.unlimited, equal_nan=True)
