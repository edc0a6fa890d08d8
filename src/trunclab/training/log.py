"""Each seed's tables, kept in memory and streamed to TensorBoard."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trunclab.config.schema import Config
from trunclab.data.rollout import Rollout
from trunclab.results.events import EventFile
from trunclab.results.files import TABLES, WHOLE, Table
from trunclab.training.tally import Tally

Array = NDArray[Any]
TAGS = {"episodes": "episode", "training": "train", "evaluations": "eval"}  # by table
UNTAGGED = WHOLE | {"episodes"}


class Log:
    def __init__(self, config: Config, folders: Sequence[Path]) -> None:
        self.tally = Tally(len(folders), config.train.envs)
        self._step_column = 0 if config.train.collect == "episode" else 1
        self._events = [EventFile(folder) for folder in folders]
        for events, seed in zip(self._events, config.seeds, strict=True):
            events.add_settings(config.settings | {"seed": seed})
        self._columns = {name: list(TABLES[name]) for name in TAGS}  # an agent's metrics join them
        self._columns["episodes"] += info_columns(config)
        # Rows wait here, with their seed index as a first column, so that a round costs one append.
        self._waiting: dict[str, list[Array]] = {name: [] for name in TAGS}
        self._tables: list[dict[str, list[Array]]] = [{name: [] for name in TAGS} for _ in folders]

    def add_steps(self, rollout: Rollout) -> None:
        if len(episodes := self.tally.add(rollout)):
            self._waiting["episodes"].append(episodes)

    def add_rows(self, name: str, seeds: Array, round_: int, values: Mapping[str, Any]) -> None:
        """Add a row to the table `name` of each of `seeds`. A value is for all, or for each."""
        columns = self._include(name, values)
        rows = np.full((len(seeds), 1 + len(columns)), np.nan)
        rows[:, 0], rows[:, 1] = np.arange(len(seeds)), round_
        rows[:, 2] = self.tally.counts["env_steps"]
        for column, value in values.items():
            rows[:, 1 + columns.index(column)] = value
        self._waiting[name].append(rows[seeds])

    def flush(self) -> None:
        for name, waiting in self._waiting.items():
            if waiting:
                rows = _stacked(waiting, 1 + len(self._columns[name]))
                waiting.clear()
                rows = rows[np.argsort(rows[:, 0], kind="stable")]
                seeds, starts = np.unique(rows[:, 0], return_index=True)
                for index, own in zip(seeds, np.split(rows[:, 1:], starts)[1:], strict=True):
                    self._append(int(index), name, own)

    def tables(self, index: int) -> dict[str, Table]:
        """With those of the agent's and the task's metrics that this seed has, by name."""
        self.flush()
        tables = {}
        for name, columns in self._columns.items():
            rows, usual = _stacked(self._tables[index][name], len(columns)), len(TABLES[name])
            own = (i for i in range(usual, len(columns)) if not np.isnan(rows[:, i]).all())
            kept = [*range(usual), *sorted(own, key=columns.__getitem__)]
            tables[name] = Table(tuple(columns[i] for i in kept), rows[:, kept])
        return tables

    def state(self, index: int) -> dict[str, Array]:
        state = {name: array[index] for name, array in vars(self.tally).items()}
        for name, table in self.tables(index).items():
            state[name], state[f"{name}.columns"] = table.rows, np.array(table.columns)
        return state

    def restore(self, index: int, state: dict[str, Array]) -> None:
        for name, array in vars(self.tally).items():
            array[index] = state[name]
        for name in TAGS:
            columns = self._include(name, saved := state[f"{name}.columns"].tolist())
            rows = np.full((len(state[name]), len(columns)), np.nan)
            rows[:, [columns.index(column) for column in saved]] = state[name]
            self._append(index, name, rows)

    def _include(self, name: str, columns: Iterable[str]) -> list[str]:
        self._columns[name] += [each for each in columns if each not in self._columns[name]]
        return self._columns[name]

    def _append(self, index: int, name: str, rows: Array) -> None:
        self._tables[index][name].append(rows)
        measured = np.flatnonzero(~np.isnan(rows).all(axis=0)).tolist()
        columns = [i for i in measured if self._columns[name][i] not in UNTAGGED]
        tags = [f"{TAGS[name]}/{self._columns[name][i]}" for i in columns]
        steps = rows[:, self._step_column].astype(int)
        self._events[index].add_scalars(tags, steps.tolist(), rows[:, columns].tolist())


def _stacked(parts: list[Array], width: int) -> Array:
    """Rows from before a column was added have it empty."""
    whole = (
        np.hstack([part, np.full((len(part), width - part.shape[1]), np.nan)])
        if part.shape[1] < width
        else part
        for part in parts
    )
    return np.concatenate([np.zeros((0, width)), *whole])


def info_columns(config: Config) -> list[str]:
    """Those that come from the last `info` of an episode."""
    return ["success", *(key for key in config.env.log_info if key != "success")]
