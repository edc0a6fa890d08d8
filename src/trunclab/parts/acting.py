"""Turning a network's outputs into actions [seeds, batch, action_size], with each seed's draws."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from trunclab.compiled import njit
from trunclab.parts.forward import Seen
from trunclab.streams import Draws, bits, uniform

Array = NDArray[Any]


def greedy(scores: Array, seen: Seen) -> Array:
    return seen.allowed(scores).argmax(axis=2)[..., None]


def epsilon_greedy(
    q_values: Array, seen: Seen, epsilon: float, draws: Draws, random_ties: bool = False
) -> Array:
    actions = np.empty((*seen.t.shape, 1), np.float32)
    _epsilon_greedy(q_values, seen.mask, epsilon, draws.keys, draws.take(), random_ties, actions)
    return actions


def sampled(logits: Array, seen: Seen, draws: Draws) -> Array:
    """From the softmax of the allowed logits, as the highest after adding Gumbel noise."""
    return greedy(logits - np.log(-np.log(draws.uniform(*logits.shape[1:]))), seen)


def at_random(seen: Seen, draws: Draws) -> Array:
    """Uniform over the allowed actions, or over the Box."""
    numbers = draws.uniform(seen.t.shape[1], seen.spaces.actions)
    return 2 * numbers - 1 if seen.spaces.is_continuous else greedy(numbers, seen)


@njit(cache=True)
def _epsilon_greedy(
    q_values: Array, mask: Array, epsilon: float, keys: Array, position: int, random_ties: bool,
    actions: Array,
) -> None:  # fmt: skip
    seeds, batch, count = q_values.shape
    choices = np.empty(count, np.int64)
    for lane in range(seeds):
        for row in range(batch):
            u = uniform(bits(keys[lane], -1 - row) if row else keys[lane], position)
            explores, found = u < epsilon, 0
            for action in range(count):
                if mask.shape[2] and not mask[lane, row, action]:
                    continue
                if found and not explores:
                    value, best = q_values[lane, row, action], q_values[lane, row, choices[0]]
                    if value > best:
                        found = 0
                    elif not (random_ties and value == best):
                        continue
                choices[found] = action
                found += 1
            # On either side of epsilon, u is uniform again and can pick among the choices.
            u = u / epsilon if explores else (u - epsilon) / (1 - epsilon)
            actions[lane, row, 0] = choices[min(int(u * found), found - 1)] if found else 0
