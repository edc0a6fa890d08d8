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
STOCK = ("gymnasium.", "trunclab.", "ale_py.")
_PLUMBING = {"env", "step", "spec", "_cached_spec", "_saved_kwargs"}
_STATELESS = (io.IOBase, type(threading.Lock()), type(threading.RLock()))


def digest(env: Episodes) -> bytes:
    """Equal for two environments that will answer alike. Empty if that cannot be told."""
    stack, found = list(layers(env.stack)), []
    for index, layer in enumerate(stack):
        # A monitor's past matters only to a wrapper that may read it, and stock tasks have none.
        is_unread = is_monitor(layer) and all(_is_stock(x) or is_monitor(x) for x in stack[:index])
        if not (is_unread or (layer is stack[-1] and _is_stock(layer))):
            found += [(name, _digest(value, env)) for name, value in sorted(_attributes(layer))]
    if any(each is None for _, each in found):
        return b""
    return hashlib.sha256(repr((found, env.has_reported)).encode()).digest()


def wrapper_digests(env: Episodes) -> Digests:
    """Of the attributes in which a wrapper may keep statistics."""
    return {
        (index, name): _digest(value, env)
        for index, layer in enumerate(list(layers(env.stack))[:-1])
        if not is_monitor(layer) and not type(layer).__module__.endswith(".wrappers.common")
        for name, value in _attributes(layer)
    }


def inherit(env: Episodes, source: Episodes, at_first: Digests, is_same_task: bool) -> None:
    """Give a new `env` what has changed in the wrappers of `source`, and perhaps its task's data.

    A deep copy would not do. Box2D and MuJoCo rebuild themselves from their arguments, and a task
    with a `close` of its own may hold a handle, through which the copy would step the original.
    """
    old, new = list(layers(source.stack)), list(layers(env.stack))
    if list(map(type, old[:-1])) != list(map(type, new[:-1])):
        raise TypeError("its copy for evaluation has other wrappers than the one that trains")
    places = [key for key, now in wrapper_digests(source).items() if now != at_first.get(key)]
    if places:
        env.reset(seed=0)  # the wrappers will take the task to be running
    if is_same_task and type(old[-1]).close is gym.Env.close:
        places += [(-1, name) for name, _ in _attributes(old[-1])]
    twins = {id(a): b for a, b in zip([source, *old], [env, *new], strict=True)}
    for index, name in places:
        if _digest(value := vars(old[index])[name], source, as_data=True):
            vars(new[index])[name] = copy.deepcopy(value, twins)
    env.has_reported = source.has_reported


def statistics(env: Episodes, at_first: Digests) -> dict[str, Any]:
    """The numbers that have changed in wrappers of observations, as plain values for a file."""
    stack, found = list(layers(env.stack)), {}
    for (index, name), now in wrapper_digests(env).items():
        if now != at_first.get((index, name)) and not keeps(stack[index], "observations"):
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


def _is_stock(layer: gym.Env) -> bool:
    return type(layer).__module__.startswith(STOCK)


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
