"""Build one Gymnasium environment from its settings."""

import copy
import pkgutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import gymnasium as gym

from trunclab.config import Env
from trunclab.errors import TrunclabError, explain
from trunclab.plugins import resolve

NO_LIMIT = 2**62


def make_env(settings: Env, **kwargs: Any) -> gym.Env:
    """The environment with its limit, wrappers and frame stack. `kwargs` join `env.kwargs`."""
    try:
        env = _limited(settings, copy.deepcopy(settings.kwargs) | kwargs)
        for wrapper in settings.wrappers:
            env = resolve("env.wrappers", wrapper.function)(env, **copy.deepcopy(wrapper.kwargs))
        if settings.frame_stack > 1:
            env = gym.wrappers.FrameStackObservation(env, settings.frame_stack)
    except TrunclabError:
        raise
    except Exception as error:
        key = "env.id" if settings.id else "env.factory"
        raise TrunclabError(f"{key}={settings.name}: {explain(error)}") from error
    return env


@contextmanager
def opened(settings: Env, **kwargs: Any) -> Iterator[gym.Env]:
    env = make_env(settings, **kwargs)
    try:
        yield env
    finally:
        close(env)


def close(env: gym.Env) -> None:
    with suppress(Exception):  # often it only misses a window that was never opened
        env.close()


def layers(env: gym.Env) -> Iterator[gym.Env]:
    """The wrappers from the outside in, then the environment itself."""
    while isinstance(env, gym.Wrapper):
        yield env
        env = env.env
    yield env


def time_limits(env: gym.Env) -> list[int]:
    """The limit of every `TimeLimit` wrapper, from the outside in."""
    limits = (wrapper._max_episode_steps for wrapper in _limit_wrappers(env))
    return [limit for limit in limits if limit != NO_LIMIT]


def _limit_wrappers(env: gym.Env) -> list[gym.wrappers.TimeLimit]:
    return [layer for layer in layers(env) if isinstance(layer, gym.wrappers.TimeLimit)]


def _limited(settings: Env, kwargs: dict[str, Any]) -> gym.Env:
    limit = settings.time_limit
    if settings.id is not None:
        _register_family(settings.id)
        steps = -1 if limit == "none" else limit
        # trunclab-check runs Gymnasium's checker; here it would only warn once for every seed.
        options: dict[str, Any] = {"max_episode_steps": steps, "disable_env_checker": True}
        if "max_episode_steps" in kwargs:
            raise TrunclabError("env.kwargs.max_episode_steps: set env.time_limit instead")
        return gym.make(settings.id, **(options | kwargs))

    env = resolve("env.factory", settings.name)(**kwargs)
    if not isinstance(env, gym.Env):
        raise TypeError(f"it must return a gymnasium.Env, not {type(env).__name__}")
    if limit is None:
        return env
    if registered := _limit_wrappers(env):
        # A second wrapper could only shorten the factory's limit, never replace it.
        registered[0]._max_episode_steps = NO_LIMIT if limit == "none" else limit
        return env
    return env if limit == "none" else gym.wrappers.TimeLimit(env, limit)


def _register_family(env_id: str) -> None:
    """Make the ids of trunclab's extras work without a `module:` prefix."""
    if env_id.startswith("ALE/"):
        pkgutil.resolve_name("ale_py")
    elif env_id.startswith("MinAtar/") and "MinAtar/Breakout-v1" not in gym.registry:
        pkgutil.resolve_name("minatar.gym:register_envs")()
