"""From steps to the episodes that they finish."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from trunclab.compiled import njit
from trunclab.data.rollout import Rollout

Array = NDArray[Any]
RECENT_ENDINGS = 100
# An ending is the agent's. A monitor may count several, such as lost lives, as one episode.
COUNTS = np.dtype([("endings", "i8"), ("timeouts", "i8"), ("env_steps", "i8")])
SEED, LENGTH, RETURN, INFO = 0, 3, 4, 8  # columns of an episode's row


class Tally:
    """Each attribute has a row for each seed."""

    def __init__(self, seeds: int, copies: int) -> None:
        self.counts = np.zeros(seeds, COUNTS)
        # The length, the return and the shaped return so far, of each environment's episode.
        self.sums = np.zeros((seeds, copies, 3))
        self.recent_timeouts = np.zeros((seeds, RECENT_ENDINGS), bool)
        self.extremes = np.tile([np.inf, -np.inf], (seeds, 1))  # of the returns

    def add(self, rollout: Rollout) -> Array:
        """A row for each finished episode: its seed index, episodes.csv's columns and `info`."""
        return _tally(
            rollout.steps, rollout.endings, self.counts, self.sums, self.recent_timeouts,
            self.extremes,
        )  # fmt: skip

    def timeout_fraction(self) -> Array:
        endings = np.minimum(self.counts["endings"], RECENT_ENDINGS)
        return share(self.recent_timeouts.sum(axis=1), endings)


def share(part: Array, whole: Array) -> Array:
    return np.divide(part, whole, out=np.full(len(part), np.nan), where=whole > 0)


@njit(cache=True)
def _tally(
    steps: Array, endings: Array, counts: Array, sums: Array, recent: Array, extremes: Array
) -> Array:
    ended = 0
    for step in steps:
        ended += step.terminated or step.truncated
    rows, ended = np.empty((ended, INFO + endings.shape[1] - 2)), 0
    for i, step in enumerate(steps):
        index = step.seed
        own, so_far = counts[index], sums[index, step["copy"]]
        own.env_steps += 1
        so_far[0] += 1
        so_far[1] += step.reward
        so_far[2] += step.shaped
        if not (step.terminated or step.truncated):
            continue
        recent[index, own.endings % RECENT_ENDINGS] = not step.terminated
        own.timeouts += not step.terminated
        own.endings += 1
        score, length = endings[i, 0], endings[i, 1]
        if length == 0:  # the task's episode goes on
            continue
        row = rows[ended]
        row[SEED], row[1], row[2] = index, own.endings, own.env_steps
        row[LENGTH] = so_far[0] if np.isnan(length) else length
        row[RETURN] = score = so_far[1] if np.isnan(score) else score
        row[5], row[6], row[7] = so_far[2], step.terminated, step.truncated
        for column in range(2, endings.shape[1]):
            row[INFO + column - 2] = endings[i, column]
        extremes[index, 0] = min(extremes[index, 0], score)
        extremes[index, 1] = max(extremes[index, 1], score)
        so_far[0] = so_far[1] = so_far[2] = 0.0
        ended += 1
    return rows[:ended]
