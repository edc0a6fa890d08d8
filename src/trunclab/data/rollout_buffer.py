"""One round's steps, for on-policy learning: their advantages, and minibatches of them."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from trunclab.compiled import njit
from trunclab.data.observations import Observations, picked
from trunclab.data.rollout import Rollout
from trunclab.envs.batch import STEP
from trunclab.errors import TrunclabError
from trunclab.jit.traced import Inputs
from trunclab.nn.layers import in_eval_mode
from trunclab.nn.setup import Part, Setup, State
from trunclab.streams import RNG, Stream
from trunclab.truncation import treat

Array = NDArray[Any]


class Minibatch(NamedTuple):
    """Each is [batch, ...]. The last of an epoch is filled up with steps whose weight is 0."""

    observation: Tensor  # as a network takes it
    mask: Tensor | None  # of the allowed actions, if the task has one
    action: Tensor  # indices, or numbers as they were drawn, before any clipping
    log_prob: Tensor  # of the action, under the policy that took it
    advantage: Tensor
    target: Tensor  # for the critic: the advantage plus the value
    weight: Tensor  # adds up to 1; it is 0 for padding and for steps that are not learned from


class RolloutBuffer(Part):
    """The trainer fills it with the steps that the agent takes.

    It asks for their `log_prob(observation, mask, action)` and `value(observation, mask)`.
    """

    def __init__(
        self, setup: Setup, log_prob: Callable[..., Tensor], value: Callable[..., Tensor]
    ) -> None:
        super().__init__(setup)
        self.log_prob, self.value, config = log_prob, value, setup.config
        size = config.env.step_limit if config.train.collect == "episode" else config.train.collect
        if size is None:
            raise TrunclabError(
                f"with train.collect=episode, {config.algo.name} needs env.time_limit; or make "
                "train.collect a number of steps"
            )
        self._size = int(size)

    def compute_advantages(self, gae_lambda: float) -> None:
        """Generalised advantage estimation, [steps], from the networks as they are now.

            delta[t] = r[t] + gamma b[t] V(s'[t]) - V(s[t])
            A[t]     = delta[t] + gamma lambda b[t] c[t] A[t + 1]

        The truncation rule gives b (whether to bootstrap), s' (from what) and c (whether the trace
        runs on). A trace also stops at the round's end.
        """
        setup, steps = self.setup, self._steps
        setup.stack.after_agents_code()
        with in_eval_mode(setup.stack.modules):
            log_probs, values, next_values = (answer() for answer in self._answerers)
        rule = treat(setup.mode, steps["terminated"], steps["truncated"])
        reward = steps["shaped"] / setup.features.reward_scale.cpu().numpy()
        discount = setup.config.train.gamma * rule.bootstraps
        delta = (reward + discount * next_values - values) * rule.learned_from
        decay = gae_lambda * discount * (rule.runs_on & rule.learned_from)
        advantages = gae(delta, decay, steps["copy"].copy(), self._filled, setup.config.train.envs)
        self._numbers[:] = np.stack([log_probs, advantages, advantages + values], axis=2)
        self._learned_from = rule.learned_from

    def minibatches(self, epochs: int) -> Iterator[Minibatch]:
        """The round's steps, shuffled anew for each epoch."""
        stack, (seeds, size), batch = self.setup.stack, self._steps.shape, self._rows.shape[1]
        shape, before = (-(-self._filled.max() // batch), seeds, batch), stack.active.copy()
        rows, weights = np.zeros(shape, np.int64), np.zeros(shape, np.float32)
        try:
            for _ in range(epochs):
                _shuffle(self._order.uniform(size), self._filled, self._learned_from, rows, weights)
                for i, has_steps in enumerate(weights.any(axis=2) & before):
                    if stack.activate(has_steps):
                        self._rows[...], self._weight[...] = rows[i], weights[i]
                        self._counts += stack.active
                        yield self._inputs.get()
        finally:
            stack.active[:] = before

    def bytes_per_seed(self) -> int:
        # Three passes over all of a round at once keep their features and activations.
        setup = self.setup
        floats = (
            8 * setup.features.width + 6 * sum(setup.config.algo.hidden) + 5 * setup.spaces.actions
        )
        return self._size * (STEP.itemsize + 4 * floats)

    def bind(self) -> None:
        """Arrays are [seeds, steps, ...], of which each seed's first `_filled` steps count."""
        setup, spaces, shape = self.setup, self.setup.spaces, (len(self.setup.stack), self._size)
        self._steps = np.zeros(shape, STEP)
        self._filled, self._counts = np.zeros((2, shape[0]), np.int64)
        if spaces.is_continuous:
            self._actions = np.zeros((*shape, spaces.actions), np.float32)
        else:
            self._actions = np.zeros((*shape, *spaces.choices[:-1]), np.int64)
        self._now, self._next = (Observations.empty(setup, self._size) for _ in range(2))
        taken = Observations(setup, self._now.rows, self._now.t, self._actions)
        self._answerers = [taken.answerer(self.log_prob)]
        self._answerers += [each.answerer(self.value) for each in (self._now, self._next)]
        self._numbers = np.zeros((*shape, 3), np.float32)  # log-probability, advantage and target
        self._order = RNG(setup.config.seeds, Stream.REPLAY)
        self._rows = np.zeros((shape[0], min(setup.config.train.batch_size, self._size)), np.int64)
        self._weight = np.zeros(self._rows.shape, np.float32)
        self._inputs = Inputs(setup.stack, self._read)

    def clear(self) -> None:
        self._filled[:] = 0
        self._order.seek(self.setup.round)

    def add(self, rollout: Rollout) -> None:
        at = rollout.steps["seed"], _next_places(rollout.steps, self._filled)
        self._steps[at] = rollout.steps
        self._now.rows[at], self._now.t[at] = rollout.observations, rollout.steps["t"]
        self._next.rows[at], self._next.t[at] = rollout.successors, rollout.successor_t
        self._actions[at] = rollout.actions.reshape(-1, *self._actions.shape[2:])

    def batch_counts(self) -> Array:
        return self._counts

    def state(self, index: int) -> State:
        return {"count": self._counts[index]}  # its steps serve one round

    def restore(self, index: int, state: State) -> None:
        self._counts[index] = state["count"]

    def _read(self) -> Minibatch:
        features = self.setup.features
        arrays = self._now.rows, self._now.t, self._actions, self._numbers
        rows, t, action, numbers = map(self._picked, arrays)
        log_prob, advantage, target = numbers.permute(2, 0, 1)
        weight = self._on_device(self._weight)
        return Minibatch(
            features(rows, t), features.mask(rows), action, log_prob, advantage, target, weight
        )

    def _picked(self, array: Array) -> Tensor:
        table = self._on_device(array).view(*self._steps.shape, -1)
        return picked(table, self._on_device(self._rows)).view(*self._rows.shape, *array.shape[2:])

    def _on_device(self, array: Array) -> Tensor:
        return torch.from_numpy(array).to(self.setup.config.device)


@njit(cache=True)
def _next_places(steps: Array, filled: Array) -> Array:
    places = np.empty(len(steps), np.int64)
    for i in range(len(steps)):
        places[i] = filled[steps[i].seed]
        filled[steps[i].seed] += 1
    return places


@njit(cache=True)
def _shuffle(draws: Array, filled: Array, counts: Array, rows: Array, weights: Array) -> None:
    """Fill [minibatches, seeds, batch]. Past its last step, a seed's order repeats as padding."""
    for seed, size in enumerate(filled):
        order = np.zeros(max(size, 1), np.int64)
        for step in range(size):  # Fisher and Yates' shuffle, inside out
            place = int(np.float64(draws[seed, step]) * (step + 1))
            order[step], order[place] = order[place], step
        for n in range(len(rows)):
            total = 0
            for i, place in enumerate(range(n * rows.shape[2], (n + 1) * rows.shape[2])):
                rows[n, seed, i] = step = order[place if place < size else place % len(order)]
                weights[n, seed, i] = is_counted = place < size and counts[seed, step]
                total += is_counted
            for i in range(rows.shape[2]):
                weights[n, seed, i] /= max(total, 1)


@njit(cache=True)
def gae(delta: Array, decay: Array, env: Array, filled: Array, envs: int) -> Array:
    """A[t] = delta[t] + decay[t] A[t + 1], within each environment. Arrays are [seeds, steps]."""
    advantages = np.zeros_like(delta)
    for seed in range(len(delta)):
        following = np.zeros(envs)
        for t in range(filled[seed] - 1, -1, -1):
            own = env[seed, t]
            advantages[seed, t] = following[own] = delta[seed, t] + decay[seed, t] * following[own]
    return advantages
