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
from trunclab.run.variables import NUMBERS, Variables
from trunclab.streams import Stream, bits, stream_keys

# For each number in users' code that training changed: its place, and its value before and after.
_left_behind: list[tuple[Any, Any, Any]] = []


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
            torch.random.fork_rng([0] if config.device == "cuda" else []),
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
        self._key, self._device = stream_keys(config.seeds[:1], Stream.GLOBALS)[0], config.device

    def seed(self, position: int) -> None:
        seed = int(bits(self._key, position)) >> 32
        (torch if self._device == "cuda" else torch.default_generator).manual_seed(seed)
        np.random.seed(seed)
        random.seed(seed)

    def state(self) -> Any:
        cuda = torch.cuda.get_rng_state().tolist() if self._device == "cuda" else None
        numpy: Any = np.random.get_state()
        return torch.get_rng_state().tolist(), cuda, numpy[1].tolist(), numpy[2], random.getstate()


@contextmanager
def counting_afresh(code: dict[str, Any]) -> Iterator[None]:
    """A counter in a user's module starts where it did for the first stack of this process."""
    while _left_behind:
        place, before, after = _left_behind.pop()
        if place.value is after:  # or else the user has set it since
            place.set(before)
    variables = Variables(code)
    first = {path: place.value for path, place in variables.places().items()}
    try:
        yield
    finally:
        for path, place in variables.changed().items():
            if path in first and (isinstance(first[path], NUMBERS) or first[path] is None):
                _left_behind.append((place, first[path], place.value))
