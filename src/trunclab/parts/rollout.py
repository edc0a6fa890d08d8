"""The steps that were just played, and what the rule makes of each."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trunclab.truncation import LAST, NEXT, Mode, Treatment, treat

Array = NDArray[Any]


@dataclass
class Rollout:
    """A row for each step, in order for each environment. The next rollout reuses its memory."""

    mode: Mode
    # Records with `lane` (the seed), `copy` (which of its environments), `t`, `reward` (the task's
    # own), `shaped` (the one to learn from), `terminated` and `truncated`.
    steps: Array
    observations: Array
    actions: Array
    next_observations: Array  # the true ones, also where an episode ended
    restarts: Array  # where an episode ended, the first observation of the next
    endings: Array  # and its row of `EnvBatch.endings`

    @cached_property
    def treatment(self) -> Treatment:
        return treat(self.mode, self.steps["terminated"], self.steps["truncated"])

    @property
    def successors(self) -> Array:
        """The observation that each step's target bootstraps from."""
        if self.mode.successor == "next":
            return self.next_observations
        other = self.observations if self.mode.successor == "last" else self.restarts
        return np.where(self.treatment.successor[:, None] == NEXT, self.next_observations, other)

    @property
    def successor_t(self) -> Array:
        t, successor = self.steps["t"], self.treatment.successor
        return np.where(successor == NEXT, t + 1, t * (successor == LAST))

    def rows(self, which: Any) -> "Rollout":
        return Rollout(
            self.mode, self.steps[which], self.observations[which], self.actions[which],
            self.next_observations[which], self.restarts[which], self.endings[which],
        )  # fmt: skip
