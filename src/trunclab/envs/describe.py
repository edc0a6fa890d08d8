"""Look at an environment once, before training: can it work, and what are its spaces and limit?"""

import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from trunclab.config import Env
from trunclab.envs.make import layers, opened, time_limits
from trunclab.errors import TrunclabError
from trunclab.spaces import Part, Spaces

MAX_ACTIONS = 65_536
MAX_CATEGORIES = 65_536


@dataclass(frozen=True)
class Task:
    spaces: Spaces
    time_limit: int | None
    threshold: float | None
    modules: frozenset[str]  # those that define or register the environment and its wrappers


def describe(settings: Env) -> Task:
    with opened(settings) as env:
        limits = time_limits(env)
        limit = limits[0] if limits and settings.time_limit != "none" else None
        modules = {kind.__module__ for layer in layers(env) for kind in type(layer).__mro__}
        modules.add(settings.name.partition(":")[0] if ":" in settings.name else "")
        return Task(
            spaces=describe_spaces(env, settings),
            time_limit=limit,
            threshold=_threshold(env, limit),
            modules=frozenset(modules & sys.modules.keys()),
        )


def describe_spaces(env: gym.Env, settings: Env) -> Spaces:
    space = env.observation_space
    if settings.frame_stack > 1 and not isinstance(space, spaces.Box):
        raise TrunclabError(
            "env.frame_stack needs a Box observation; add "
            "env.wrappers=[gymnasium.wrappers:FlattenObservation]"
        )
    parts = tuple(_parts(space, (), settings.normalize))
    if not sum(part.size for part in parts):
        raise TrunclabError(f"{settings.name} has an empty observation; give it at least one value")
    is_bytes = isinstance(space, spaces.Box) and space.dtype in (np.uint8, np.bool_)
    counts, starts = _choices(env.action_space, settings.name)
    return Spaces(
        parts=parts,
        dtype="uint8" if is_bytes else "float32",
        frame_stack=settings.frame_stack,
        action_counts=counts,
        action_starts=starts,
        action_shape=tuple(map(int, env.action_space.shape or ())),
        action_dtype=str(env.action_space.dtype),
    )


def _parts(space: gym.Space, path: tuple[Any, ...], normalize: bool) -> Iterator[Part]:
    shape = tuple(map(int, space.shape or ()))
    if isinstance(space, spaces.Dict):
        for key, child in space.spaces.items():
            # np.str_ and enum keys become the plain values that they equal.
            plain = str.__str__(key) if isinstance(key, str) else key
            yield from _parts(child, (*path, plain), normalize)
    elif isinstance(space, spaces.Tuple):
        for index, child in enumerate(space.spaces):
            yield from _parts(child, (*path, index), normalize)
    elif isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        counts = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)
        first = np.ravel(space.start).astype(np.int64)
        if counts.sum() > MAX_CATEGORIES or np.abs(first).max() > 2**23:
            raise TrunclabError(
                f"the observation {space} is past the limit of {MAX_CATEGORIES} categories "
                "numbered within 2^23 of zero; describe the state with a Box"
            )
        yield Part(
            path, shape, tuple(first.tolist()), tuple((first + counts - 1).tolist()), "category"
        )
    elif isinstance(space, spaces.MultiBinary):
        yield Part(path, shape)
    elif isinstance(space, spaces.Box):
        if space.dtype == np.uint8 and (space.high == 255).all():
            yield Part(path, shape, kind="pixel")
        elif normalize:
            low, high = (tuple(b.astype(float).ravel().tolist()) for b in (space.low, space.high))
            yield Part(path, shape, low, high, "scaled")
        else:
            yield Part(path, shape)
    else:
        raise TrunclabError(
            f"a {type(space).__name__} observation has no fixed row of numbers; add a wrapper to "
            "env.wrappers that turns it into a Box"
        )


def _choices(space: gym.Space, name: str) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The count and first value of each element of an action."""
    if isinstance(space, spaces.Discrete):
        counts, starts = [int(space.n)], [int(space.start)]
    elif isinstance(space, spaces.MultiDiscrete):
        counts, starts = space.nvec.ravel().tolist(), space.start.ravel().tolist()
    elif isinstance(space, spaces.MultiBinary):
        counts, starts = [2] * math.prod(space.shape), [0] * math.prod(space.shape)
    else:
        raise TrunclabError(
            f"{name} has {type(space).__name__} actions, and Q-learning needs discrete ones: for "
            "continuous actions add env.wrappers='[{function: gymnasium.wrappers:DiscretizeAction, "
            "kwargs: {bins: 5}}]'"
        )
    if math.prod(counts) > MAX_ACTIONS:
        raise TrunclabError(f"{name} has more than the limit of {MAX_ACTIONS} actions")
    return tuple(counts), tuple(starts)


def _threshold(env: gym.Env, limit: int | None) -> float | None:
    spec = env.unwrapped.spec
    if spec is None or spec.reward_threshold is None:
        return None
    if spec.name == "CartPole" and limit is not None:
        # Its return is its length, so the registered threshold belongs to the registered limit.
        return 195.0 if limit == 200 else 0.95 * limit
    return float(spec.reward_threshold)
