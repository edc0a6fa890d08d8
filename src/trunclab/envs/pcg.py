"""NumPy's default generator, compiled, so that a compiled task draws what Gymnasium's would.

Seeding NumPy's own costs more than a whole compiled episode. A generator here is four unsigned
words: the high and low halves of its state, then of its increment.
"""

from typing import Any

import numpy as np
from numpy import uint64 as u64
from numpy.typing import NDArray

from trunclab.compiled import njit

Words = NDArray[np.uint64]
LOW, HALF = u64(0xFFFFFFFF), u64(32)
FACTOR_HIGH, FACTOR_LOW = u64(2549297995355413924), u64(4865540595714422341)


@njit(cache=True)
def seed_generator(generator: Words, seed: int) -> None:
    """As `np.random.default_rng(seed)`: SeedSequence's hashing, then PCG64's seeding."""
    pool, key = np.zeros(4, np.uint64), u64(0x43B0D7E5)
    pool[0], pool[1] = u64(seed) & LOW, u64(seed) >> HALF
    for i in range(4):
        pool[i], key = _hashed(pool[i], key, u64(0x931E8875))
    for source in range(4):
        for target in range(4):
            if source != target:
                word, key = _hashed(pool[source], key, u64(0x931E8875))
                pool[target] = _folded(u64(0xCA01F9DD) * pool[target] - u64(0x4973F715) * word)
    generator[:], key = 0, u64(0x8B51F9DD)
    for i in range(8):
        word, key = _hashed(pool[i % 4], key, u64(0x58F38DED))
        generator[i // 2] |= word << u64(32 * (i % 2))
    generator[2] = generator[2] << u64(1) | generator[3] >> u64(63)
    generator[3] = generator[3] << u64(1) | u64(1)
    _increment(generator)
    draw(generator)


@njit(cache=True)
def draw(generator: Words) -> float:
    """As `Generator.random()`."""
    high, low = generator[0], generator[1]
    a, b, c, d = low >> HALF, low & LOW, FACTOR_LOW >> HALF, FACTOR_LOW & LOW
    middle = a * d + (b * d >> HALF)
    carried = a * c + (middle >> HALF) + (b * c + (middle & LOW) >> HALF)
    generator[0] = carried + high * FACTOR_LOW + low * FACTOR_HIGH
    generator[1] = low * FACTOR_LOW
    _increment(generator)
    word, turn = generator[0] ^ generator[1], generator[0] >> u64(58)
    word = word >> turn | word << (u64(64) - turn & u64(63))
    return float(word >> u64(11)) / 2.0**53


@njit(cache=True)
def _increment(generator: Words) -> None:
    generator[1] += generator[3]
    generator[0] += generator[2] + u64(generator[1] < generator[3])


@njit(cache=True)
def _hashed(word: Any, key: Any, factor: Any) -> tuple[Any, Any]:
    next_key = key * factor & LOW
    return _folded((word ^ key) * next_key), next_key


@njit(cache=True)
def _folded(word: Any) -> Any:
    word &= LOW
    return word ^ word >> u64(16)
