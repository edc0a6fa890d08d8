"""Runs as `sitecustomize` in each Python that the script starts, and registers the probe's ids.

It waits for Gymnasium to be imported, as the script may first set threads or its own path.
"""

from __future__ import annotations

import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from pathlib import Path
from typing import Any

IDS = {
    "env": "TrunclabProbe-v0",
    "box_env": "TrunclabProbeBox-v0",
    "table_env": "TrunclabProbeTable-v0",
}
TASK_MODULE = "trunclab_probe_task"
LIMIT = 2  # the task's own, which cannot be imported until Gymnasium has been


class Registrar:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != "gymnasium.envs":
            return None
        spec: Any = PathFinder.find_spec(name, path)
        execute = spec.loader.exec_module

        def execute_and_register(envs: Any) -> None:
            execute(envs)
            for kind, env_id in IDS.items():
                entry = f"{TASK_MODULE}:Doors"
                envs.register(env_id, entry, max_episode_steps=LIMIT, kwargs={"kind": kind})

        spec.loader.exec_module = execute_and_register
        return spec


if __name__ == "sitecustomize":
    sys.meta_path.insert(0, Registrar())
    # This file hides any other of its name, which must still run.
    others = [folder for folder in sys.path if Path(folder) != Path(__file__).parent]
    hidden: Any = PathFinder.find_spec(__name__, others)
    if hidden:
        hidden.loader.exec_module(module_from_spec(hidden))
