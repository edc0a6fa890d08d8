"""The state that an environment's layers hold in their attributes: its digest, and its transfer."""

import copy
import hashlib
import io
import pickle
import threading
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import reduce
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

import gymnasium as gym
import numpy as np

from trunclab.envs.wrappers import Episodes, is_monitor, keeps, layers

Digests = dict[tuple[int, str], bytes | None]  # by layer and attribute; None if it is opaque
# What Gymnasium's and Stable-Baselines3's monitors remember of earlier episodes.
_HISTORY = {"return_queue", "length_queue", "episode_count", "episode_returns", "episode_lengths"}
_HISTORY |= {"get_episode_rewards", "get_episode_lengths", "get_total_steps", "total_steps"}
_PLUMBING = {"env", "step", "spec", "_cached_spec", "_saved_kwargs"}
_STATELESS = (io.IOBase, type(threading.Lock()), type(threading.RLock()))


def digest(env: Episodes) -> bytes:
    """Equal for two environments that will answer alike. Empty if that cannot be told."""
    stack, found = list(layers(env.stack)), []
    for index, layer in enumerate(stack):
        # A monitor's past matters only to a wrapper that reads it, and stock tasks have none.
        is_unread = is_monitor(layer) and not any(map(_reads_history, stack[:index]))
        if not (is_unread or (layer is stack[-1] and _keeps_nothing(layer))):
            found += [(name, _digest(value, env)) for name, value in sorted(_attributes(layer))]
            numbers = [(k, v) for k, v in _class_members(layer) if type(v) in (int, float, bool)]
            found.append(("class", repr(numbers).encode()))
    if any(each is None for _, each in found):
        return b""
    return hashlib.sha256(repr((found, env.has_reported)).encode()).digest()


def attribute_digests(env: Episodes) -> Digests:
    """Of those that a copy for evaluation may be given: a wrapper's, and some tasks' own.

    A task with a `close` of its own may hold a handle, through which a copy would step it.
    """
    *stack, core = layers(env.stack)
    return {
        (index, name): _digest(value, env)
        for index, layer in enumerate(stack + [core] * (type(core).close is gym.Env.close))
        if not is_monitor(layer) and not type(layer).__module__.endswith(".wrappers.common")
        for name, value in _attributes(layer)
    }


def inherit(env: Episodes, source: Episodes, at_first: Digests, with_task: bool) -> None:
    """Give a running `env` what has changed in `source`: in its wrappers, and perhaps its task.

    A deep copy would not do, as Box2D and MuJoCo rebuild themselves from their arguments.
    """
    old, new = list(layers(source.stack)), list(layers(env.stack))
    if list(map(type, old[:-1])) != list(map(type, new[:-1])):
        raise TypeError("its copy for evaluation has other wrappers than the one that trains")
    twins = {id(a): b for a, b in zip([source, *old], [env, *new], strict=True)}
    for (index, name), now in attribute_digests(source).items():
        value = vars(old[index])[name]
        is_wanted = now != at_first.get((index, name)) and (with_task or index < len(old) - 1)
        if (
            is_wanted
            and _digest(value, source, as_data=True)
            and not _is_aliased(value, old[index])
        ):
            vars(new[index])[name] = copy.deepcopy(value, twins)
    env.has_reported = source.has_reported


def statistics(env: Episodes, at_first: Digests) -> dict[str, Any]:
    """The numbers that have changed in wrappers of observations, as plain values for a file."""
    stack, found = list(layers(env.stack)), {}
    for (index, name), now in attribute_digests(env).items():
        is_wrapper = index < len(stack) - 1
        if (
            is_wrapper
            and now != at_first.get((index, name))
            and not keeps(stack[index], "observations")
        ):
            path, value = f"{type(stack[index]).__name__}.{name}", vars(stack[index])[name]
            parts = {f"{path}.{k}": v for k, v in getattr(value, "__dict__", {}).items()}
            for key, each in (parts or {path: value}).items():
                if isinstance(each, int | float | np.ndarray | np.number):
                    found[key] = np.asarray(each)
    return {key: each for key, each in found.items() if each.dtype.kind in "biuf"}


def restore_statistics(env: gym.Env, stored: Mapping[str, Any]) -> None:
    by_name = {type(layer).__name__: layer for layer in layers(env)}
    for path, value in stored.items():
        wrapper, *names, last = path.split(".")
        if wrapper in by_name and not any(name.startswith("__") for name in (*names, last)):
            holder = reduce(getattr, names, by_name[wrapper])
            vars(holder)[last] = value.copy() if value.ndim else value.item()


def _attributes(layer: gym.Env) -> Iterator[tuple[str, Any]]:
    return ((name, value) for name, value in vars(layer).items() if name not in _PLUMBING)


def is_stock(layer: gym.Env) -> bool:
    return type(layer).__module__.startswith(("gymnasium.", "trunclab."))


def _keeps_nothing(task: gym.Env) -> bool:
    return is_stock(task) or type(task).__module__.startswith("ale_py.")


def _class_members(layer: gym.Env) -> Iterator[tuple[str, Any]]:
    own = (kind for kind in type(layer).__mro__ if not kind.__module__.startswith("gymnasium."))
    return (item for kind in own for item in vars(kind).items())


def _reads_history(layer: gym.Env) -> bool:
    codes = (each.__code__ for _, each in _class_members(layer) if isinstance(each, FunctionType))
    return not is_monitor(layer) and any(_HISTORY & {*c.co_names, *c.co_consts} for c in codes)


def _is_aliased(value: Any, layer: gym.Env) -> bool:
    """A copy of an array would part it from its views."""
    arrays = (x for x in vars(layer).values() if isinstance(x, np.ndarray) and x is not value)
    return isinstance(value, np.ndarray) and any(np.may_share_memory(value, x) for x in arrays)


def _digest(value: Any, env: Episodes, as_data: bool = False) -> bytes | None:
    """Of its pickle, which is never loaded. `as_data` refuses what a copy would not own."""
    stack, hasher = {id(x): i for i, x in enumerate([env, *layers(env.stack)])}, hashlib.sha256()

    class Pickler(pickle.Pickler):
        def persistent_id(self, x: Any) -> Any:
            if id(x) in stack or isinstance(x, type | ModuleType):
                return stack.get(id(x), getattr(x, "__name__", ""))
            is_resource = hasattr(type(x), "close") or hasattr(type(x), "__del__")
            if as_data and (is_resource or isinstance(x, _STATELESS) or _is_closure(x)):
                raise TypeError
            if isinstance(x, FunctionType):
                return x.__name__, x.__defaults__, [c.cell_contents for c in x.__closure__ or ()]
            if isinstance(x, gym.Env):  # its own pickle may hold only its constructor's arguments
                return dict(_attributes(x)), vars(x).get("env")
            return type(x).__name__ if isinstance(x, _STATELESS) else None

    with suppress(Exception):
        Pickler(SimpleNamespace(write=hasher.update), protocol=5).dump(value)
        return hasher.digest()
    return None


def _is_closure(value: Any) -> bool:
    return isinstance(value, FunctionType) and bool(value.__closure__)
