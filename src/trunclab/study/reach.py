"""The code that settings reach: modules by their imports, a notebook's objects by their use."""

import ast
import dis
import hashlib
import inspect
import re
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache, partial
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

# Their versions are recorded instead.
LIBRARIES = ("trunclab", "torch", "gymnasium", "numpy", "numba", "hydra-core", "tensorboard")
_STANDARD = Path(sysconfig.get_path("stdlib"))


def spec_of(name: str) -> ModuleSpec | None:
    """Where a module is, found without importing it."""
    if name in sys.modules:
        return None if name == "__main__" else getattr(sys.modules[name], "__spec__", None)
    parent = name.rpartition(".")[0]
    if not parent:
        return find_spec(name) if name else None
    folders = getattr(spec_of(parent), "submodule_search_locations", None)
    with suppress(KeyError):  # a namespace package inside one that is not imported
        return PathFinder.find_spec(name, folders) if folders else None
    return ModuleSpec(name, None, is_package=True)


def file_of(name: str) -> Path | None:
    spec = spec_of(name)
    return Path(str(spec.origin)) if spec and spec.has_location else None


def is_installed(file: Path) -> bool:
    return bool({"site-packages", "dist-packages"} & {*file.parts})


def local_file(name: str) -> Path | None:
    """A module's file, if it is the user's own: neither Python's nor installed."""
    file = None if name.partition(".")[0] in LIBRARIES else file_of(name)
    return file if file and not is_installed(file) and _STANDARD not in file.parents else None


def local_modules(roots: set[str]) -> dict[str, Path]:
    """The user's modules that `roots` reach, each after those that it imports."""
    found: dict[str, Path] = {}
    seen = set()

    def visit(name: str) -> None:
        if name and name not in seen:
            seen.add(name)
            if file := local_file(name):
                for imported in _imports(name, file):
                    visit(imported)
                found[name] = file
            visit(name.rpartition(".")[0])

    for root in sorted(roots):
        visit(root)
    return found


def _imports(name: str, file: Path) -> Iterator[str]:
    package = name if file.stem == "__init__" else name.rpartition(".")[0]
    for imported in _written_imports(file.read_bytes()) if file.is_file() else ():
        with suppress(ImportError):  # a relative import with no package
            yield resolve_name(imported, package)
    # What `importlib` brought in. A package also holds whatever parts anyone has imported.
    held = vars(sys.modules[name]).values() if name in sys.modules else ()
    names = [each.__name__ for each in held if isinstance(each, ModuleType)]
    yield from (each for each in names if not each.startswith(f"{name}."))


@lru_cache(maxsize=1024)
def _written_imports(source: bytes) -> list[str]:
    """Also those inside functions, which may not have run yet."""
    names: list[str] = []
    with suppress(SyntaxError, ValueError):  # compiled code, or an error that its import will show
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                names += (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                base = "." * node.level + (f"{node.module}." if node.module else "")
                names += (base + alias.name for alias in node.names)  # and so its module too
    return names


class Outline:
    """An object in words that change whenever its behaviour can.

    A script's or a notebook's file holds much else, such as the number of seeds, so its functions
    and classes are followed one by one. Those of other modules are only named.
    """

    def __init__(self, root: Any) -> None:
        self.modules: set[str] = set()
        self.borrowed: list[Any] = []  # the functions and classes of those modules
        self._seen: dict[int, Any] = {}
        self.text = self._of(root)

    def _of(self, value: Any) -> str:
        if value is None or isinstance(value, str | bytes | int | float | complex):
            return repr(value)
        if type(value).__name__ == "lazy_import":  # Python 3.15 has not needed it yet
            with suppress(ImportError):
                return self._of(value.resolve())
        if isinstance(value, ModuleType):
            self.modules.add(value.__name__)
            return value.__name__
        if isinstance(value, set | frozenset):
            return str(sorted(map(self._of, value)))
        if isinstance(value, tuple):  # Python shares equal ones at will, so they are not marked
            return f"({','.join(map(self._of, value))})"
        if id(value) in self._seen:
            return "again"
        self._seen[id(value)] = value
        return f"{type(value).__name__}{self._of(tuple(self._parts(value)))}"

    def _parts(self, value: Any) -> Iterator[Any]:
        if isinstance(value, FunctionType | type):
            yield from self._definition(value)
        elif isinstance(value, CodeType):
            yield value.co_code, value.co_consts, value.co_names
        elif isinstance(value, partial):
            yield value.func, value.args, value.keywords
        elif isinstance(value, MethodType):
            yield value.__func__, value.__self__
        elif isinstance(value, property):
            yield value.fget, value.fset
        elif hasattr(type(value), "__get__") and hasattr(value, "__wrapped__"):
            yield value.__wrapped__  # a static or class method, or a cached or compiled function
        elif isinstance(value, Mapping):
            yield from value.items()
        elif isinstance(value, list):
            yield from value
        elif hasattr(value, "__array__"):
            yield _without_addresses(value), hashlib.sha256(_raw(value)).digest()
        elif _is_live(type(value).__module__) or local_file(type(value).__module__):
            yield type(value), getattr(value, "__dict__", None)
        else:
            yield _without_addresses(value)

    def _definition(self, value: Any) -> Iterator[Any]:
        yield value.__qualname__
        is_live = _is_live(value.__module__)
        if not is_live:
            self.modules.add(value.__module__)
            self.borrowed.append(value)
        if isinstance(value, FunctionType):
            for cell in value.__closure__ or ():
                with suppress(ValueError):  # not filled yet
                    yield cell.cell_contents
            if is_live:
                yield value.__code__, value.__defaults__, value.__kwdefaults__
                yield from self._globals(value.__code__, value.__globals__)
        elif is_live:
            yield value.__bases__
            for name, member in vars(value).items():
                if not name.startswith("__") or inspect.isfunction(member):
                    yield name, member

    def _globals(self, code: CodeType, values: Mapping[str, Any]) -> Iterator[Any]:
        for step in dis.get_instructions(code):
            if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                yield values.get(step.argval)
            elif step.opname == "IMPORT_NAME":
                self.modules |= {step.argval, *(f"{step.argval}.{n}" for n in code.co_names)}
            elif isinstance(step.argval, CodeType):
                yield from self._globals(step.argval, values)


def _without_addresses(value: Any) -> str:
    return re.sub("0x[0-9a-fA-F]+", "", repr(value))


def _raw(array: Any) -> bytes:
    """What `repr` abridges."""
    with suppress(Exception):
        return np.asarray(array, float).tobytes()
    return b""


def _is_live(module: Any) -> bool:
    """Whether it has no file to stand for it."""
    return spec_of(str(module)) is None
