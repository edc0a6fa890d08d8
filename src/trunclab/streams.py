"""Each seed's random streams.

A stream is a SplitMix64 sequence, whose n-th number can be computed directly. A draw therefore
depends only on the seed, its purpose and its position: not on the other seeds, on the cell, or on
whether the run was interrupted.
"""

from collections.abc import Callable, Iterable, Sequence
from enum import IntEnum
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trunclab.compiled import njit


class Stream(IntEnum):
    WEIGHTS = 0
    STARTS = 1
    REPLAY = 3
    EVALUATION = 4
    NOISE = 5
    GLOBALS = 7


def stream_keys(seeds: Iterable[int], stream: Stream) -> NDArray[np.uint64]:
    return np.concatenate(
        [np.random.SeedSequence([seed, stream]).generate_state(1, np.uint64) for seed in seeds]
    )


class RNG:
    """One stream of every seed. A call gives [seeds, *shape] numbers, and moves the `active` on."""

    def __init__(
        self, seeds: Sequence[int], stream: Stream, active: NDArray[np.bool_] | None = None
    ) -> None:
        self.keys, self._positions = stream_keys(seeds, stream), np.zeros(len(seeds), np.int64)
        self._active = np.ones(len(seeds), bool) if active is None else active

    def seek(self, stretch: int) -> None:
        """Go to a stretch of the stream that is the same however much earlier ones were used."""
        self._positions.fill(stretch << 32)

    def uniform(self, *shape: int) -> NDArray[np.float32]:
        self.filler(out := np.full((len(self.keys), *shape), 0.5, np.float32), False)()
        return out

    def normal(self, *shape: int) -> NDArray[np.float32]:
        self.filler(out := np.zeros((len(self.keys), *shape), np.float32), True)()
        return out

    def filler(self, out: NDArray[np.float32], normal: bool) -> Callable[[], None]:
        rows = out.reshape(len(out), out[0].size)
        return partial(_fill, self.keys, self._positions, self._active, normal, rows)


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


@njit(cache=True)
def _fill(keys: Any, positions: Any, active: Any, normal: bool, out: Any) -> None:
    step, last = np.float32(2.0**-23), out.shape[1] - 1
    for index in range(len(keys)):
        if not active[index]:
            continue
        key = bits(keys[index], positions[index])
        positions[index] += 1
        for i in range(0, last + 1, 2):  # 64 bits make two numbers, strictly between 0 and 1
            both = bits(key, i)
            a = (np.float32(both >> np.uint64(41)) + np.float32(0.5)) * step
            b = (np.float32(both & np.uint64(2**23 - 1)) + np.float32(0.5)) * step
            if normal:  # Box and Muller's transform
                radius, angle = np.sqrt(np.float32(-2) * np.log(a)), np.float32(2 * np.pi) * b
                a, b = radius * np.cos(angle), radius * np.sin(angle)
            out[index, min(i + 1, last)] = b
            out[index, i] = a
