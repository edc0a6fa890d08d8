"""Small tasks with exact answers. All but the first follow Pardo et al. (2018).

Each publishes its transition table as Gymnasium's toy-text environments do. Training steps
that table in tabular.py, and not with the `reset` and `step` below.
"""

from abc import abstractmethod
from collections.abc import Collection, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

Outcome = tuple[float, int, float, bool]  # probability, next state, reward, terminated
MOVES = ((-1, 0), (0, 1), (1, 0), (0, -1), (0, 0))  # up, right, down, left, stay


class TabularEnv(gym.Env[Any, Any]):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 2}  # noqa: RUF012
    shape: tuple[int, int]  # states are numbered row by row
    actions: int
    starts: Sequence[int] = (0,)
    walls: Sequence[int] = ()
    goals: Collection[int] = ()

    def __init__(self, render_mode: str | None = None) -> None:
        states = self.shape[0] * self.shape[1]
        self.render_mode = render_mode
        self.observation_space = gym.spaces.Discrete(states)
        self.action_space = gym.spaces.Discrete(self.actions)
        self.P = {s: {a: self.outcomes(s, a) for a in range(self.actions)} for s in range(states)}
        self.initial_state_distrib = np.isin(np.arange(states), self.starts) / len(self.starts)
        self.state = self.starts[0]

    @abstractmethod
    def outcomes(self, state: int, action: int) -> list[Outcome]: ...

    def moved(self, state: int, action: int) -> int:
        """Where one of `MOVES` leads on the grid. A bump stays put."""
        (rows, columns), (down, right) = self.shape, MOVES[action]
        row, column = state // columns + down, state % columns + right
        reached = columns * row + column
        is_open = 0 <= row < rows and 0 <= column < columns and reached not in self.walls
        return reached if is_open else state

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self.state = self.starts[int(self.np_random.random() * len(self.starts))]
        return self.state, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        draw = self.np_random.random()
        for outcome in self.P[self.state][action]:
            draw -= outcome[0]
            if draw < 0:
                break
        _, self.state, reward, terminated = outcome
        return self.state, reward, terminated, False, {}

    def render(self) -> Any:
        cells = np.full((len(self.P), 3), 235, np.uint8)
        cells[list(self.walls)] = 60
        cells[list(self.goals)] = (0, 158, 115)
        cells[self.state] = (213, 94, 0)
        return cells.reshape(*self.shape, 3).repeat(48, axis=0).repeat(48, axis=1)


class Endless(TabularEnv):
    """One state, and a reward of 1 whatever the agent does."""

    shape, actions = (1, 1), 2

    def outcomes(self, state: int, action: int) -> list[Outcome]:
        return [(1.0, 0, 1.0, False)]


class LastMoment(TabularEnv):
    """Jumping (action 1) from A (state 0) to B pays 1, and every step in B costs 1."""

    shape, actions = (1, 2), 2

    def outcomes(self, state: int, action: int) -> list[Outcome]:
        return [(1.0, 1, -1.0, False) if state == 1 else (1.0, action, float(action), False)]


class TwoGoals(TabularEnv):
    """A grid with goals worth 50 and 20. Any move or bump costs 1, and staying is free."""

    shape, actions = (6, 6), 5
    walls = tuple(
        6 * row + column
        for row, column in ((0, 2), (1, 4), (2, 1), (2, 2), (3, 2), (3, 3), (3, 4), (4, 0), (4, 4))
    )
    goals: dict[int, float] = {5: 50.0, 30: 20.0}  # noqa: RUF012
    starts = tuple(sorted(set(range(36)) - set(walls) - set(goals)))

    def outcomes(self, state: int, action: int) -> list[Outcome]:
        reached = self.moved(state, action)
        if reached in self.goals:
            return [(1.0, reached, self.goals[reached] - 1.0, True)]
        return [(1.0, reached, -1.0 if any(MOVES[action]) else 0.0, False)]


class QueueOfCars(TabularEnv):
    """The exit, 9 slots ahead, pays 1. Action 0 is safe; action 1 is quicker and may crash."""

    shape, actions, goals = (1, 10), 2, (9,)

    def outcomes(self, state: int, action: int) -> list[Outcome]:
        advance, wait, crash = ((0.5, 0.5, 0.0), (0.8, 0.1, 0.1))[action]
        ahead = min(state + 1, 9)
        outcomes = [
            (advance, ahead, float(ahead == 9), ahead == 9),
            (wait, state, 0.0, False),
            (crash, state, 0.0, True),
        ]
        return [outcome for outcome in outcomes if outcome[0] > 0]


class Maze(TabularEnv):
    """A walled yard whose one gate faces away from the goal, 54 steps off. Every step costs 1."""

    shape, actions = (20, 20), 4
    walls = tuple(
        20 * row + column
        for row in range(1, 19)
        for column in range(1, 19)
        if {row, column} & {1, 18} and (row, column) not in ((1, 2), (2, 1))
    )
    starts, goals = (20 * 10 + 10,), (20 * 19 + 19,)

    def outcomes(self, state: int, action: int) -> list[Outcome]:
        reached = self.moved(state, action)
        return [(1.0, reached, -1.0, reached in self.goals)]
