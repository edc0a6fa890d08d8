"""A policy's mean return and its standard error, from as many episodes as the noise calls for."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from trunclab.parts import Seen
from trunclab.run.player import LONGEST_UNLIMITED_EPISODE, Player
from trunclab.run.tally import INFO, LANE, LENGTH, RETURN, Tally

Array = NDArray[Any]
Act = Callable[[Seen], Array]
PRECISION = 0.01  # the standard error that is enough, as a share of the range of returns
USUAL_EPISODES = 50  # fewer may all turn out alike, and hide the noise


class Effort(NamedTuple):
    fewest: int  # episodes
    steps: Array  # each seed's budget for more
    extremes: Array  # each seed's lowest and highest return in training


def score(
    player: Player, act: Act, lanes: Array, effort: Effort, info_columns: Sequence[str]
) -> tuple[dict[str, Array], dict[int, str]]:
    """Means over whole episodes, by column of evaluations.csv, and why any seed has none."""
    tally, lanes = Tally(len(lanes), 1), lanes.copy()
    rows = np.zeros((0, INFO + player.envs.endings.shape[1] - 2))
    played, wanted = np.zeros(len(lanes), int), np.full(len(lanes), effort.fewest)
    while (due := lanes & (played < wanted)).any():
        rollouts = player.play(act, due, episodes=(wanted - played) * due)
        rows = np.vstack([rows, *map(tally.add, rollouts)])
        played = np.bincount(rows[:, LANE].astype(int), minlength=len(lanes))
        steps = tally.counts["env_steps"]
        for lane in np.flatnonzero(due).tolist():
            if played[lane] >= wanted[lane]:
                returns = rows[rows[:, LANE] == lane, RETURN]
                affordable = len(returns) * effort.steps[lane] / steps[lane]
                # The first episodes say little of the length and noise of the rest.
                wanted[lane] = min(
                    _needed(returns, effort.extremes[lane]), affordable, 4 * len(returns)
                )
            elif tally.sums[lane, 0, 0] > LONGEST_UNLIMITED_EPISODE:
                player.envs.fail(lane, f"the monitor of {player.envs.name} ends no episode")
        lanes[list(player.faults)] = False

    names = ["return", "length", "return_se", "episodes", *info_columns]
    columns = np.full((len(names), len(lanes)), np.nan)
    for lane in np.flatnonzero(lanes).tolist():
        own = rows[rows[:, LANE] == lane]
        error = own[:, RETURN].std(ddof=1) / np.sqrt(len(own)) if len(own) > 1 else np.nan
        info = [_mean(name, own[:, INFO + i]) for i, name in enumerate(info_columns)]
        columns[:, lane] = own[:, RETURN].mean(), own[:, LENGTH].mean(), error, len(own), *info
    return dict(zip(names, columns, strict=True)), player.faults


def _needed(returns: Array, extremes: Array) -> float:
    spread = max(returns.max(), extremes[1]) - min(returns.min(), extremes[0])
    return max(returns.var() / (PRECISION * spread) ** 2 if spread else 0, USUAL_EPISODES)


def _mean(name: str, values: Array) -> float:
    """Some tasks give `is_success` only when it is true."""
    if np.isnan(values).all():
        return np.nan
    return float(np.nanmean(np.nan_to_num(values) if name == "success" else values))
