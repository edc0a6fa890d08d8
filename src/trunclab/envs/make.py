"""Build one Gymnasium environment from its settings."""

import copy
import pkgutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from importlib import import_module
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import load_env_creator

from trunclab.arguments import keywords
from trunclab.config import Env
from trunclab.envs.isolation import seeded
from trunclab.envs.wrappers import Episodes, Signal, layers, limit_wrappers, without_normalizers
from trunclab.errors import TrunclabError, explain
from trunclab.plugins import resolve


def make_env(settings: Env, seed: int = 0, limit: int | None = None, **kwargs: Any) -> Episodes:
    """The environment with its wrappers, frame stack and limit. `kwargs` join `env.kwargs`.

    `seed` fixes whatever its constructors draw. `limit` ends its episodes at another step than
    training's, while its wrappers are still told of training's.
    """
    try:
        # Imports come first: they happen once, so what they drew would change one copy alone.
        create = _creator(settings, seed, kwargs)
        wrappers = []
        for each in settings.wrappers:
            wrap = resolve("env.wrappers", each.function)
            wrappers.append(partial(wrap, **keywords(wrap, each.kwargs, seed)))
        with seeded(seed):
            return _wrapped(settings, create(), wrappers, limit)
    except TrunclabError:
        raise
    except (Exception, SystemExit) as error:
        key = "env.id" if settings.id else "env.factory"
        hint = f"; for a class or function, use env.factory={settings.id}" * _is_code(settings.id)
        raise TrunclabError(f"{key}={settings.name}: {explain(error)}{hint}") from error


@contextmanager
def opened(
    settings: Env, seed: int = 0, limit: int | None = None, **kwargs: Any
) -> Iterator[Episodes]:
    env = make_env(settings, seed, limit, **kwargs)
    try:
        yield env
    finally:
        close(env)


def close(env: gym.Env) -> None:
    with suppress(Exception, SystemExit):  # often it only misses a window that was never opened
        env.close()


def _creator(settings: Env, seed: int, extra: dict[str, Any]) -> Callable[[], Any]:
    if settings.id is None:
        factory = resolve("env.factory", settings.name)
        return partial(factory, **keywords(factory, settings.kwargs, seed) | extra)
    if "max_episode_steps" in settings.kwargs:
        raise TrunclabError("env.kwargs.max_episode_steps: set env.time_limit instead")
    module, _, name = settings.id.rpartition(":")
    if module:
        import_module(module)
    _register_family(name)
    target: Any = gym.registry[name].entry_point if name in gym.registry else None
    target = load_env_creator(target) if isinstance(target, str) else target
    # trunclab-check runs Gymnasium's checker; here it would only warn once for every seed.
    options: dict[str, Any] = {
        "max_episode_steps": settings.step_limit,
        "disable_env_checker": True,
    }
    return partial(
        gym.make, settings.id, **options | keywords(target, settings.kwargs, seed) | extra
    )


def _wrapped(settings: Env, env: Any, wrappers: list[Any], cut: int | None) -> Episodes:
    if not isinstance(env, gym.Env):
        raise TypeError(f"it must return a gymnasium.Env, not {type(env).__name__}")
    if settings.step_limit and not limit_wrappers(env):
        env = gym.wrappers.TimeLimit(env, settings.step_limit)
    normalized: set[Signal] = set()
    limit, counted = None, set()
    for wrap in (None, *wrappers):
        env, inner = (wrap(env), env) if wrap else (env, None)
        env = without_normalizers(env, normalized, inner)
        if added := [each for each in limit_wrappers(env) if each not in counted]:
            limit = settings.step_limit or min(each._max_episode_steps for each in added)
            counted.update(added)
            for each in added:
                each._max_episode_steps = limit  # for the wrappers that come next to read
    if settings.frame_stack > 1:
        env = gym.wrappers.FrameStackObservation(env, settings.frame_stack)
    for layer in list(layers(env)):
        if isinstance(layer, gym.wrappers.FrameStackObservation):
            # It keeps the arrays that it is given, and an environment may write to them again.
            layer.env = gym.wrappers.TransformObservation(layer.env, copy.deepcopy, None)
    bounds = (None if settings.time_limit == "none" else limit, settings.timeout_at)
    limit = cut or min(filter(None, bounds), default=None)
    return Episodes(env, limit, settings.timeout_at, normalized)


def _is_code(name: str | None) -> bool:
    with suppress(Exception):
        return ":" in str(name) and callable(pkgutil.resolve_name(str(name)))
    return False


def _register_family(env_id: str) -> None:
    """Make the ids of trunclab's extras work without a `module:` prefix."""
    if env_id.startswith("ALE/"):
        pkgutil.resolve_name("ale_py")
    elif env_id.startswith("MinAtar/") and "MinAtar/Breakout-v1" not in gym.registry:
        pkgutil.resolve_name("minatar.gym:register_envs")()
