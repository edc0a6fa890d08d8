"""Build one Gymnasium environment from its settings."""

import copy
import inspect
import os
import pkgutil
import random
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import load_env_creator

from trunclab.config.arguments import keywords
from trunclab.config.plugins import resolve
from trunclab.config.schema import Env
from trunclab.envs.isolation import module_generators, seeded
from trunclab.envs.wrappers import (
    NO_LIMIT,
    NORMALIZERS,
    Episodes,
    Signal,
    layers,
    limit_wrappers,
    without_normalizers,
)
from trunclab.errors import TrunclabError, explain
from trunclab.imports import note_file, noting_imports

_SPACES = ("action_space", "observation_space", "_action_space", "_observation_space")


def make_env(settings: Env, seed: int = 0, **kwargs: Any) -> Episodes:
    """The environment with its wrappers, frame stack and limit. `kwargs` join `env.kwargs`.

    `seed` fixes whatever its constructors draw.
    """
    try:
        with noting_imports(_redirect_mujoco_warnings):
            # Imports come first: they happen once, so what they drew would change one copy alone.
            create, target = _creator(settings, seed, kwargs)
            wrappers = []
            for each in settings.wrappers:
                wrap = resolve("env.wrappers", each.function)
                wrappers.append(partial(wrap, **keywords(wrap, each.kwargs, seed)))
            generators = module_generators([target, *wrappers])
            if torch := sys.modules.get("torch"):  # a constructor may import it
                generators.append(torch.default_generator)
            with seeded(seed, generators):
                return _wrapped(settings, create(), wrappers)
    except TrunclabError:
        raise
    except (Exception, SystemExit) as error:
        key = "env.id" if settings.id else "env.factory"
        hint = f"; for a class or function, use env.factory={settings.id}" * _is_code(settings.id)
        raise TrunclabError(f"{key}={settings.name}: {explain(error)}{hint}") from error


@contextmanager
def opened(settings: Env, seed: int = 0, **kwargs: Any) -> Iterator[Episodes]:
    env = make_env(settings, seed, **kwargs)
    try:
        yield env
    finally:
        close(env)


def close(env: gym.Env) -> None:
    with suppress(Exception, SystemExit):  # often it only misses a window that was never opened
        env.close()


def _creator(settings: Env, seed: int, extra: dict[str, Any]) -> tuple[Callable[[], Any], Any]:
    """Also the class or function that it calls."""
    if settings.id is None:
        factory = resolve("env.factory", settings.name)
        return partial(factory, **keywords(factory, settings.kwargs, seed) | extra), factory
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
        "max_episode_steps": settings.imposed_limit,
        "disable_env_checker": True,
    }
    options |= keywords(target, settings.kwargs, seed) | extra
    return partial(gym.make, settings.id, **options), target


def _wrapped(settings: Env, env: Any, wrappers: list[Any]) -> Episodes:
    if not isinstance(env, gym.Env):
        raise TypeError(f"it must return a gymnasium.Env, not {type(env).__name__}")
    limit = settings.imposed_limit
    if limit and not limit_wrappers(env):
        env = gym.wrappers.TimeLimit(env, limit)
    for wrap in (None, *wrappers):
        env = wrap(env) if wrap else env
        for each in limit_wrappers(env) if limit else ():
            each._max_episode_steps = limit  # for the wrappers that come next to read
    normalized: set[Signal] = set()
    env = without_normalizers(env, set(NORMALIZERS), normalized)
    if settings.frame_stack > 1:
        env = gym.wrappers.FrameStackObservation(env, settings.frame_stack)
    copies: dict[int, Any] = {}
    for layer in list(layers(env)):
        _unshare_spaces(layer, copies)
        _note_named_files(layer)
        if isinstance(layer, gym.wrappers.FrameStackObservation):
            # It keeps the arrays that it is given, and an environment may write to them again.
            layer.env = gym.wrappers.TransformObservation(layer.env, copy.deepcopy, None)
    episodes = Episodes(env, settings.timeout_at, normalized)
    episodes.cut_at(NO_LIMIT if settings.time_limit == "none" else limit)
    return episodes


def _unshare_spaces(layer: gym.Env, copies: dict[int, Any]) -> None:
    """A space has a generator, which `sample` would share among all that have the same space."""
    for name in _SPACES:
        if isinstance(space := inspect.getattr_static(layer, name, None), gym.Space):
            is_of_class, vars(layer)[name] = name not in vars(layer), copy.deepcopy(space, copies)
            if is_of_class:  # it may have been sampled before
                vars(layer)[name].seed(random.getrandbits(31))


def _note_named_files(layer: gym.Env) -> None:
    """Compiled code, such as MuJoCo's, opens files out of Python's sight."""
    given = getattr(vars(layer).get("spec"), "kwargs", {})
    for value in (*vars(layer).values(), *given.values()):
        if isinstance(value, str | Path) and os.path.isfile(value):  # noqa: PTH113
            note_file(value)


def _redirect_mujoco_warnings() -> None:
    """It would print each for every copy, and write it to a file in the working folder."""

    def warn(text: str) -> None:
        warnings.warn(text, DeprecationWarning if "deprecated" in text else RuntimeWarning, 1)

    mujoco: Any = sys.modules.get("mujoco")
    if hasattr(mujoco, "set_mju_user_warning") and not mujoco.get_mju_user_warning():
        mujoco.set_mju_user_warning(warn)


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
