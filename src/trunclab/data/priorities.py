"""Prioritized replay (Schaul et al., 2016): a sum tree for each seed.

Node 1 is the root, node i has the children 2i and 2i + 1, and the second half holds the leaves.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from trunclab.compiled import njit

Array = NDArray[Any]
FLOOR = 1e-6  # added to each error, so that every transition can be drawn again


def new_trees(seeds: int, capacity: int) -> Array:
    return np.zeros((seeds, 2 << (capacity - 1).bit_length()))


@njit(cache=True)
def set_priority(tree: Array, slot: int, priority: float) -> None:
    node = len(tree) // 2 + slot
    tree[node] = total = priority
    while node > 1:
        # Summed afresh: adding differences would let rounding errors pile up.
        total += tree[node ^ 1]
        node >>= 1
        tree[node] = total


@njit(cache=True)
def draw(tree: Array, uniforms: Array, beta: float, slots: Array, weights: Array) -> None:
    """Turn numbers in [0, 1) into slots drawn by priority, and their share of the gradient."""
    leaves = len(tree) // 2
    uniforms *= tree[1]
    slots[:] = 1
    while slots[0] < leaves:  # level by level, so that the batch's memory reads overlap
        for i in range(len(slots)):
            left = 2 * slots[i]
            # Rounding must not lead into an empty branch.
            go_right = (uniforms[i] >= tree[left]) & (tree[left + 1] > 0)
            uniforms[i] -= go_right * tree[left]
            slots[i] = left + go_right
    least = np.inf
    for node in slots:
        least = min(least, tree[node])
    for i in range(len(slots)):
        weights[i] = np.float32(least / tree[slots[i]]) ** np.float32(beta) / len(slots)
        slots[i] -= leaves


@njit(cache=True)
def reprioritize(
    trees: Array, highest: Array, learning: Array, slots: Array, errors: Array, alpha: float
) -> None:
    for index in range(len(trees)):
        if learning[index]:
            for i in range(slots.shape[1]):
                priority = float(np.float32(abs(errors[index, i]) + FLOOR) ** np.float32(alpha))
                if np.isfinite(priority):
                    set_priority(trees[index], slots[index, i], priority)
                    highest[index] = max(highest[index], priority)
