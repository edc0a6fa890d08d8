"""Call a torch function again and again: as written, or replayed from a tape if it is trusted."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch
from torch import Tensor

_refills: ContextVar[list[Callable[[], Any]] | None] = ContextVar("refills", default=None)


class Repeated:
    """`function` reads its inputs from tensors that are changed in place between calls.

    A call gives a `view` of its result. If a tape cannot follow it, `obstacles` gets the reason.
    """

    def __init__(
        self, function: Callable[[], Any], trusted: bool, obstacles: set[str],
        view: Callable[[Any], Any] = lambda result: result,
    ) -> None:  # fmt: skip
        self._function, self._trusted, self._obstacles = function, trusted, obstacles
        self._view = view
        self._replay: Callable[[Any], None] | None = None

    def __call__(self, lanes: np.ndarray | None = None) -> Any:
        """The results of seeds other than `lanes` may be stale."""
        if self._replay:
            for refill in self._refills:
                refill()
            self._replay(lanes)
            return self._result
        return self._record() if self._trusted else self._view(self._function())

    def _record(self) -> Any:
        from trunclab.fast.tape import Tape

        self._refills: list[Callable[[], Any]] = []
        token = _refills.set(self._refills)
        try:
            tape = Tape(self._function)
        finally:
            _refills.reset(token)
        self._result = self._view(tape.result)
        if tape.obstacle:
            self._trusted = False
            self._obstacles.add(tape.obstacle)
        else:
            # Once more, or the first call after a resume would round unlike all others.
            tape.rewind()
            tape.replay()
            self._replay = tape.replay
        return self._result


def is_recording() -> bool:
    return _refills.get() is not None


def refilled(shape: tuple[int, ...], fill: Callable[[np.ndarray], Any], device: str) -> Tensor:
    """A tensor that `fill` sets now and, inside a taped function, before every replay."""
    array = np.empty(shape, np.float32)
    refills, token = _refills.get(), _refills.set(None)
    try:
        fill(array)
    finally:
        _refills.reset(token)
    if refills is not None:
        refills.append(lambda: fill(array))
    return torch.from_numpy(array).to(device)
