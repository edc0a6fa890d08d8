"""Do rewards depend on the step number, beyond what the observations explain?"""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import eye_array
from scipy.sparse.linalg import lsqr
from scipy.spatial import KDTree

from trunclab.audit.play import Episode, as_numbers, is_small
from trunclab.envs.spaces import Spaces
from trunclab.envs.trial import Action

Array = NDArray[Any]
MOST_STEPS = 20_000
MOST_QUERIES = 3_000


class Step(NamedTuple):
    before: bytes
    action: Action
    after: bytes
    terminated: bool
    t: int
    reward: float
    episode: int


def reward_follows_clock(spaces: Spaces, episodes: list[Episode]) -> bool:
    steps = []
    for index, each in enumerate(episodes):
        for t, (action, reward) in enumerate(zip(each.actions, each.rewards, strict=True)):
            before, after = each.observations[t : t + 2]
            terminated = each.terminated and t == each.length - 1
            steps.append(Step(before, action, after, terminated, t, reward, index))
    if _same_step_pays_by_time(steps) or _prize_shrinks_with_time(steps):
        return True
    # A final reward may rightly differ from those of the likest other steps.
    ongoing = [step for step in steps[:MOST_STEPS] if not step.terminated]
    return is_small(spaces) and _time_explains_what_state_does_not(ongoing)


def _same_step_pays_by_time(steps: list[Step]) -> bool:
    """For states that recur: two visits agree better at the same time than at different times."""
    seen = defaultdict(list)
    for step in steps:
        seen[step.before, step.action, step.after, step.terminated].append((step.t, step.reward))
    rng = np.random.default_rng(0)
    gaps: list[tuple[float, float]] = []
    for visits in (visits for visits in seen.values() if len(visits) > 2):
        times, rewards = rng.permutation(visits).T
        by_time = np.argsort(times, kind="stable")
        same_time = np.diff(rewards[by_time])[np.diff(times[by_time]) == 0]
        other_time = np.diff(rewards)[np.diff(times) != 0]
        gaps += zip(same_time**2, other_time**2, strict=False)  # as many of each kind
    same, other = np.reshape(gaps, (-1, 2)).T
    signs = np.sign(other - same) * ~np.isclose(other, same, atol=1e-18)
    # Five standard errors of a sign test: an audit must not cry wolf.
    is_clear = signs.sum() > 5 * np.sqrt(np.count_nonzero(signs))
    return bool(is_clear and same.sum() < 0.9 * other.sum())


def _prize_shrinks_with_time(steps: list[Step]) -> bool:
    """For rare prizes: they lie on a line against time, and one ending has paid two of them."""
    prizes = [step for step in steps if step.terminated and step.reward]
    t, reward = np.reshape([(step.t, step.reward) for step in prizes], (-1, 2)).T
    if len(set(reward)) < 4 or len(set(t)) < 4 or abs(np.corrcoef(t, reward)[0, 1]) < 1 - 1e-9:
        return False
    endings = {(step.before, step.action, step.after, step.reward) for step in prizes}
    return len({ending[:3] for ending in endings}) < len(endings)


def _time_explains_what_state_does_not(steps: list[Step]) -> bool:
    """For continuous states: a step and its nearest twin differ in reward as their times do."""
    if len(steps) < 400:
        return False
    before, action, after, _, times, rewards, episode = map(list, zip(*steps, strict=True))
    t, reward = np.array(times), np.array(rewards)
    rows = np.column_stack([as_numbers(before), as_numbers(after), action]).astype(float)
    rows /= rows.std(axis=0) + 1e-12
    # Twins come from other episodes, or a step's nearest would be the one just before it.
    known = np.flatnonzero(np.array(episode) % 2 == 0)
    asked = np.random.default_rng(0).permutation(np.flatnonzero(np.array(episode) % 2))
    asked = asked[:MOST_QUERIES]
    if min(len(known), len(asked)) < 200 or _shows_the_time(rows, t):
        return False
    twin = known[KDTree(rows[known]).query(rows[asked])[1]]
    gaps = reward[asked] - reward[twin]
    # Fit a reward for each step number on half of the pairs, and try it on the other half.
    one_hot = eye_array(t.max() + 1, format="csr")
    design, half = one_hot[t[asked]] - one_hot[t[twin]], len(asked) // 2
    by_time = lsqr(design[:half], gaps[:half], damp=0.1)[0]
    left, held_out = gaps[half:] - design[half:] @ by_time, gaps[half:]
    return bool(np.count_nonzero(held_out) >= 20 and left @ left < 0.5 * held_out @ held_out)


def _shows_the_time(rows: Array, t: Array) -> bool:
    """Is some number in the observation all but fixed by the step number?"""
    means = [np.bincount(t, column) / np.maximum(np.bincount(t), 1) for column in rows.T]
    unexplained = (rows - np.array(means).T[t]).var(axis=0)
    return bool((unexplained < 0.02 * rows.var(axis=0)).any())
