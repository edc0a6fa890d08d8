"""Build one Gymnasium environment from its settings."""

import copy
import pkgutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import gymnasium as gym

from trunclab.config import Env
from trunclab.errors import TrunclabError

NO_LIMIT = 2**62
# The extra that installs each optional module.
EXTRAS = {
    "ale_py": "atari",
    "box2d": "lunarlander",
    "cv2": "atari",
    "imageio": "watch",
    "minatar": "minatar",
    "opencv": "atari",
    "pygame": "watch",
}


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


def resolve(key: str, name: str) -> Any:
    """The callable that the setting `key` names as `module:name`."""
    try:
        target = pkgutil.resolve_name(name)
    except Exception as error:
        raise TrunclabError(f"{key}={name} (module:name): {explain(error)}") from error
    if not callable(target):
        raise TrunclabError(f"{key}={name}: must name a function or class, as module:name")
    return target


def explain(error: Exception) -> str:
    """Our own message, or one line on another's error, with the extra that would cure it."""
    if isinstance(error, TrunclabError):
        return str(error)
    if isinstance(error, ImportError | gym.error.DependencyNotInstalled):
        for module, extra in EXTRAS.items():
            if module in str(error).lower():
                return f"{module} is missing; in the trunclab checkout, pip install '.[{extra}]'"
    return " ".join(f"{type(error).__name__}: {error}".split())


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
