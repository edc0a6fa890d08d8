"""The algorithms, a file each. `algo.agent=NAME` is the agent that NAME.py defines."""

import pkgutil
from functools import cache
from importlib import import_module

from trunclab.algorithms.agent import Agent


@cache
def stock_agents() -> dict[str, type[Agent]]:
    names = [each.name for each in pkgutil.iter_modules(__path__) if each.name != "agent"]
    return {
        name: value
        for name in names
        for value in vars(import_module(f"{__name__}.{name}")).values()
        if isinstance(value, type) and issubclass(value, Agent)
        if value.__module__ == f"{__name__}.{name}"
    }
