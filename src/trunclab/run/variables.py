"""The variables that an agent or a user's function can reach and change.

Finding them lets any agent be checkpointed without code of its own, and lets a trial of a user's
code leave no trace in it.
"""

import copy
import inspect
import pickle
import sys
import sysconfig
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from trunclab.parts import Forward
from trunclab.parts.setup import State, Stored

NUMBERS = (bool, int, float, np.number, np.bool_)
ARRAYS = (Tensor, np.ndarray)
LONGEST_WALKED = 64  # a longer container counts as one variable
_MODULE_PLUMBING = vars(nn.Module()).keys() - {"_parameters", "_buffers", "_modules"}
_LIBRARIES = tuple(map(sysconfig.get_path, ("stdlib", "purelib", "platlib")))


class Place(NamedTuple):
    holder: Any
    key: Any

    @property
    def value(self) -> Any:
        if isinstance(self.holder, dict | list | tuple):
            return self.holder[self.key]
        return getattr(self.holder, self.key)

    def set(self, value: Any) -> None:
        if isinstance(self.holder, dict | list):
            self.holder[self.key] = value
        else:
            setattr(self.holder, self.key, value)


class Variables:
    """Those below `roots`, and how they have changed since this was made."""

    def __init__(self, roots: dict[str, Any]) -> None:
        self._roots = roots
        codes = (getattr(root, "func", root) for root in roots.values())  # inside any partial
        modules = ["__main__", *(getattr(code, "__module__", None) or "" for code in codes)]
        self._packages = {module.partition(".")[0] for module in modules} - {"trunclab", "torch"}
        places = self.places().items()
        self._first = {path: (at.value, self._digest(at.value)) for path, at in places}

    def places(self) -> dict[str, Place]:
        found: dict[str, Place] = {}
        self._namespaces: dict[str, dict[str, Any]] = {}
        pending, visited = [(name, Place(self._roots, name)) for name in self._roots], set()
        for path, place in pending:
            value = (found.setdefault(path, place)).value
            if id(value) not in visited and not isinstance(value, NUMBERS + ARRAYS):
                visited.add(id(value))
                pending += [(f"{path}/{name}", at) for name, at in self._children(path, value)]
        return found

    def changed(self) -> dict[str, Place]:
        return {
            path: place
            for path, place in self.places().items()
            if path not in self._first or self._first[path][1] != self._digest(place.value)
        }

    def python_state(self, seeds: int) -> list[str]:
        """What changed, other than an array with a row for each seed that was written in place."""
        return [
            path
            for path, at in self.changed().items()
            if not (has_rows(at.value, seeds) and at.value is self._first.get(path, [None])[0])
        ]

    def unstorable(self, changed: dict[str, Place]) -> list[str]:
        """Those that a checkpoint, which holds only arrays, cannot put back."""
        return [
            path
            for path, at in changed.items()
            if not _is_storable(at.value)
            or (path not in self._first and path.rpartition("/")[0] not in self._namespaces)
        ]

    def state(self, changed: dict[str, Place], lane: int, seeds: int) -> State:
        state = {}
        for path, place in changed.items():
            value = place.value
            kind = "tensor" if isinstance(value, Tensor) else "numpy"
            kind = "python" if type(value) in (bool, int, float) else kind
            share = "row" if has_rows(value, seeds) else "all"
            value = value[lane] if share == "row" else value
            array = value.detach().cpu().numpy() if kind == "tensor" else np.asarray(value)
            state[f"{kind} {share} {path}"] = array
        return state

    def restore(self, state: State, lane: int, seeds: int, device: str) -> None:
        places = self.places()
        for key, array in state.items():
            kind, share, path = key.split(" ", 2)
            parent, _, name = path.rpartition("/")
            place = places.get(path) or Place(self._namespaces[parent], name)
            if kind == "python" or (kind == "numpy" and share == "all" and not array.ndim):
                place.set(array.item() if kind == "python" else array[()])
                continue
            new: Any = torch.from_numpy(array) if kind == "tensor" else array
            shape = (seeds, *new.shape) if share == "row" else new.shape
            old = place.value if path in places else None
            if not (isinstance(old, ARRAYS) and (old.shape, old.dtype) == (shape, new.dtype)):
                zeros = np.zeros(shape, array.dtype)
                place.set(old := torch.from_numpy(zeros).to(device) if kind == "tensor" else zeros)
            _memory(old)[lane if share == "row" else ...] = new

    def copies(self) -> dict[str, Any]:
        """The present values, for `undo`."""
        copies = {}
        for path, (value, _) in self._first.items():
            with suppress(Exception):  # such as an open file
                if isinstance(value, dict | list | set):
                    copies[path] = copy.copy(value)
                elif self._digest(value) is not None:
                    copies[path] = copy.deepcopy(value)
        return copies

    def undo(self, copies: dict[str, Any], changed: dict[str, Place]) -> None:
        for path in changed.keys() & copies.keys():
            first, saved = self._first[path][0], copies[path]
            if isinstance(first, ARRAYS):
                _memory(first)[...] = saved
            elif isinstance(first, dict | list | set):
                first.clear()
                first.extend(saved) if isinstance(first, list) else first.update(saved)
            elif not isinstance(first, NUMBERS):
                first = saved
            with suppress(AttributeError, IndexError):  # its holder is a tuple, or has shrunk
                changed[path].set(first)
        for path in changed.keys() - self._first.keys():
            self._namespaces.get(path.rpartition("/")[0], {}).pop(changed[path].key, None)

    def _children(self, path: str, value: Any) -> Iterable[tuple[Any, Place]]:
        if isinstance(value, dict | list | tuple):
            keys = list(value) if isinstance(value, dict) else range(len(value))
            named = [key for key in keys if isinstance(key, str | int)]
            return [(key, Place(value, key)) for key in named if len(keys) <= LONGEST_WALKED]
        if isinstance(value, partial):
            return [(name, Place(value, name)) for name in ("func", "args", "keywords")]
        if isinstance(value, Stored | Forward):  # with any number that an edit keeps in it
            numbers = (name for name, each in vars(value).items() if isinstance(each, NUMBERS))
            self._namespaces[path] = own = vars(value)
            return [(name, Place(own, name)) for name in (*value.holds, *numbers)]
        if inspect.ismethod(value):
            return [(name, Place(value, name)) for name in ("__self__", "__func__")]
        if isinstance(value, ModuleType) or not (isinstance(value, nn.Module) or self._owns(value)):
            return []
        if isinstance(value, type):
            names = [name for name, each in vars(value).items() if _is_class_state(name, each)]
            return [(name, Place(value, name)) for name in (*names, "__bases__")]
        own = self._namespaces[path] = getattr(value, "__dict__", {})
        skipped = _MODULE_PLUMBING if isinstance(value, nn.Module) else ()
        attributes = [(name, Place(own, name)) for name in own if name not in skipped]
        slots = (name for name in getattr(value, "__slots__", ()) if hasattr(value, name))
        attributes += [(name, Place(value, name)) for name in slots]
        if isinstance(value, FunctionType):
            return [*attributes, *self._reached_by(value)]
        return [*attributes, ("__class__", Place(value, "__class__"))]

    def _reached_by(self, function: FunctionType) -> Iterator[tuple[str, Place]]:
        yield from ((name, Place(function, name)) for name in ("__defaults__", "__kwdefaults__"))
        cells: Iterable[CellType] = function.__closure__ or ()
        for name, cell in zip(function.__code__.co_freevars, cells, strict=True):
            with suppress(ValueError):  # an empty cell
                cell.cell_contents  # noqa: B018
                yield name, Place(cell, "cell_contents")
        names = sorted(set(_names(function.__code__)))
        for name in (name for name in names if name in function.__globals__):
            yield name, Place(function.__globals__, name)
            module = function.__globals__[name]
            if isinstance(module, ModuleType) and self._owns(module):
                own = vars(module)
                yield from ((f"{name}.{key}", Place(own, key)) for key in names if key in own)

    def _digest(self, value: Any) -> Any:
        """Differs once the value does. None for code, and for what is walked through."""
        if isinstance(value, ARRAYS):
            array = value.detach().cpu().numpy() if isinstance(value, Tensor) else value
            return array.shape, zlib.crc32(np.ascontiguousarray(array).tobytes())
        if isinstance(value, dict | list | tuple) and len(value) <= LONGEST_WALKED:
            return [repr(key) for key in value] if isinstance(value, dict) else len(value)
        if callable(value) or self._owns(value) or type(value).__module__.startswith("trunclab."):
            return None
        with suppress(Exception):
            return zlib.crc32(pickle.dumps(value))
        return None

    def _owns(self, value: Any) -> bool:
        """Is it an algorithm's or the user's, and no library's?"""
        module = (
            value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", "")
        )
        package = str(module).partition(".")[0]
        if package == "trunclab":
            return module.startswith("trunclab.algorithms.")
        file = getattr(sys.modules.get(package), "__file__", None)
        return package in self._packages or bool(file and not file.startswith(_LIBRARIES))


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names(inner)


def _is_class_state(name: str, value: Any) -> bool:
    return isinstance(value, FunctionType) or not name.startswith(("__", "_abc_"))


def has_rows(value: Any, seeds: int) -> bool:
    return isinstance(value, ARRAYS) and value.shape[:1] == (seeds,)


def _is_storable(value: Any) -> bool:
    return isinstance(value, NUMBERS + ARRAYS) and getattr(value, "dtype", None) != np.dtype(object)


def _memory(array: Any) -> Any:
    return array.detach() if isinstance(array, Tensor) else array
