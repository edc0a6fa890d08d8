"""Keep an environment to itself: its random numbers, wherever it draws them, and its crashes."""

import ctypes
import multiprocessing
import os
import random
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
from numpy.random.mtrand import get_bit_generator, set_bit_generator

_PYTHON: Any = random.random.__self__  # type: ignore[attr-defined]
_NUMPY_SEEDING: Any = np.random.bit_generator


def _memory(generator: random.Random) -> memoryview:
    """Its state in place. `getstate` and `setstate` would cost more than a step of most tasks."""
    size = random.Random.__mro__[1].__basicsize__ - object.__basicsize__
    state = (ctypes.c_char * size).from_address(id(generator) + object.__basicsize__)
    return memoryview(state).cast("B")


_PYTHON_STATE = _memory(_PYTHON)


class Globals:
    """A state of the two global generators, `np.random` and `random`."""

    __slots__ = ("_gauss", "_numpy", "_python")

    def __init__(self, seed: int) -> None:
        python: Any = random.Random(seed)
        self._numpy: Any = np.random.MT19937(seed)
        self._python, self._gauss = memoryview(bytearray(_memory(python))), python.gauss_next

    def load(self) -> None:
        set_bit_generator(self._numpy)
        _PYTHON_STATE[:], _PYTHON.gauss_next = self._python, self._gauss

    def save(self) -> None:
        self._numpy = get_bit_generator()
        self._python[:], self._gauss = _PYTHON_STATE, _PYTHON.gauss_next


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Let `seed` fix the global generators, and every generator that is made without a seed."""
    outer = Globals(seed)
    outer.save()
    entropy, reseed = _NUMPY_SEEDING.randbits, random.Random.seed
    source = random.Random(f"entropy {seed}")

    def seed_from_source(self: random.Random, a: Any = None, version: int = 2) -> None:
        reseed(self, source.getrandbits(128) if a is None else a, version)

    Globals(seed).load()
    _NUMPY_SEEDING.randbits = source.getrandbits
    random.Random.seed = seed_from_source  # type: ignore[method-assign]
    try:
        yield
    finally:
        _NUMPY_SEEDING.randbits = entropy
        random.Random.seed = reseed  # type: ignore[method-assign]
        outer.load()


def apart(work: Callable[[Callable[[], None]], Any], patience: float | None) -> Any:
    """What `work(heartbeat)` returns in a forked process. None if it fails, dies or goes silent."""
    if sys.platform != "linux":  # elsewhere system libraries do not survive a fork
        with suppress(Exception, SystemExit):
            return work(lambda: None)
        return None
    ours, theirs = multiprocessing.Pipe(duplex=False)
    if not (child := os.fork()):
        try:
            ours.close()
            theirs.send([work(lambda: theirs.send([]))])
        finally:
            os._exit(0)
    theirs.close()
    try:
        with ours, suppress(EOFError):
            while ours.poll(patience):
                if answer := ours.recv():
                    return answer[0]
        return None
    finally:
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
