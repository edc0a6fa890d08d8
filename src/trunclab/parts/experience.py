"""One round's steps, for on-policy learning: their advantages, and minibatches of them."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from trunclab.compiled import njit
from trunclab.envs.batch import STEP
from trunclab.errors import TrunclabError
from trunclab.parts.forward import Seen
from trunclab.parts.rollout import Rollout
from trunclab.parts.setup import Setup, State, Stored
from trunclab.streams import Draws, Stream
from trunclab.truncation import treat

Array = NDArray[Any]


class Minibatch(NamedTuple):
    """Each is [seeds, batch, ...]."""

    observation: Tensor  # as a network takes it
    mask: Tensor | None  # of the allowed actions, if the task has one
    action: Tensor  # an index, or numbers as they were drawn, before any clipping
    log_prob: Tensor  # of the action, under the policy that took it
    advantage: Tensor
    target: Tensor  # for the critic
    weight: Tensor  # adds up to 1; it is 0 for padding and for steps that are not learned from


class Experience(Stored):
    """Arrays are [seeds, steps, ...], of which each seed's first `filled` steps count."""

    def __init__(self, setup: Setup) -> None:
        config, spaces, seeds = setup.config, setup.spaces, len(setup.seeds)
        collect = config.train.collect
        size = config.env.step_limit if collect == "episode" else int(collect)
        if size is None:
            raise TrunclabError(
                f"with train.collect=episode, {config.algo.name} needs env.time_limit; or make "
                "train.collect a number of steps"
            )
        # Three passes over all of a round at once keep their features and activations.
        floats = 8 * setup.features.width + 6 * sum(config.algo.hidden) + 5 * spaces.actions
        self.bytes_per_seed = size * (STEP.itemsize + 4 * floats)
        size = size if setup.trains else 1

        self.setup = setup
        self.seen, self.successors = (Seen.empty(spaces, seeds, size) for _ in range(2))
        self.steps = np.zeros((seeds, size), STEP)
        self.filled = np.zeros(seeds, np.int64)
        shape, dtype = ((spaces.actions,), "f4") if spaces.is_continuous else ((), "i8")
        self._actions = np.zeros((seeds, size, *shape), dtype)
        self._numbers = np.zeros((seeds, size, 3), np.float32)  # log-prob, advantage and target
        self._order = Draws(config.seeds, Stream.REPLAY)
        self._rows = np.zeros((seeds, min(config.train.batch_size, size)), np.int64)
        self._weight = np.zeros(self._rows.shape, np.float32)
        setup.parts.append(self)

    def choices(self) -> tuple[Tensor | None, Tensor]:
        """The mask and the action of every step."""
        mask = self.setup.features.mask(self._on_device(self.seen.rows))
        return mask, self._on_device(self._actions)

    def add(self, rollout: Rollout) -> None:
        at = rollout.steps["lane"], _next_places(rollout.steps, self.filled)
        self.steps[at] = rollout.steps
        self.seen.rows[at], self.seen.t[at] = rollout.observations, rollout.steps["t"]
        self.successors.rows[at], self.successors.t[at] = rollout.successors, rollout.successor_t
        self._actions[at] = rollout.actions.reshape(-1, *self._actions.shape[2:])

    def score(
        self, log_probs: Array, values: Array, successor_values: Array, gae_lambda: float
    ) -> None:
        """Give each step its advantage, by GAE, and its critic's target."""
        steps, train = self.steps, self.setup.config.train
        rule = treat(self.setup.mode, steps["terminated"], steps["truncated"])
        reward = steps["shaped"] / self.setup.features.reward_scale.cpu().numpy()
        discount = train.gamma * rule.bootstraps
        error = (reward + discount * successor_values - values) * rule.learned_from
        decay = gae_lambda * discount * (rule.runs_on & rule.learned_from)
        advantages = _traced(error, decay, steps["copy"].copy(), self.filled, train.envs)
        self._numbers[:] = np.stack([log_probs, advantages, advantages + values], axis=2)
        self._learned_from = rule.learned_from

    def minibatches(self, epochs: int) -> Iterator[NDArray[np.bool_]]:
        """Set each minibatch up for `batch` in turn, and give the seeds that have steps in it."""
        (seeds, size), batch = self.steps.shape, self._rows.shape[1]
        places = np.arange(-(-self.filled.max() // batch) * batch)
        filled, lanes = self.filled[:, None], np.arange(seeds)[:, None]
        self._order.seek(self.setup.round)
        for _ in range(epochs):
            draws = np.where(np.arange(size) < filled, self._order.uniform(size), 2)
            # A stable argsort, but quicker: positive floats sort as their bits do.
            bits = draws.astype(np.float32).view(np.int32).astype(np.int64)
            ranked = np.sort(bits << 32 | np.arange(size), axis=1)
            # Past a seed's last step its order begins again, as padding.
            order = ranked[lanes, places % np.maximum(filled, 1)] & (2**32 - 1)
            counts = (self._learned_from[lanes, order] & (places < filled)).reshape(
                seeds, -1, batch
            )
            totals = counts.sum(axis=2, keepdims=True)
            weights = (counts / np.maximum(totals, 1)).astype(np.float32)
            rows, has_steps = (order + size * lanes).reshape(counts.shape), totals[..., 0] > 0
            for i in range(counts.shape[1]):
                self._rows[:], self._weight[:] = rows[:, i], weights[:, i]
                yield has_steps[:, i].copy()
        self.filled[:] = 0

    def batch(self) -> Minibatch:
        features = self.setup.features
        arrays = self.seen.rows, self.seen.t, self._actions, self._numbers
        rows, t, action, numbers = map(self._picked, arrays)
        log_prob, advantage, target = numbers.permute(2, 0, 1)
        weight = self._on_device(self._weight)
        return Minibatch(
            features(rows, t), features.mask(rows), action, log_prob, advantage, target, weight
        )

    def state(self, lane: int) -> State:
        return {}  # it is empty between rounds

    def restore(self, lane: int, state: State) -> None:
        pass

    def _picked(self, array: Array) -> Tensor:
        rows = self._on_device(array).view(self.steps.size, -1)
        picked = rows.index_select(0, self._on_device(self._rows).view(-1))
        return picked.view(*self._rows.shape, *array.shape[2:])

    def _on_device(self, array: Array) -> Tensor:
        return torch.from_numpy(array).to(self.setup.config.device)


@njit(cache=True)
def _next_places(steps: Array, filled: Array) -> Array:
    places = np.empty(len(steps), np.int64)
    for i in range(len(steps)):
        places[i] = filled[steps[i].lane]
        filled[steps[i].lane] += 1
    return places


@njit(cache=True)
def _traced(error: Array, decay: Array, copy: Array, filled: Array, copies: int) -> Array:
    """Each error plus the decayed ones after it in its environment, up to the round's end."""
    advantages = np.zeros_like(error)
    for lane in range(len(error)):
        later = np.zeros(copies)
        for i in range(filled[lane] - 1, -1, -1):
            own = copy[lane, i]
            advantages[lane, i] = later[own] = error[lane, i] + decay[lane, i] * later[own]
    return advantages
