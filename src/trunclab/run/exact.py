"""Learned state values beside the true ones, on tasks that publish a transition table."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from trunclab.envs.solver import Table, trusted_table
from trunclab.parts import Agent, Seen
from trunclab.run.masks import KnownMasks
from trunclab.run.pay import NATIVE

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
        self._seen = Seen.empty(agent.setup.spaces, len(solved), STATES_AT_ONCE)

    @classmethod
    def of(cls, agent: Agent, masks: KnownMasks) -> "ExactValues | None":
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
        """Each lane's mean absolute error, against the optimal values for its mode."""
        errors = np.full(len(self.solved), np.nan)
        for lane, (own, values, _) in self._learned().items():
            if self.agent.setup.mode.has_deadline:
                # With all its time left, the agent has only ever been in a start state.
                is_start = own.table.start[own.states] > 0
                errors[lane] = np.abs(values - own.within_limit)[is_start].mean()
            else:
                errors[lane] = np.abs(values - own.unlimited).mean()
        return errors

    def tables(self) -> dict[int, Array]:
        """values.csv, by lane."""
        return {
            lane: np.column_stack([
                own.states, *np.divmod(own.states, own.table.columns or np.nan), values, actions,
                own.within_limit, own.unlimited,
            ])
            for lane, (own, values, actions) in self._learned().items()
        }  # fmt: skip

    def _learned(self) -> dict[int, tuple[Solved, Array, Array]]:
        """The value and the greedy action of each reachable state, at an episode's start."""
        agent, seen, allowed = self.agent, self._seen, self.masks.allowed
        count, values, actions = agent.setup.features.sizes[0], [], []
        for first in range(0, count, STATES_AT_ONCE):
            seen.rows[..., 0] = states = np.arange(first, first + STATES_AT_ONCE) % count
            if allowed.size:
                seen.mask[:] = allowed[:, states]
            values.append(agent.value(seen) * agent.setup.features.reward_scale.cpu().numpy())
            actions.append(agent.act(seen, None)[..., 0].copy())
        learned = np.hstack(values), np.hstack(actions)
        return {
            lane: (own, learned[0][lane, own.states], learned[1][lane, own.states])
            for lane, own in enumerate(self.solved)
            if own and not (allowed.size and _masks_the_best(own, allowed[lane, own.states]))
        }


def _masks_the_best(solved: Solved, allowed: Array) -> bool:
    """Then the table's optimum is out of the agent's reach."""
    best = np.where(allowed, solved.q_values, -np.inf).max(axis=1)
    return not np.allclose(best, solved.unlimited, equal_nan=True)
