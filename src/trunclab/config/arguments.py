"""From the `kwargs` of a setting, which are plain data, to the arguments of a call."""

import inspect
import re
from annotationlib import Format
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from trunclab.errors import TrunclabError

# It stays in a Config unresolved, so that a cell's seeds share their settings.
SEED = "${seed}"


def signature(target: Any) -> inspect.Signature:
    """An annotation may name what is imported only for a type checker."""
    return inspect.signature(target, annotation_format=Format.FORWARDREF)


def keywords(target: Any, kwargs: Mapping[str, Any], seed: int | None) -> dict[str, Any]:
    """A fresh copy of `kwargs` for `target`, with tuples and the run's seed put in.

    YAML has no tuples. `{tuple: [1, 2]}` is one, and so is a list where `target` asks for one.
    """
    made = {name: _made(value, seed) for name, value in kwargs.items()}
    with suppress(TypeError, ValueError):  # it has no signature
        for name, parameter in signature(target).parameters.items():
            if isinstance(made.get(name), list) and _wants_tuple(parameter):
                made[name] = tuple(made[name])
    return made


def merged(below: Any, above: Any) -> Any:
    """As Hydra merges: dicts key by key, and anything else by replacing it."""
    if not (isinstance(below, dict) and isinstance(above, dict)):
        return above
    return below | {key: merged(below.get(key), value) for key, value in above.items()}


def as_data(value: Any) -> Any:
    """Write Python's tuples so that they survive in YAML."""
    if isinstance(value, Mapping):
        return {key: as_data(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        items = [as_data(each) for each in value]
        return {"tuple": items} if isinstance(value, tuple) else items
    return value


def _made(value: Any, seed: int | None) -> Any:
    if isinstance(value, list):
        return [_made(each, seed) for each in value]
    if isinstance(value, Mapping):
        made = {key: _made(each, seed) for key, each in value.items()}
        is_tuple = list(made) == ["tuple"] and isinstance(made["tuple"], list)
        return tuple(made["tuple"]) if is_tuple else made
    if isinstance(value, str) and SEED in value:
        if seed is None:
            raise TrunclabError(f"{value}: these kwargs serve many seeds, so {SEED} has no value")
        return seed if value == SEED else value.replace(SEED, str(seed))
    return value


def _wants_tuple(parameter: inspect.Parameter) -> bool:
    kinds = re.findall(r"\b(tuple|list)\b", str(parameter.annotation).lower())
    return isinstance(parameter.default, tuple) or kinds[:1] == ["tuple"]
