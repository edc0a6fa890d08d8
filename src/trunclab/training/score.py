"""A policy's mean return and its standard error, from as many episodes as the noise calls for."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from trunclab.training.collector import LONGEST_UNLIMITED_EPISODE, Collector
from trunclab.training.tally import INFO, LENGTH, RETURN, SEED, Tally

Array = NDArray[Any]
Act = Callable[[], Array]
PRECISION = 0.01  # the standard error that is enough, as a share of the range of returns
USUAL_EPISODES = 50  # fewer may all turn out alike, and hide the noise


class Effort(NamedTuple):
    fewest: int  # episodes
    steps: Array  # each seed's budget for more
    extremes: Array  # each seed's lowest and highest return in training


def score(
    collector: Collector, act: Act, seeds: Array, effort: Effort, info_columns: Sequence[str]
) -> tuple[dict[str, Array], dict[int, str]]:
    """Means over whole episodes, by column of evaluations.csv, and why any seed has none."""
    tally, seeds = Tally(len(seeds), 1), seeds.copy()
    rows = np.zeros((0, INFO + collector.envs.endings.shape[1] - 2))
    played, wanted = np.zeros(len(seeds), int), np.full(len(seeds), effort.fewest)
    while (due := seeds & (played < wanted)).any():
        rollouts = collector.play(act, due, episodes=(wanted - played) * due)
        rows = np.vstack([rows, *map(tally.add, rollouts)])
        played = np.bincount(rows[:, SEED].astype(int), minlength=len(seeds))
        steps = tally.counts["env_steps"]
        for index in np.flatnonzero(due).tolist():
            if played[index] >= wanted[index]:
                returns = rows[rows[:, SEED] == index, RETURN]
                affordable = len(returns) * effort.steps[index] / steps[index]
                # The first episodes say little of the length and noise of the rest.
                wanted[index] = min(
                    _needed(returns, effort.extremes[index]), affordable, 4 * len(returns)
                )
            elif tally.sums[index, 0, 0] > LONGEST_UNLIMITED_EPISODE:
                collector.envs.fail(index, f"the monitor of {collector.envs.name} ends no episode")
        seeds[list(collector.faults)] = False

    names = ["return", "length", "return_se", "episodes", *info_columns]
    columns = np.full((len(names), len(seeds)), np.nan)
    for index in np.flatnonzero(seeds).tolist():
        own = rows[rows[:, SEED] == index]
        error = own[:, RETURN].std(ddof=1) / np.sqrt(len(own)) if len(own) > 1 else np.nan
        info = [_mean(name, own[:, INFO + i]) for i, name in enumerate(info_columns)]
        columns[:, index] = own[:, RETURN].mean(), own[:, LENGTH].mean(), error, len(own), *info
    return dict(zip(names, columns, strict=True)), collector.faults


def _needed(returns: Array, extremes: Array) -> float:
    spread = max(returns.max(), extremes[1]) - min(returns.min(), extremes[0])
    return max(returns.var() / (PRECISION * spread) ** 2 if spread else 0, USUAL_EPISODES)


def _mean(name: str, values: Array) -> float:
    """Some tasks give `is_success` only when it is true."""
    if np.isnan(values).all():
        return np.nan
    return float(np.nanmean(np.nan_to_num(values) if name == "success" else values))
