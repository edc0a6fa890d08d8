"""Which code may be replayed from a tape.

A tape runs Python once, so it would freeze a counter, a schedule or a branch. It therefore serves
only our own code as it was tested, and code that its author has marked `@replayable`.

After an edit to algorithms/ or parts/ that the tests accept, `python -m trunclab.fast.trust`
vouches for it again.
"""

import hashlib
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

Code = TypeVar("Code")
PACKAGE, FOLDERS = Path(__file__).parents[1], ("algorithms", "parts")
VOUCHED = Path(__file__).with_name("vouched.json")
_definitions: dict[str, Any] = {}


def replayable(code: Code) -> Code:
    """Mark a function or class whose torch operations are the same at every call. It is checked."""
    code.is_replayable = True  # type: ignore[attr-defined]
    return code


def is_marked(code: Any) -> bool:
    return getattr(code, "__dict__", {}).get("is_replayable", False)  # subclasses do not inherit it


def remember_definitions() -> None:
    _definitions.update(_live_definitions())


def edits() -> list[str]:
    """Our files that differ from those vouched for, and what was replaced in this process."""
    vouched = json.loads(VOUCHED.read_bytes())
    files = [name for name, digest in _digests().items() if vouched.get(name) != digest]
    return [*files, *replaced()]


def replaced() -> dict[str, Any]:
    live = _live_definitions()
    return {name: code for name, code in live if _definitions.get(name, code) is not code}


def _digests() -> dict[str, str]:
    paths = sorted(path for folder in FOLDERS for path in (PACKAGE / folder).glob("*.py"))
    return {
        f"{path.parent.name}/{path.name}": hashlib.sha256(
            path.read_bytes().replace(b"\r\n", b"\n")
        ).hexdigest()[:16]
        for path in paths
    }


def _live_definitions() -> Iterator[tuple[str, Any]]:
    prefixes = tuple(f"trunclab.{folder}." for folder in FOLDERS)
    for module in [name for name in sys.modules if name.startswith(prefixes)]:
        for name, value in vars(sys.modules[module]).items():
            if callable(value):
                yield f"{module}.{name}", value
            if isinstance(value, type) and value.__module__ == module:
                yield from ((f"{module}.{name}.{key}", each) for key, each in vars(value).items())


if __name__ == "__main__":
    VOUCHED.write_text(json.dumps(_digests(), indent=2) + "\n")
