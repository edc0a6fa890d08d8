"""Finding what a setting names as `module:name`."""

import pkgutil
from typing import Any

from trunclab.errors import TrunclabError, explain


def find(key: str, name: str) -> Any:
    """The object that the setting `key` names."""
    try:
        return pkgutil.resolve_name(name)
    except Exception as error:
        raise TrunclabError(f"{key}={name} (module:name): {explain(error)}") from error


def resolve(key: str, name: str) -> Any:
    """The function or class that the setting `key` names."""
    if not callable(target := find(key, name)):
        raise TrunclabError(f"{key}={name}: must name a function or class, as module:name")
    return target
