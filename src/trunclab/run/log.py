"""Each seed's tables, kept in memory and streamed to TensorBoard."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trunclab.compiled import njit
from trunclab.config import Config
from trunclab.results.events import EventFile
from trunclab.results.files import TABLES, Table
from trunclab.truncation import is_timeout

Array = NDArray[Any]
RECENT_EPISODES = 100
# The TensorBoard prefix and the logged columns of each table.
TAGS = {
    "episodes": ("episode", slice(2, 5)),
    "training": ("train", slice(3, None)),
    "evaluations": ("eval", slice(2, None)),
}
TALLY = np.dtype([("episodes", "i8"), ("env_steps", "i8")])


class Log:
    def __init__(self, config: Config, folders: Sequence[Path]) -> None:
        self.tally = np.zeros(len(folders), TALLY)
        # The task's and the shaped return so far, of each environment's episode.
        self._returns = np.zeros((len(folders), config.train.envs, 2))
        self._recent_endings = np.zeros((len(folders), RECENT_EPISODES, 2), bool)
        self._step_column = 0 if config.train.collect == "episode" else 1
        self._events = [EventFile(folder) for folder in folders]
        for events, seed in zip(self._events, config.seeds, strict=True):
            events.add_settings(config.settings | {"seed": seed})
        self._columns = {name: list(TABLES[name]) for name in TAGS}  # an agent's metrics join them
        # Rows wait here, with their lane as a first column, so that a round costs one append.
        self._waiting: dict[str, list[Array]] = {name: [] for name in TAGS}
        self._tables: list[dict[str, list[Array]]] = [{name: [] for name in TAGS} for _ in folders]

    def add_steps(self, steps: Array) -> None:
        episodes = _tally(steps, self.tally, self._returns, self._recent_endings)
        if len(episodes):
            self._waiting["episodes"].append(episodes)

    def add_rows(self, name: str, lanes: Array, round_: int, values: Mapping[str, Any]) -> None:
        """Add a row to the table `name` of each of `lanes`. Each value is for all or by lane."""
        columns = self._include(name, values)
        rows = np.full((len(lanes), 1 + len(columns)), np.nan)
        rows[:, 0], rows[:, 1], rows[:, 2] = np.arange(len(lanes)), round_, self.tally["env_steps"]
        for column, value in values.items():
            rows[:, 1 + columns.index(column)] = value
        self._waiting[name].append(rows[lanes])

    def timeout_fraction(self) -> Array:
        timeouts = is_timeout(self._recent_endings[..., 0], self._recent_endings[..., 1])
        return share(timeouts.sum(axis=1), np.minimum(self.tally["episodes"], RECENT_EPISODES))

    def flush(self) -> None:
        for name, waiting in self._waiting.items():
            if waiting:
                rows = _stacked(waiting, 1 + len(self._columns[name]))
                waiting.clear()
                rows = rows[np.argsort(rows[:, 0], kind="stable")]
                lanes, starts = np.unique(rows[:, 0], return_index=True)
                for lane, own in zip(lanes, np.split(rows[:, 1:], starts)[1:], strict=True):
                    self._append(int(lane), name, own)

    def tables(self, lane: int) -> dict[str, Table]:
        """With those of the agent's metrics that this seed has, by name."""
        self.flush()
        tables = {}
        for name, columns in self._columns.items():
            rows, usual = _stacked(self._tables[lane][name], len(columns)), len(TABLES[name])
            own = (i for i in range(usual, len(columns)) if not np.isnan(rows[:, i]).all())
            kept = [*range(usual), *sorted(own, key=columns.__getitem__)]
            tables[name] = Table(tuple(columns[i] for i in kept), rows[:, kept])
        return tables

    def state(self, lane: int) -> dict[str, Array]:
        state = {name: array[lane] for name, array in self._arrays().items()}
        for name, table in self.tables(lane).items():
            state[name], state[f"{name}.columns"] = table.rows, np.array(table.columns)
        return state

    def restore(self, lane: int, state: dict[str, Array]) -> None:
        for name, array in self._arrays().items():
            array[lane] = state[name]
        for name in TAGS:
            columns = self._include(name, saved := state[f"{name}.columns"].tolist())
            rows = np.full((len(state[name]), len(columns)), np.nan)
            rows[:, [columns.index(column) for column in saved]] = state[name]
            self._append(lane, name, rows)

    def forget_episodes(self, lane: int, copies: list[int]) -> None:
        """Leave the episodes in progress in those environments out of the table."""
        self._returns[lane, copies] = 0.0

    def _arrays(self) -> dict[str, Array]:
        return {"tally": self.tally, "returns": self._returns, "recent": self._recent_endings}

    def _include(self, name: str, columns: Iterable[str]) -> list[str]:
        self._columns[name] += [each for each in columns if each not in self._columns[name]]
        return self._columns[name]

    def _append(self, lane: int, name: str, rows: Array) -> None:
        self._tables[lane][name].append(rows)
        prefix, columns = TAGS[name]
        tags = [f"{prefix}/{column}" for column in self._columns[name][columns]]
        steps = rows[:, self._step_column].astype(int)
        self._events[lane].add_scalars(tags, steps.tolist(), rows[:, columns].tolist())


def _stacked(parts: list[Array], width: int) -> Array:
    """Rows from before a column was added have it empty."""
    whole = (
        np.hstack([part, np.full((len(part), width - part.shape[1]), np.nan)])
        if part.shape[1] < width
        else part
        for part in parts
    )
    return np.concatenate([np.zeros((0, width)), *whole])


def share(part: Array, whole: Array) -> Array:
    return np.divide(part, whole, out=np.full(len(part), np.nan), where=whole > 0)


@njit(cache=True)
def _tally(steps: Array, tally: Array, returns: Array, recent_endings: Array) -> Array:
    """Add up the steps, and return the lane and row of each episode that they finish."""
    ended = 0
    for step in steps:
        ended += step.terminated or step.truncated
    rows, ended = np.empty((ended, 8)), 0
    for step in steps:
        own = tally[step.lane]
        own.env_steps += 1
        so_far = returns[step.lane, step["copy"]]
        so_far[0] += step.reward
        so_far[1] += step.shaped
        if step.terminated or step.truncated:
            recent = recent_endings[step.lane, own.episodes % RECENT_EPISODES]
            recent[0], recent[1] = step.terminated, step.truncated
            own.episodes += 1
            row = rows[ended]
            row[0], row[1], row[2], row[3] = step.lane, own.episodes, own.env_steps, step.t + 1
            row[4], row[5] = so_far[0], so_far[1]
            row[6], row[7] = step.terminated, step.truncated
            so_far[0] = so_far[1] = 0.0
            ended += 1
    return rows
