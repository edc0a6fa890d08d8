"""Arrange a study for comparison: cells that differ only in algorithm and mode share a setting."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from trunclab.analysis import metrics
from trunclab.errors import TrunclabError
from trunclab.results.load import load_tables, setting_columns
from trunclab.truncation import MODES, is_timeout

TASK_COLUMNS = {"env.id", "env.factory"}
MIXED_CELL = "the runs in {} differ in settings; move them apart"
ALGORITHMS = {"dqn": "DQN", "ddqn": "Double DQN", "dueling": "Dueling DQN", "d3qn": "D3QN"}


@dataclass
class ScoredCell:
    name: str
    algo: str
    mode: str
    runs: pd.DataFrame
    scores: pd.DataFrame  # a row for each seed that finished or diverged, a column a metric
    curves: pd.DataFrame  # a row for each such seed
    evaluations: pd.DataFrame
    values: pd.DataFrame
    timeout_fraction: float


@dataclass
class Setting:
    label: str  # what tells it from the study's other settings
    task: str
    unit: str  # of the budget: "episodes" or "steps"
    budget: int
    threshold: float
    cells: list[ScoredCell]

    @property
    def algorithms(self) -> dict[str, list[ScoredCell]]:
        names = dict.fromkeys(cell.algo for cell in self.cells)
        return {name: [cell for cell in self.cells if cell.algo == name] for name in names}

    @property
    def positions(self) -> metrics.Array:
        """Where each point of a curve ends."""
        return metrics.curve_edges(self.budget)[1:]


def load_settings(out: Path) -> tuple[pd.DataFrame, list[Setting]]:
    runs, tables = load_tables(out, ["episodes", "evaluations", "values"])
    if "train.rounds" not in runs:
        return runs, []
    readable, unreadable = runs[runs["train.rounds"].notna()], runs[runs["train.rounds"].isna()]
    columns = [
        c for c in setting_columns(runs) if c not in ("algo.double", "algo.dueling", "algo.name")
    ]
    keys = readable[columns].map(_text)
    naming = _telling_columns(keys)
    by_cell = {name: dict(iter(table.groupby("cell"))) for name, table in tables.items()}

    settings = []
    for _, own_keys in keys.groupby(columns, sort=False):
        own = readable.loc[own_keys.index]
        own = pd.concat([own, unreadable[unreadable.cell.isin(own.cell)]])
        label = _label(own_keys.iloc[0], naming)
        settings.append(_setting(label, own, by_cell, tables))
    _require_distinct_cells(settings)
    return runs, sorted(settings, key=lambda setting: setting.label)


def _label(keys: pd.Series, naming: list[str]) -> str:
    columns = (_task_column(keys) if column in TASK_COLUMNS else column for column in naming)
    return ", ".join(f"{column}={keys[column]}" for column in dict.fromkeys(columns))


def _task_column(run: pd.Series) -> str:
    """A task goes by its id or its factory, whichever it has."""
    return "env.factory" if run["env.id"] == "None" else "env.id"


def _text(value: Any) -> str:
    return f"{value:.12g}" if isinstance(value, float) else str(value)


def _telling_columns(keys: pd.DataFrame) -> list[str]:
    """Few columns that tell the settings apart: a task's name, say, and not all that it tunes."""
    distinct = keys.drop_duplicates()
    varying = [column for column in keys if distinct[column].nunique() > 1]
    if not TASK_COLUMNS & set(varying):
        return varying
    chosen: list[str] = []
    for column in sorted(varying, key=lambda name: name not in TASK_COLUMNS):
        if not chosen or distinct.groupby(chosen)[column].nunique().max() > 1:
            chosen.append(column)
    return chosen


def _setting(
    label: str,
    runs: pd.DataFrame,
    by_cell: dict[str, dict[str, pd.DataFrame]],
    tables: dict[str, pd.DataFrame],
) -> Setting:
    first = runs.iloc[0]
    collect, rounds = first["train.collect"], int(first["train.rounds"])
    unit, budget = (
        ("episodes", rounds) if collect == "episode" else ("steps", rounds * int(collect))
    )
    task = first[_task_column(first)]
    setting = Setting(label, task, unit, budget, float(runs.threshold.astype(float).max()), [])

    def table(name: str, cell: str) -> pd.DataFrame:
        return by_cell[name].get(cell, tables[name][:0])

    returns = pd.concat([table("episodes", cell)["return"] for cell in runs.cell.unique()])
    extremes = (returns.min(), returns.max())
    for name, own in runs.groupby("cell"):
        kinds = own[["algo", "truncation_mode"]].dropna().drop_duplicates()
        if len(kinds) > 1:
            raise TrunclabError(MIXED_CELL.format(name))
        algo, mode = kinds.iloc[0]
        done = own.seed[own.status == "done"]
        episodes, evaluations, values = (table(each, name) for each in tables)
        evaluations, values = (each[each.seed.isin(done)] for each in (evaluations, values))
        scores, curves = _score(setting, own, episodes, evaluations, extremes)
        timeouts = is_timeout(episodes.terminated, episodes.truncated)
        fraction = float(timeouts.mean()) if len(timeouts) else np.nan
        setting.cells.append(
            ScoredCell(name, algo, mode, own, scores, curves, evaluations, values, fraction)
        )
    setting.cells.sort(key=lambda cell: (_rank(cell.algo, ALGORITHMS), _rank(cell.mode, MODES)))
    return setting


def _score(
    setting: Setting,
    runs: pd.DataFrame,
    episodes: pd.DataFrame,
    evaluations: pd.DataFrame,
    extremes: tuple[float, float],
) -> tuple[pd.DataFrame, pd.DataFrame]:
    budget, rows_of = setting.budget, episodes.groupby("seed").indices
    all_ends = episodes["episode" if setting.unit == "episodes" else "env_steps"].to_numpy(float)
    all_returns = episodes["return"].to_numpy()
    final = evaluations.drop_duplicates("seed", keep="last").set_index("seed")
    final = final[["return", "value_bias", "value_obtained", "value_error"]]
    evaluated = final.rename(columns={"return": "eval_return"}).to_dict("index")
    widths = np.diff(metrics.curve_edges(budget))

    scores, curves = {}, {}
    for seed, diverged in runs.loc[
        (runs.status == "done") | runs.diverged, ["seed", "diverged"]
    ].itertuples(index=False):
        rows = rows_of.get(seed, [])
        ends, returns = all_ends[rows], all_returns[rows]
        scores[seed] = evaluated.get(seed, {})
        if diverged and not np.isnan(extremes[0]):
            scores[seed] |= metrics.diverged_metrics(*extremes, budget)
        elif len(ends) and ends[-1] > 0.8 * budget:  # an older episode is no final score
            scores[seed] |= metrics.training_metrics(ends, returns, budget, setting.threshold)
        else:
            continue
        after = extremes[0] if diverged else returns[-1]
        curves[seed] = metrics.learning_curve(ends, returns, budget, after)
        scores[seed]["area_under_curve"] = np.average(curves[seed], weights=widths)

    columns = [
        *metrics.METRICS,
        "reached_threshold",
        "to_threshold",
        "value_obtained",
        "value_error",
    ]
    table = pd.DataFrame(list(scores.values()), list(scores), columns, dtype=float)
    if np.isnan(setting.threshold):
        table["reached_threshold"] = np.nan
    else:
        table[f"{setting.unit}_to_threshold"] = table.to_threshold
    return table.drop(columns="to_threshold"), pd.DataFrame.from_dict(curves, orient="index")


def _rank(name: str, order: dict[str, Any]) -> int:
    return [*order, name].index(name)


def _require_distinct_cells(settings: list[Setting]) -> None:
    """Training never leaves these states; moving folders by hand can."""
    seen: set[str] = set()
    for setting in settings:
        names: dict[tuple[str, str], str] = {}
        for cell in setting.cells:
            if cell.name in seen:
                raise TrunclabError(MIXED_CELL.format(cell.name))
            if (twin := names.setdefault((cell.algo, cell.mode), cell.name)) != cell.name:
                raise TrunclabError(f"{twin} and {cell.name} have the same settings; keep one")
            seen.add(cell.name)
