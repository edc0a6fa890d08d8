"""The steps that were just played, and what the rule makes of each."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from trunclab.truncation import LAST, NEXT, Mode, Treatment, treat

Array = NDArray[Any]


class Transitions(NamedTuple):
    """Steps in their order, [steps, ...], with the truncation rule applied."""

    observation: Tensor
    mask: Tensor | None
    action: Tensor
    reward: Tensor
    discount: Tensor  # gamma, or 0 where the rule does not bootstrap
    next_observation: Tensor  # what the rule bootstraps from
    next_mask: Tensor | None
    continues: Tensor  # whether a return or a trace runs on into the environment's next step
    env: Tensor  # which of the `train.envs` environments


@dataclass
class Rollout:
    """A row for each step, in order for each environment. The next rollout reuses its memory."""

    mode: Mode
    # Records with `seed` (its index), `copy` (which of its environments), `t`, `reward` (the task's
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

    def transitions(self, setup: Any) -> Transitions:
        """Of a stack of one, as its agent's `observe` is given them."""
        features, rule, spaces = setup.features, self.treatment, setup.spaces

        def tensor(array: Array, dtype: Any = None) -> Tensor:
            return torch.from_numpy(np.array(array, dtype)).to(setup.config.device)

        rows = tensor(np.concatenate([self.observations, self.successors]))
        t = tensor(np.concatenate([self.steps["t"], self.successor_t]))
        now, following = features(rows[None], t[None])[0].chunk(2)
        mask, next_mask = features.mask(rows).chunk(2) if spaces.masked else (None, None)
        actions = self.actions if spaces.is_continuous or spaces.is_factored else self.actions[:, 0]
        return Transitions(
            now,
            mask,
            tensor(actions, None if spaces.is_continuous else np.int64),
            tensor(self.steps["shaped"], np.float32) / features.reward_scale[0],
            tensor(setup.config.train.gamma * rule.bootstraps, np.float32),
            following,
            next_mask,
            tensor(rule.runs_on),
            tensor(self.steps["copy"], np.int64),
        )

    def rows(self, which: Any) -> Rollout:
        return Rollout(
            self.mode, self.steps[which], self.observations[which], self.actions[which],
            self.next_observations[which], self.restarts[which], self.endings[which],
        )  # fmt: skip
