"""Do rewards depend on the step number, beyond what the observations explain?"""

from collections import defaultdict
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from trunclab.audit.probe import Episode, as_numbers, is_small
from trunclab.spaces import Spaces

Array = NDArray[Any]
MOST_STEPS = 20_000
FEWEST_PAIRS = 30


def reward_follows_clock(spaces: Spaces, episodes: list[Episode]) -> bool:
    steps = [
        (each.observations[t], action, each.observations[t + 1], t, each.rewards[t], index)
        for index, each in enumerate(episodes)
        for t, action in enumerate(each.actions)
        # A final reward may rightly differ, and a deadline has a check of its own.
        if not (each.terminated and t == each.length - 1)
    ]
    if len({step[4] for step in steps}) < 2:
        return False
    if _same_step_pays_by_time(steps):
        return True
    return is_small(spaces) and _time_beats_neighbours(steps[:MOST_STEPS])


def _same_step_pays_by_time(steps: list[Any]) -> bool:
    """For states that recur: the same step pays one amount at one time, and another at another."""
    seen = defaultdict(list)
    for before, action, after, t, reward, _ in steps:
        seen[before, action, after].append((t, reward))
    same_time, other_time = [], []
    rng = np.random.default_rng(0)
    for visits in (visits for visits in seen.values() if len(visits) > 2):
        times, rewards = np.array(visits)[rng.permutation(len(visits))].T
        by_time = np.argsort(times, kind="stable")
        same_time.append(np.diff(rewards[by_time])[np.diff(times[by_time]) == 0] ** 2)
        # Compared only where both kinds of pair exist, or a noisy rare step would count as a clock.
        if len(same_time[-1]):
            other_time.append(np.diff(rewards)[np.diff(times) != 0][: len(same_time[-1])] ** 2)
            same_time[-1] = same_time[-1][: len(other_time[-1])]
    if not other_time:
        return False
    return _is_clearly_smaller(np.concatenate(same_time), np.concatenate(other_time), 0.9)


def _time_beats_neighbours(steps: list[Any]) -> bool:
    """For continuous states: a step at the same time foretells a reward better than the likest."""
    before, action, after, t, reward, episode = (
        list(column) for column in zip(*steps, strict=True)
    )
    rows = np.column_stack([as_numbers(before), as_numbers(after), action]).astype(float)
    rows /= rows.std(axis=0) + 1e-12
    times, rewards = np.array(t), np.array(reward)
    if _shows_the_time(rows, times):
        return False
    # Earlier episodes foretell later ones, so no step is foretold by its own neighbours in time.
    known = np.array(episode) <= episode[len(episode) // 2]
    asked = np.flatnonzero(~known & np.isin(times, times[known]))
    asked = np.random.default_rng(0).permutation(asked)[:1000]
    if len(asked) < FEWEST_PAIRS:
        return False
    likest = KDTree(rows[known]).query(rows[asked])[1]
    by_state = (rewards[known][likest] - rewards[asked]) ** 2
    # The likest among the steps at the same time, so that a reward may depend on both.
    by_time = np.empty(len(asked))
    for i, step in enumerate(asked):
        peers = np.flatnonzero(known & (times == times[step]))
        peer = peers[((rows[peers] - rows[step]) ** 2).sum(axis=1).argmin()]
        by_time[i] = (rewards[peer] - rewards[step]) ** 2
    return _is_clearly_smaller(by_time, by_state, 0.25)


def _shows_the_time(rows: Array, times: Array) -> bool:
    """Is some number in the observation all but fixed by the step number?"""
    means = [np.bincount(times, column) / np.maximum(np.bincount(times), 1) for column in rows.T]
    unexplained = (rows - np.array(means).T[times]).var(axis=0)
    return bool((unexplained < 0.02 * rows.var(axis=0)).any())


def _is_clearly_smaller(errors: Array, others: Array, ratio: float) -> bool:
    """By that ratio and by five standard errors of a sign test: an audit must not cry wolf."""
    if len(errors) < FEWEST_PAIRS or errors.mean() >= ratio * others.mean():
        return False
    signs = np.sign(others - errors) * ~np.isclose(others, errors, atol=1e-18)
    return bool(signs.sum() > 5 * np.sqrt(np.count_nonzero(signs)))
