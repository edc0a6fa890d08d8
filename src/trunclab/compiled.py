"""Numba's `njit`, with a cache that every edit reaches and that a read-only install can use.

Numba watches only a kernel's own file, though it compiles in the kernels and constants of others.
Its private names for caching are used only here.
"""

import hashlib
import os
import sys
import tempfile
from collections.abc import Iterator
from enum import EnumMeta
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from numba import njit
from numba.core.caching import CacheImpl, InTreeCacheLocator

__all__ = ["njit"]
_NUMBAS_OWN: list[Any] = list(CacheImpl._locator_classes)


class _Locator(InTreeCacheLocator):
    """Uses Numba's places, then the user's own folder among the temporary files."""

    @classmethod
    def from_function(cls, function: Any, file: str) -> Any:
        if not _is_ours(module := sys.modules.get(function.__module__)):
            return None
        usual = (each.from_function(function, file) for each in _NUMBAS_OWN)
        locator: Any = next(filter(None, usual), None) or cls(function, file)
        stamp = hashlib.sha256(b"".join(_ingredients(module, set()))).digest()
        locator.get_source_stamp = lambda: stamp
        return locator

    def get_cache_path(self) -> str:
        # On Windows each user has a temporary folder, and every file's owner reads as 0.
        user = 0 if sys.platform == "win32" else os.getuid()
        folder = Path(tempfile.gettempdir(), f"trunclab-{user}")
        folder.mkdir(mode=0o700, exist_ok=True)
        if folder.lstat().st_uid != user:  # a cache is code
            raise PermissionError(f"{folder} belongs to someone else; set NUMBA_CACHE_DIR")
        return str(folder / self.get_suitable_cache_subpath(self._py_file))


def _ingredients(module: Any, seen: set[ModuleType]) -> Iterator[bytes]:
    """A module's source, that of the modules whose kernels it uses, and the constants it sees."""
    seen.add(module)
    yield Path(module.__file__).read_bytes()
    for value in list(vars(module).values()):
        if isinstance(value, EnumMeta):
            value = tuple(each.value for each in value)  # type: ignore[var-annotated]
        if _is_constant(value):
            yield repr(value).encode()
        elif _is_ours(home := _home_of_kernel(value)) and home not in seen:
            yield from _ingredients(home, seen)


def _home_of_kernel(value: Any) -> Any:
    if isinstance(value, ModuleType):
        return value
    is_numbas = type(value).__module__.startswith("numba.")
    return sys.modules.get(getattr(value, "__module__", "")) if is_numbas else None


def _is_constant(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_constant, value))
    return isinstance(value, int | float | np.number | np.dtype)


def _is_ours(module: Any) -> bool:
    return getattr(module, "__name__", "").startswith("trunclab.")


CacheImpl._locator_classes.insert(0, _Locator)
