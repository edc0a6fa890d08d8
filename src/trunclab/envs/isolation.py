"""Keep seeds apart when an environment draws from `np.random` or `random` instead of its own."""

import random
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.random.mtrand import get_bit_generator, set_bit_generator

TRIAL_CALLS = 50


class OwnGlobalRandomness:
    """Runs one environment's calls with global generators that are its alone.

    Swapping them is slow, so it stops if the first calls have not touched them.
    """

    def __init__(self, seed: int) -> None:
        self.is_needed = True
        self._trials_left = TRIAL_CALLS
        self._numpy = np.random.MT19937(seed)
        self._python = random.Random(seed).getstate()
        self._untouched = self._fingerprint()

    def run(self, call: Callable[[int, int], None], lane: int, argument: int) -> None:
        outer_numpy, outer_python = get_bit_generator(), random.getstate()
        set_bit_generator(self._numpy)
        random.setstate(self._python)
        try:
            call(lane, argument)
        finally:
            self._python = random.getstate()
            set_bit_generator(outer_numpy)
            random.setstate(outer_python)
        if self._trials_left:
            self._trials_left -= 1
            self.is_needed = self._trials_left > 0 or self._fingerprint() != self._untouched

    def _fingerprint(self) -> Any:
        state = self._numpy.state["state"]
        return state["pos"], state["key"].tobytes(), self._python
