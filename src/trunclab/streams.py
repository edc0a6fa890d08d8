"""Each seed's random streams.

A stream is a SplitMix64 sequence, whose n-th number can be computed directly. A draw therefore
depends only on the seed, its purpose and its position: not on the other seeds, on the cell, or on
whether the run was interrupted.
"""

from collections.abc import Iterable
from enum import IntEnum

import numpy as np
from numba import njit
from numpy.typing import NDArray


class Stream(IntEnum):
    WEIGHTS = 0
    STARTS = 1
    EXPLORATION = 2
    REPLAY = 3
    EVALUATION = 4


def stream_keys(seeds: Iterable[int], stream: Stream) -> NDArray[np.uint64]:
    return np.concatenate(
        [np.random.SeedSequence([seed, stream]).generate_state(1, np.uint64) for seed in seeds]
    )


@njit(cache=True, inline="always")
def bits(key: np.uint64, position: int) -> np.uint64:
    z = key + np.uint64(position + 1) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


@njit(cache=True, inline="always")
def uniform(key: np.uint64, position: int) -> float:
    """A number in [0, 1)."""
    return float(bits(key, position) >> np.uint64(11)) / 2.0**53
