"""All that an agent or a plug-in can reach in Python, found by pickling it. No pickle is loaded."""

import copy
import hashlib
import operator
import pickle
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from types import CodeType, FunctionType, GeneratorType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from trunclab.jit.placeholders import Placeholder
from trunclab.jit.sealed import LEARNER, is_sealed

_CLASS_PLUMBING = ("__", "_abc_")
OPAQUE = "<not stored>"
_MODULE_PLUMBING = set(vars(nn.Module())) - {"training"}
_DATA = (int, float, str, type(None), np.ndarray, np.generic)
# These are the same in every run of a cell, but for their seeds, caches and identifiers.
_SETTINGS = ("trunclab.config.schema", "trunclab.envs.spaces", "trunclab.nn.features", "numba.")


class Stacked:
    """A base for parts that serve all seeds. What they keep for them is private, or `opaque`."""

    opaque: tuple[str, ...] = ()


class Plugins(dict[str, Any]):
    """Code by its role: agent, network, objective or loss."""


_FOUND = (Tensor, type, FunctionType, ModuleType, Stacked, GeneratorType)


class PythonState(pickle.Pickler):
    """`digest` changes whenever anything does that `root` holds, or that its code names.

    Without `follows_code`, functions and classes are only named.
    """

    def __init__(self, root: Any, follows_code: bool = True, with_values: bool = True) -> None:
        hasher = hashlib.sha256()
        super().__init__(SimpleNamespace(write=hasher.update), protocol=5)
        self._follows_code, self._with_values = follows_code, with_values
        self._packages: set[str] = set()  # of plug-ins, which are followed even if installed
        self._seen: dict[int, tuple[int, Any]] = {}
        self.found: list[Any] = []  # tensors, modules, optimisers and the functions followed
        self.variables: dict[tuple[int, str], tuple[Any, str]] = {}  # of code: a holder and a name
        self.dump(root)
        self.digest = hasher.digest()

    def of_kind(self, kind: Any) -> list[Any]:
        return [each for each in self.found if isinstance(each, kind)]

    def plain_values(self) -> list[Any]:
        """Of the variables and of modules' attributes, as far as they can be stored."""
        return [plain_state(_get(*place)) for place in self._places()]

    def load_plain_values(self, values: list[Any]) -> None:
        for (holder, name), new in zip(self._places(), values, strict=True):
            if (value := loaded(old := _get(holder, name), new)) is not old:
                _set(holder, name, value)

    def _places(self) -> list[tuple[Any, str]]:
        modules = [vars(each) for each in self.of_kind(nn.Module) if not isinstance(each, Stacked)]
        own = [(held, name) for held in modules for name in held if name not in _MODULE_PLUMBING]
        return [*self.variables.values(), *own]

    def persistent_id(self, x: Any) -> Any:
        if isinstance(x, str):
            return x.encode()  # a pickle would tell equal strings apart by their identity
        if isinstance(x, np.ndarray | np.generic) and not x.dtype.hasobject:
            return [x.dtype.str, x.shape, x.tobytes()]
        if type(x) in (set, frozenset) and all(type(each) is str for each in x):
            return sorted(x)  # their order differs from one process to the next
        if str(type(x).__module__).startswith(_SETTINGS):
            return type(x).__name__
        if type(x) is Plugins:
            self._note_plugins(x)
        if not isinstance(x, _FOUND):
            return None
        if id(x) in self._seen:
            return self._seen[id(x)][0]
        self._seen[id(x)] = len(self._seen), x
        if isinstance(x, Tensor):
            self.found.append(x)
            has_values = self._with_values and type(x) is not Placeholder
            return [*x.shape, _bytes(x) if has_values else None]
        if isinstance(x, Stacked):
            self.found.append(x)
            names = (k for k in vars(x) if k == "_modules" or not (k[0] == "_" or k in x.opaque))
            return [type(x), {name: vars(x)[name] for name in names}]
        if isinstance(x, GeneratorType):
            return [x.gi_frame and (x.gi_frame.f_lasti, dict(x.gi_frame.f_locals))]
        if isinstance(x, ModuleType) or not (self._follows_code and self._is_followed(x)):
            return [x.__name__]
        self.found.append(x)
        variables = list(_class_variables(x) if isinstance(x, type) else self._named_by(x))
        self.variables |= {(id(holder), name): (holder, name) for holder, name in variables}
        return [x.__name__, getattr(x, "__bases__", ()), [_get(*each) for each in variables]]

    def reducer_override(self, x: Any) -> Any:
        if isinstance(x, staticmethod | classmethod | property):
            return tuple, ([x.fget if isinstance(x, property) else x.__func__],)
        if isinstance(x, torch.optim.Optimizer):
            self.found.append(x)
            return tuple, (), x.state_dict()
        if isinstance(x, nn.Module):  # the keys of its hooks count all that were ever made
            self.found.append(x)
            state = {k: v for k, v in vars(x).items() if "_hooks" not in k and k[-4:] != "_set"}
            hooks = [list(v.values()) for k, v in vars(x).items() if k.endswith("_hooks")]
            return tuple, (), (type(x), state, hooks)
        try:
            reduced = x.__reduce_ex__(5)
        except Exception:  # such as an open file or a lock
            reduced = type(x).__name__
        return (tuple, ([reduced],)) if isinstance(reduced, str) else reduced

    def _note_plugins(self, plugins: Plugins) -> None:
        for code in plugins.values():
            self._packages.add(str(getattr(code, "func", code).__module__).partition(".")[0])
            if not isinstance(code, type | FunctionType):  # an object that is called
                held = getattr(code, "__dict__", {})
                self.variables |= {(id(held), name): (held, name) for name in held}

    def _named_by(self, function: FunctionType) -> Iterator[tuple[Any, str]]:
        yield from ((function, name) for name in ("__defaults__", "__kwdefaults__", "__dict__"))
        yield from ((cell, "cell_contents") for cell in function.__closure__ or ())
        names = sorted(set(_names(function.__code__)))
        for name in names:
            if name in function.__globals__:
                yield function.__globals__, name
                module = function.__globals__[name]
                if isinstance(module, ModuleType) and self._is_followed(module):
                    yield from ((vars(module), key) for key in names if key in vars(module))

    def _is_followed(self, code: Any) -> bool:
        """Whether it is an algorithm's or the user's, and no library's."""
        name = code.__name__ if isinstance(code, ModuleType) else code.__module__
        name = str(getattr(code, "__globals__", {}).get("__name__", name))
        package = name.partition(".")[0]
        if package in ("trunclab", "torch") or package in sys.stdlib_module_names:
            return name.startswith(LEARNER)
        file = getattr(sys.modules.get(package), "__file__", None) or ""
        return package in self._packages or "-packages" not in file


class Variables:
    """The globals, class attributes, defaults and closures of code, so that a run can be undone."""

    def __init__(self, code: Plugins) -> None:
        self._copies: list[Any] = []
        copies: dict[int, Any] = {}
        is_ours = len(code) == 1 and is_sealed(code["agent"])
        for holder, name in () if is_ours else PythonState(code).variables.values():
            value = _get(holder, name)
            if not isinstance(value, ModuleType | type | staticmethod | classmethod | property):
                with suppress(Exception):  # such as an open file
                    self._copies.append(
                        (holder, name, copy.deepcopy(value, copies), self._of(value))
                    )

    def note_changes(self) -> None:
        now = ((*each[:3], self._of(_get(*each[:2])), each[3]) for each in self._copies)
        self._copies = [each[:4] for each in now if each[3] != each[4]]

    def undo(self) -> None:
        """What the user has set since the changes were noted stays."""
        for holder, name, value, digest in self._copies:
            if self._of(_get(holder, name)) == digest:
                _set(holder, name, value)

    def _of(self, value: Any) -> bytes:
        return PythonState(value, follows_code=False).digest


def plain_state(value: Any, owner: Any = None) -> Any:
    """What `torch.load` can read safely. `OPAQUE` stands for all else, and for `owner`."""
    if isinstance(value, dict):
        return {
            key: plain_state(x, owner)
            for key, x in value.items()
            if isinstance(key, (*_DATA, tuple))
        }
    if type(value) in (list, tuple, deque):
        return (tuple if type(value) is tuple else list)(plain_state(x, owner) for x in value)
    if isinstance(value, np.random.Generator):
        return value.bit_generator.state
    if hasattr(value, "state_dict") and value is not owner and not isinstance(value, type):
        return value.state_dict()
    return value if type(value) in (Tensor, nn.Parameter) or isinstance(value, _DATA) else OPAQUE


def loaded(old: Any, new: Any) -> Any:
    """`old` with that state: in place wherever it can be, since others may hold it too."""
    if isinstance(new, str) and new == OPAQUE:
        return old
    if hasattr(old, "load_state_dict"):
        old.load_state_dict(new)
    elif isinstance(old, np.random.Generator):
        old.bit_generator.state = new
    elif isinstance(old, dict) and isinstance(new, dict):
        dict.update(old, {key: loaded(old.get(key), each) for key, each in new.items()})
    elif type(old) in (list, tuple, deque) and type(new) in (list, tuple):
        items = list(map(loaded, old, new, strict=True)) if len(old) == len(new) else new
        if type(old) is tuple:
            is_same = len(old) == len(items) and all(map(operator.is_, old, items, strict=True))
            return old if is_same else tuple(items)
        old.clear()
        old.extend(items)
    elif isinstance(old, Tensor) and getattr(new, "shape", None) == old.shape:
        old.detach().copy_(new)
    elif type(old) is type(new) is np.ndarray and (old.shape, old.dtype) == (new.shape, new.dtype):
        np.copyto(old, new) if old.flags.writeable else None
    else:
        return new
    return old


def _set(holder: Any, name: str, value: Any) -> None:
    (dict.__setitem__ if isinstance(holder, dict) else setattr)(holder, name, value)


def _get(holder: Any, name: str) -> Any:
    with suppress(LookupError, ValueError):  # deleted, or a cell that is not filled yet
        if isinstance(holder, dict | type):
            return (holder if isinstance(holder, dict) else vars(holder))[name]
        return getattr(holder, name)
    return None


def _class_variables(kind: type) -> Iterator[tuple[Any, str]]:
    for name, value in vars(kind).items():
        if isinstance(value, FunctionType) or not name.startswith(_CLASS_PLUMBING):
            yield kind, name


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names(inner)


def _bytes(x: Tensor) -> bytes:
    return x.detach().cpu().to_dense().reshape(-1).contiguous().view(torch.uint8).numpy().tobytes()
