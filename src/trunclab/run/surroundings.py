"""The state of the process that training depends on: set for a stack, and put back afterwards."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from trunclab.config import Config
from trunclab.envs.isolation import seeded
from trunclab.fast import eager
from trunclab.run.variables import Variables
from trunclab.streams import Stream, bits, stream_keys

# The last stack's variables in users' code, their values before it, and how it left them.
_left_behind: list[tuple[Variables, dict[str, Any], Variables]] = []


@contextmanager
def numerical_settings(config: Config) -> Iterator[None]:
    """Jobs fill the cores. One thread also makes results independent of how many there are."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    # Adam's moments of unused weights decay below 1e-38, where processors slow down severalfold.
    torch.set_flush_denormal(True)
    try:
        with (
            np.errstate(over="ignore", invalid="ignore"),  # divergence is reported by name
            torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False),
            torch.enable_grad(),
            torch.random.fork_rng(_gpus(config)),
            seeded(config.seeds[0]),
            eager.kernels(config.fast),
        ):
            yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(threads)


class GlobalGenerators:
    """Those of torch, NumPy and Python, which users' code may draw from."""

    def __init__(self, config: Config) -> None:
        self._key = stream_keys(config.seeds[:1], Stream.GLOBALS)[0]
        self._gpus = _gpus(config)

    def seed(self, position: int) -> None:
        seed = int(bits(self._key, position)) >> 32
        (torch if self._gpus else torch.default_generator).manual_seed(seed)
        np.random.seed(seed)
        random.seed(seed)
        self._seeded = self._state()

    def were_used(self) -> bool:
        """Since they were last seeded."""
        return self._state() != self._seeded

    def _state(self) -> Any:
        states = [torch.get_rng_state(), *(torch.cuda.get_rng_state() for _ in self._gpus)]
        numpy: Any = np.random.get_state()
        return [each.numpy().tobytes() for each in states], numpy[1][0], numpy[2], random.getstate()


@contextmanager
def counting_afresh(code: dict[str, Any]) -> Iterator[None]:
    """What a user's module keeps starts where it did for the first stack of this process."""
    _undo_last_stack()
    variables = Variables(code)
    copies = variables.copies()
    try:
        yield
    finally:
        _left_behind.append((variables, copies, Variables(code)))


@contextmanager
def without_a_trace(code: dict[str, Any]) -> Iterator[None]:
    try:
        with counting_afresh(code):
            yield
    finally:
        _undo_last_stack()


def _undo_last_stack() -> None:
    while _left_behind:
        earlier, copies, afterwards = _left_behind.pop()
        set_since = afterwards.changed()  # by the user, so it stays
        earlier.undo(copies, {k: at for k, at in earlier.changed().items() if k not in set_since})


def _gpus(config: Config) -> list[int]:
    return [torch.cuda.current_device()] if config.device == "cuda" else []
