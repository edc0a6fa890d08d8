"""Score every seed of every cell of a stored study."""

import json
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from trunclab.analysis import metrics
from trunclab.analysis.statistics import FEWEST_FOR_EQUIVALENCE
from trunclab.errors import TrunclabError
from trunclab.results.files import flatten
from trunclab.results.load import load_tables, setting_columns
from trunclab.truncation import is_timeout

MODE = "truncation_mode"
NAMING = ("env.id", "env.factory", "task")  # the last is for results from elsewhere
# Cells that differ in one of these play different games.
TASK_KEYS = (
    *NAMING,
    "env.kwargs.",
    "env.time_limit",
    "eval.time_limit",
    "eval.kwargs.",
)
# The margins come from this many seeds of a cell, so adding more does not move them.
PILOT = FEWEST_FOR_EQUIVALENCE
SCORES = [
    *("final_return", "eval_return", "area_under_curve", "episodes_to_threshold"),
    *("steps_to_threshold", "final_sd", "drawdown", "value_bias", "reached_threshold"),
    *("value_obtained", "value_error", "eval_return_se", "success"),
]
ROUNDING = 1e-9  # relative, so that no verdict depends on the reward's unit
RANDOM = {"final_return": "random_training_return", "eval_return": "random_return"}


@dataclass(eq=False)
class Cell:
    name: str
    keys: dict[str, str]  # its settings as text, with `algo` and `truncation_mode`
    unit: str  # of the budget: "episodes" or "steps"
    budget: int
    runs: pd.DataFrame  # by seed: `status`, `diverged`, and run.json's other facts
    episodes: pd.DataFrame
    evaluations: pd.DataFrame = field(default_factory=pd.DataFrame)  # of the runs that finished
    values: pd.DataFrame = field(default_factory=pd.DataFrame)
    threshold: float = np.nan
    timeout_fraction: float = np.nan
    is_paired: bool = True  # a seed has the same randomness in the other cells
    position: int = 0  # among arms that have an order of their own
    swept: dict[str, str] = field(default_factory=dict)  # the keys that tell it from the others
    scores: pd.DataFrame = field(init=False)  # a row for each seed that finished or diverged
    curves: pd.DataFrame = field(init=False)

    @property
    def task(self) -> str:
        return "".join(self.keys.get(key, "") for key in NAMING)

    @cached_property
    def game(self) -> tuple[tuple[str, str], ...]:
        return tuple(sorted(item for item in self.keys.items() if item[0].startswith(TASK_KEYS)))

    @property
    def has_own_evaluation_limit(self) -> bool:
        return self.keys.get("eval.time_limit", "None") != "None"

    @property
    def is_held_out(self) -> bool:
        return any(key.startswith("eval.kwargs.") for key in self.keys)

    @property
    def evaluates_as_it_trains(self) -> bool:
        limits = ("None", self.keys.get("env.time_limit"))
        return not self.is_held_out and self.keys.get("eval.time_limit", "None") in limits

    def random(self, metric: str) -> pd.Series:
        """By seed, what a random policy scores on `final_return` or `eval_return`."""
        return self.runs.get(RANDOM.get(metric), pd.Series()).astype(float)

    def pilot_mean(self, metric: str) -> float:
        return float(self.scores[metric].iloc[:PILOT].mean())

    def pilot_random(self, metric: str) -> float:
        return float(self.random(metric).reindex(self.scores.index[:PILOT]).mean())

    @property
    def positions(self) -> metrics.Array:
        """Where each point of a curve ends."""
        return metrics.curve_edges(self.budget)[1:]

    @property
    def pilot_returns(self) -> metrics.Array:
        episodes = self.episodes
        return episodes["return"].to_numpy()[np.isin(episodes.seed, self.scores.index[:PILOT])]


def load_cells(out: Path) -> tuple[pd.DataFrame, list[Cell]]:
    runs, tables = load_tables(out, ["episodes", "evaluations", "values"])
    rows = {name: table.groupby("cell").indices for name, table in tables.items()}
    numbers = {name: table.select_dtypes("number") for name, table in tables.items()}
    cells = []
    for name, own in runs.groupby("cell"):
        if "train.rounds" in own and own["train.rounds"].notna().any():
            parts = (numbers[each].iloc[rows[each].get(name, [])] for each in tables)
            cells.append(_cell(name, own.set_index("seed"), *parts))
    _fill_in_defaults(cells)
    score(cells)
    return runs, cells


def _fill_in_defaults(cells: list[Cell]) -> None:
    """An agent's own setting is stored only where it is not at the default of its dataclass."""
    known: dict[str | None, dict[str, str]] = defaultdict(dict)
    for cell in cells:
        own = (key for key in cell.keys if key not in NAMING and ".kwargs." not in key)
        known[cell.keys.get("algo.agent")] |= dict.fromkeys(own, "default")
    for cell in cells:
        cell.keys |= known[cell.keys.get("algo.agent")] | cell.keys


def _cell(
    name: str,
    runs: pd.DataFrame,
    episodes: pd.DataFrame,
    evaluations: pd.DataFrame,
    values: pd.DataFrame,
) -> Cell:
    keys = _keys(name, runs)
    collect, rounds = keys["train.collect"], int(keys["train.rounds"])
    unit, budget = ("episodes", 1) if collect == "episode" else ("steps", int(collect))
    rewards, lengths = episodes.shaped_return.to_numpy(), episodes.length.to_numpy()
    obtained = np.fmax.reduce(evaluations.value_obtained.abs().to_numpy(), initial=0)
    is_cut = is_timeout(episodes.terminated.to_numpy(), episodes.truncated.to_numpy())
    gamma = float(keys["train.gamma"])
    sane = metrics.largest_sane_value(rewards, lengths, is_cut, gamma, obtained)
    final = evaluations.drop_duplicates("seed", keep="last")
    # A network's own noise has the rewards' unit only where they were normalised, and not all 0.
    is_scaled = final.seed.isin(episodes.seed[rewards != 0])
    is_scaled &= keys.get("train.normalize_rewards") == "True"
    sizes = final.value_predicted.abs()
    exploded = runs.index.isin(final.seed[(sizes > sane) & (is_scaled | (sizes > 10))])
    is_done, has_trained = runs.status == "done", runs.get("updates") is None or runs.updates != 0
    runs = runs.assign(diverged=runs.diverged | (exploded & is_done & has_trained))
    healthy = runs.index[is_done & ~runs.diverged]
    timeouts, endings = is_cut.sum(), len(episodes)
    if runs.endings.notna().any():  # one of a monitor's episodes may hold several
        timeouts, endings = runs.timeouts.sum(), runs.endings.sum()
    return Cell(
        name,
        keys,
        unit,
        budget * rounds,
        runs,
        episodes,
        evaluations[evaluations.seed.isin(healthy)],
        values[values.seed.isin(healthy)],
        threshold=float(runs.threshold.astype(float).max()),
        timeout_fraction=float(timeouts / endings) if endings else np.nan,
    )


def _keys(name: str, runs: pd.DataFrame) -> dict[str, str]:
    """Each of `kwargs` is a key of its own."""
    columns = [column for column in setting_columns(runs) if column != "algo.name"]
    columns = ["algo", MODE, *columns]
    keys: dict[str, Any] = {}
    for column, values in zip(columns, runs[columns].to_numpy(object).T, strict=True):
        known = {_text(value) for value in values if value == value}
        if len(known) > 1:
            raise TrunclabError(f"the runs in {name} differ in {column}; move them apart")
        for text in known:
            is_kwargs = column.endswith(".kwargs")
            keys |= flatten(json.loads(text), f"{column}.") if is_kwargs else {column: text}
    del keys["env.id" if keys["env.id"] == "None" else "env.factory"]
    return {key: _text(value) for key, value in keys.items()}


def _text(value: Any) -> str:
    return f"{value:.12g}" if isinstance(value, float) else str(value)


def score(cells: list[Cell]) -> None:
    """Fill in scores and curves. What is "the worst" is the same for all who play one game."""
    players = defaultdict(list)
    for cell in cells:
        players[cell.game].append(cell)
    for own in players.values():
        training = pd.Series(np.concatenate([cell.episodes["return"] for cell in own]))
        greedy = np.concatenate([cell.evaluations.get("return", []) for cell in own])
        worst, best = training.min(), training.max()
        for cell in own:
            if cell.threshold <= worst:  # then it was meant for a longer limit or other rewards
                cell.threshold = np.nan
            _score(cell, worst, best, np.fmin.reduce(greedy, initial=worst))


def _score(cell: Cell, worst: float, best: float, worst_greedy: float) -> None:
    budget, episodes, runs = cell.budget, cell.episodes, cell.runs
    rows_of = episodes.groupby("seed").indices
    all_ends = episodes["episode" if cell.unit == "episodes" else "env_steps"].to_numpy(float)
    all_returns = episodes["return"].to_numpy(float)
    has_lengths = cell.unit == "steps" and "length" in episodes
    weights = episodes.length.to_numpy(float) if has_lengths else np.ones(len(episodes))
    evaluations = cell.evaluations.rename(
        columns={"return": "eval_return", "return_se": "eval_return_se"}
    )
    evaluated = {row["seed"]: row for row in evaluations.to_dict("records")}  # the last of each
    widths = np.diff(metrics.curve_edges(budget))

    scores, curves = {}, {}
    for seed, diverged in runs.diverged[(runs.status == "done") | runs.diverged].items():
        rows = rows_of.get(seed, [])
        ends, returns = all_ends[rows], all_returns[rows]
        own = scores[seed] = {"eval_return": worst_greedy} if diverged else evaluated.get(seed, {})
        if diverged and not np.isnan(worst):
            own |= metrics.diverged_metrics(worst, best, budget)
        elif len(ends) and ends[-1] > 0.8 * budget:  # an older episode is no final score
            own |= metrics.training_metrics(ends, returns, budget, cell.threshold)
        else:
            continue
        curve = metrics.learning_curve(ends, returns, weights[rows], budget)
        is_known = ~np.isnan(curve)
        curves[seed] = np.where(is_known, curve, worst if diverged else curve[is_known][-1])
        own["area_under_curve"] = np.average(curves[seed], weights=widths)
        own[f"{cell.unit}_to_threshold"] = own["to_threshold"]

    cell.scores = pd.DataFrame(list(scores.values()), list(scores), SCORES, dtype=float)
    if any(table.get("success", pd.Series()).notna().any() for table in (episodes, evaluations)):
        cell.scores["success"] = cell.scores.success.fillna(0.0)  # it may be given only when true
    if np.isnan(cell.threshold):
        cell.scores[["reached_threshold", f"{cell.unit}_to_threshold"]] = np.nan
    # It is withheld where a cut spoiled it, often in the best seeds. The rest are no fair sample.
    if cell.scores.value_bias[~runs.diverged].isna().any():
        cell.scores[["value_bias", "value_obtained"]] = np.nan
    cell.curves = pd.DataFrame(np.array(list(curves.values())), list(curves))
