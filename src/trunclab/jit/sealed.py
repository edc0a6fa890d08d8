"""Our own learner as it was released, whose Python need not run at every step and update.

Its torch calls are the same each time, and tests hold it to that; so are those of torch's layers.
An edited or patched function runs as any other code does, and so does whatever calls it.
"""

import ast
import hashlib
import json
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

PACKAGE = Path(__file__).parents[1]
SEALS = Path(__file__).with_name("seals.json")
LEARNER = ("trunclab.algorithms.", "trunclab.nn.", "trunclab.data.")
_LIBRARIES = {"trunclab", "torch", "numpy", "numba", "pydantic", *sys.stdlib_module_names}
# What an algorithm's Python passes through, besides the learner.
_STATELESS = ("torch.", "trunclab.", "namedtuple_", "contextlib.", "functools.", "collections.abc.")


def is_sealed(agent: type) -> bool:
    is_ours = agent.__module__.startswith(LEARNER)
    return is_ours and all(map(_is_unedited, _seals())) and not patches()


def observed(work: Callable[[], Any]) -> tuple[Any, bool]:
    """What `work` gives, and whether all the Python that it ran was released code."""
    if sys.getprofile():  # a profiler cannot be put back
        return work(), False
    ran = set()
    sys.setprofile(lambda frame, *_: ran.add((frame.f_globals.get("__name__"), frame.f_code)))
    try:
        result = work()
    finally:
        sys.setprofile(None)
    return result, all(_is_released(str(module), code.co_qualname) for module, code in ran)


def patches() -> dict[str, Any]:
    """What was put into the learner's modules and classes from outside, by name."""
    found = {}
    for module in [name for name in sys.modules if name.startswith(LEARNER)]:
        for name, value in vars(sys.modules[module]).items():
            is_own_class = isinstance(value, type) and value.__module__ == module
            for key, each in [("", value), *(vars(value).items() if is_own_class else ())]:
                if _is_foreign(each):
                    found[f"{module}.{name}.{key}"] = each
    return found


def digests(module: str) -> dict[str, str]:
    """Of its file, under "", and of each function and method in it, by name."""
    text = _source(module)
    found, lines, body = {"": _digest(text)}, text.split("\n"), ast.parse(text).body
    scopes = [("", body), *((f"{x.name}.", x.body) for x in body if isinstance(x, ast.ClassDef))]
    for prefix, nodes in scopes:
        for node in (each for each in nodes if isinstance(each, ast.FunctionDef)):
            first = min([node.lineno, *(each.lineno for each in node.decorator_list)])
            found[prefix + node.name] = _digest(str(lines[first - 1 : node.end_lineno]))
    return found


@cache
def _is_released(module: str, name: str) -> bool:
    if not module.startswith(LEARNER):
        return f"{module}.".startswith(_STATELESS)
    if module not in _seals() or _is_unedited(module):
        return module in _seals()
    name = name.partition(".<locals>")[0]
    return digests(module).get(name) == _seals()[module].get(name, "")


@cache
def _is_unedited(module: str) -> bool:
    return _digest(_source(module)) == _seals()[module][""]


@cache
def _seals() -> dict[str, dict[str, str]]:
    return json.loads(SEALS.read_bytes())


def _source(module: str) -> str:
    file = PACKAGE.parent / f"{module.replace('.', '/')}.py"
    return file.read_text("utf-8-sig", "replace") if file.is_file() else ""


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _is_foreign(code: Any) -> bool:
    for wrapped in ("fget", "__func__", "func"):  # by a property, a static method or a partial
        code = getattr(code, wrapped, code) if type(code).__module__ in _LIBRARIES else code
    if not callable(code):
        return False
    home = getattr(code, "__globals__", {}).get("__name__") or getattr(code, "__module__", None)
    package = str(home or "builtins").partition(".")[0]
    return package not in _LIBRARIES and not package.startswith("namedtuple_")
