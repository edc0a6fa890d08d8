"""Our own learner as it was released, whose Python need not run at every step and update.

Its torch calls are the same each time, and tests hold it to that. After an edit or a patch it runs
as any other code does.
"""

import hashlib
import json
import sys
from functools import cache
from pathlib import Path
from typing import Any

PACKAGE = Path(__file__).parents[1]
SEALS = Path(__file__).with_name("seals.json")
LEARNER = ("trunclab.algorithms.", "trunclab.nn.", "trunclab.data.")
_LIBRARIES = {"trunclab", "torch", "numpy", "numba", "pydantic", *sys.stdlib_module_names}


def is_sealed(agent: type) -> bool:
    return agent.__module__ in _sealed_modules() and not patches()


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


def digest(file: Path) -> str:
    return hashlib.sha256(file.read_bytes().replace(b"\r\n", b"\n")).hexdigest()[:16]


@cache
def _sealed_modules() -> set[str]:
    seals = json.loads(SEALS.read_bytes())
    if not all(
        (PACKAGE / name).is_file() and digest(PACKAGE / name) == seals[name] for name in seals
    ):
        return set()
    return {"trunclab." + name.removesuffix(".py").replace("/", ".") for name in seals}


def _is_foreign(code: Any) -> bool:
    for wrapped in ("fget", "__func__", "func"):  # by a property, a static method or a partial
        code = getattr(code, wrapped, code) if type(code).__module__ in _LIBRARIES else code
    if not callable(code):
        return False
    home = getattr(code, "__globals__", {}).get("__name__") or getattr(code, "__module__", None)
    package = str(home or "builtins").partition(".")[0]
    return package not in _LIBRARIES and not package.startswith("namedtuple_")
