"""What should an agent learn when a time limit cuts its episode short?"""

from importlib import import_module
from typing import Any

from trunclab import imports  # noqa: F401
from trunclab.errors import UPGRADE

# Imported on first use, so that a report needs no torch and `--help` answers at once.
_HOMES = {
    "Agent": "trunclab.algorithms.agent",
    "Config": "trunclab.config.schema",
    "Mode": "trunclab.truncation",
    "TrunclabError": "trunclab.errors",
    "check": "trunclab.audit.summary",
    "compare": "trunclab.analysis.external",
    "load_config": "trunclab.config.presets",
    "load_policy": "trunclab.training.policy",
    "load_study": "trunclab.results.load",
    "load_table": "trunclab.results.load",
    "make_config": "trunclab.config.presets",
    "report": "trunclab.analysis.report",
    "run_probe": "trunclab.probe.launch",
    "train": "trunclab.study.study",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name == "replayable":
        raise AttributeError(f"trunclab.replayable is gone. {UPGRADE}")
    if name not in _HOMES:
        raise AttributeError(f"module 'trunclab' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
