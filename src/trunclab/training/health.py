"""Which seeds still train, and why the others stopped. One that fails leaves the rest alone."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from trunclab.nn import Setup

Array = NDArray[Any]


class Fault(NamedTuple):
    error: str
    diverged: bool
    rounds: int


class Health:
    def __init__(self, setup: Setup) -> None:
        self._setup, self.healthy = setup, setup.stack.healthy
        self.faults: dict[int, Fault] = {}

    def fail(self, errors: Mapping[int, str]) -> None:
        for index in errors:
            if self.healthy[index]:
                # An environment may break only because it was given NaN.
                self.require_finite_weights(np.arange(len(self.healthy)) != index)
                self._stop(index, errors[index], diverged=False)

    def require_finite_weights(self, exempt: Any = False) -> None:
        stack = self._setup.stack
        stack.rehome()
        self.require_finite(
            stack.parameters.isfinite().all(dim=1).cpu().numpy() | exempt, "a weight"
        )

    def require_finite(self, is_finite: Array | None, what: str) -> None:
        if is_finite is not None and 0 in is_finite.tobytes():
            for index in np.flatnonzero(~is_finite).tolist():
                why = f"diverged: {what} is not finite in round {self._setup.round + 1}"
                self._stop(index, why, diverged=True)

    def rounds(self, done: int) -> Array:
        """How many each seed has played."""
        return np.array(
            [self.faults[i].rounds if i in self.faults else done for i in range(len(self.healthy))]
        )

    def _stop(self, index: int, error: str, diverged: bool) -> None:
        self.faults.setdefault(index, Fault(error, diverged, self._setup.round + 1))
        self.healthy[index] = False
