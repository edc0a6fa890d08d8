"""What a worker that starts afresh must be told, where a forked one would inherit it."""

import io
import logging
import pickle
import re
import sys
from functools import cache
from importlib import import_module
from typing import Any

import cloudpickle
import gymnasium as gym

from trunclab.study.cell import Cell
from trunclab.study.provenance import require_same


class _MainGlobals(dict[str, Any]):
    """Unpickles as those of `__main__`, where generators are looked for to be seeded."""

    def __reduce__(self) -> Any:
        return _main_globals, ()


def _main_globals() -> dict[str, Any]:
    return vars(sys.modules["__main__"])


def packed(cell: Cell) -> bytes:
    """The cell, its task's registration, what it names in `__main__`, and its modules' scalars."""
    env_id = (cell.config.env.id or "").rpartition(":")[2]
    specs = {k: v for k, v in gym.registry.items() if env_id in (k, k.rpartition("-v")[0] or k)}
    main = _main_globals()
    named = re.findall(r"__main__[:.](\w+)", repr((cell.config, specs)))
    values = {"__main__": {name: main[name] for name in named if name in main}}
    for module in cell.source.keys() & sys.modules.keys() - {"trunclab"}:
        values[module] = {
            name: value
            for name, value in vars(sys.modules[module]).items()
            if isinstance(value, int | float | str) and not name.startswith("__")
        }
    pickler = cloudpickle.Pickler(file := io.BytesIO())
    pickler.globals_ref[id(main)] = _MainGlobals()
    pickler.dump((cell, specs, values))
    return file.getvalue()


@cache
def unpack(package: bytes) -> None:
    """Raises unless this process then has the caller's code, which a patch or an edit prevents."""
    cell, specs, values = pickle.loads(package)
    for module, attributes in values.items():
        vars(import_module(module)).update(attributes)
    gym.registry.update(specs)
    logging.disable(logging.WARNING)  # the caller has given the check's notes
    try:
        source = Cell.checked(cell.config).source
    finally:
        logging.disable(logging.NOTSET)
    imported = {k: v for k, v in source.items() if not k.startswith(("__main__", "env.id="))}
    require_same(imported, cell.source, "it was imported")
