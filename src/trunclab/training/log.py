"""Each seed's tables, kept in memory and streamed to TensorBoard."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numba import njit
from numpy.typing import NDArray

from trunclab.config import Config
from trunclab.results.events import EventFile
from trunclab.results.files import TABLES
from trunclab.truncation import is_timeout

Array = NDArray[Any]
RECENT_EPISODES = 100
# The TensorBoard prefix and the logged columns of each table.
TAGS = {
    "episodes": ("episode", slice(2, 5)),
    "training": ("train", slice(3, None)),
    "evaluations": ("eval", slice(2, None)),
}
TALLY = np.dtype(
    [("episodes", "i8"), ("env_steps", "i8"), ("own_return", "f8"), ("shaped_return", "f8")]
)


class Log:
    def __init__(self, config: Config, folders: Sequence[Path]) -> None:
        self.tally = np.zeros(len(folders), TALLY)
        self._recent_endings = np.zeros((len(folders), RECENT_EPISODES, 2), bool)
        self._step_column = 0 if config.train.collect == "episode" else 1
        self._events = [EventFile(folder) for folder in folders]
        settings = config.settings | {"algo.name": config.algo.name}
        for events, seed in zip(self._events, config.seeds, strict=True):
            events.add_settings(settings | {"seed": seed})
        # Rows wait here, with their lane as a first column, so that a round costs one append.
        self._waiting: dict[str, list[Array]] = {name: [] for name in TAGS}
        self._tables = [
            {name: [np.zeros((0, len(TABLES[name])))] for name in TAGS} for _ in folders
        ]

    def add_steps(self, steps: Array) -> None:
        episodes = _tally(steps, self.tally, self._recent_endings)
        if len(episodes):
            self._waiting["episodes"].append(episodes)

    def add_rows(self, name: str, lanes: Array, round_: int | Array, *columns: Any) -> None:
        """Add a row to the table `name` of each of `lanes`. The columns hold a value a lane."""
        rows = np.empty((len(lanes), 3 + len(columns)))
        columns = (np.arange(len(lanes)), round_, self.tally["env_steps"], *columns)
        for i, column in enumerate(columns):
            rows[:, i] = column
        self._waiting[name].append(rows[lanes])

    def timeout_fraction(self) -> Array:
        timeouts = is_timeout(self._recent_endings[..., 0], self._recent_endings[..., 1])
        return share(timeouts.sum(axis=1), np.minimum(self.tally["episodes"], RECENT_EPISODES))

    def flush(self) -> None:
        for name, waiting in self._waiting.items():
            if waiting:
                rows = np.concatenate(waiting)
                waiting.clear()
                rows = rows[np.argsort(rows[:, 0], kind="stable")]
                lanes, starts = np.unique(rows[:, 0], return_index=True)
                for lane, own in zip(lanes, np.split(rows[:, 1:], starts)[1:], strict=True):
                    self._append(int(lane), name, own)

    def tables(self, lane: int) -> dict[str, Array]:
        self.flush()
        return {name: np.concatenate(parts) for name, parts in self._tables[lane].items()}

    def state(self, lane: int) -> dict[str, Array]:
        return self.tables(lane) | {"tally": self.tally[lane], "recent": self._recent_endings[lane]}

    def restore(self, lane: int, state: dict[str, Array]) -> None:
        self.tally[lane], self._recent_endings[lane] = state["tally"], state["recent"]
        for name in TAGS:
            self._append(lane, name, state[name])

    def forget_episode(self, lane: int) -> None:
        """Leave the episode in progress out of the table."""
        self.tally["own_return"][lane] = self.tally["shaped_return"][lane] = 0.0

    def _append(self, lane: int, name: str, rows: Array) -> None:
        self._tables[lane][name].append(rows)
        prefix, columns = TAGS[name]
        tags = [f"{prefix}/{column}" for column in TABLES[name][columns]]
        steps = rows[:, self._step_column].astype(int)
        self._events[lane].add_scalars(tags, steps.tolist(), rows[:, columns].tolist())


def share(part: Array, whole: Array) -> Array:
    return np.divide(part, whole, out=np.full(len(part), np.nan), where=whole > 0)


@njit(cache=True)
def _tally(steps: Array, tally: Array, recent_endings: Array) -> Array:
    """Add up the steps, and return the lane and row of each episode that they finish."""
    ended = 0
    for step in steps:
        ended += step.terminated or step.truncated
    rows, ended = np.empty((ended, 8)), 0
    for step in steps:
        own = tally[step.lane]
        own.env_steps += 1
        own.own_return += step.reward
        own.shaped_return += step.shaped
        if step.terminated or step.truncated:
            recent = recent_endings[step.lane, own.episodes % RECENT_EPISODES]
            recent[0], recent[1] = step.terminated, step.truncated
            own.episodes += 1
            row = rows[ended]
            row[0], row[1], row[2], row[3] = step.lane, own.episodes, own.env_steps, step.t + 1
            row[4], row[5] = own.own_return, own.shaped_return
            row[6], row[7] = step.terminated, step.truncated
            own.own_return = own.shaped_return = 0.0
            ended += 1
    return rows
