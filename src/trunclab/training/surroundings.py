"""The state of the process that training depends on: set for a stack, and put back afterwards."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch.distributions import Distribution

from trunclab.config.schema import Config
from trunclab.envs.isolation import seeded
from trunclab.jit.python_state import Variables
from trunclab.streams import Stream, bits, stream_keys

_left_behind: list[Variables] = []  # in users' code, by the last stack


@contextmanager
def numerical_settings(config: Config) -> Iterator[None]:
    """Jobs fill the cores. One thread also makes results independent of how many there are."""
    threads, validates = torch.get_num_threads(), Distribution._validate_args
    is_deterministic = torch._C._get_deterministic_algorithms()
    gpus = [torch.cuda.current_device()] if config.device == "cuda" else []
    torch.set_num_threads(1)
    # Adam's moments of unused weights decay below 1e-38, where processors slow down severalfold.
    torch.set_flush_denormal(True)
    Distribution.set_default_validate_args(False)  # that would branch on data
    if gpus and not is_deterministic:  # as the backward pass of `gather` otherwise is not
        torch._C._set_deterministic_algorithms(True, warn_only=True)
    try:
        with (
            np.errstate(over="ignore", invalid="ignore"),  # divergence is reported by name
            torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False),
            torch.enable_grad(),
            torch.autograd.set_multithreading_enabled(False),
            torch.random.fork_rng(gpus),
            seeded(config.seeds[0]),
        ):
            yield
    finally:
        if gpus and not is_deterministic:
            torch._C._set_deterministic_algorithms(False)
        Distribution.set_default_validate_args(validates)
        torch.set_flush_denormal(False)
        torch.set_num_threads(threads)


def seed_globals(seed: int, stream: Stream, position: int) -> None:
    """Seed the generators of torch, NumPy and Python, which users' code may draw from."""
    number = int(bits(_key(seed, stream), position)) >> 32
    (torch if torch.cuda.is_initialized() else torch.default_generator).manual_seed(number)
    np.random.seed(number)
    random.seed(number)


def globals_state() -> Any:
    gpu = [torch.cuda.get_rng_state()] if torch.cuda.is_initialized() else []
    numpy: Any = np.random.get_state()
    states = [each.numpy().tobytes() for each in (torch.get_rng_state(), *gpu)]
    return states, numpy[1][0], numpy[2], random.getstate()


@contextmanager
def counting_afresh(code: Any) -> Iterator[None]:
    """What a user's module keeps starts where it did for the first stack of this process."""
    _undo_last_stack()
    variables = Variables(code)
    try:
        yield
    finally:
        variables.note_changes()
        _left_behind.append(variables)


@contextmanager
def without_a_trace(code: Any) -> Iterator[None]:
    try:
        with counting_afresh(code):
            yield
    finally:
        _undo_last_stack()


def _undo_last_stack() -> None:
    while _left_behind:
        _left_behind.pop().undo()


@lru_cache(maxsize=8)
def _key(seed: int, stream: Stream) -> np.uint64:
    return stream_keys([seed], stream)[0]
