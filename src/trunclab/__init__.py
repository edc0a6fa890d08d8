"""What should an agent learn when a time limit cuts its episode short?"""

from importlib import import_module
from typing import Any

from trunclab import imports  # noqa: F401

# Imported on first use, so that a report needs no torch and `--help` answers at once.
_HOMES = {
    "Agent": "trunclab.parts",
    "Config": "trunclab.config",
    "Mode": "trunclab.truncation",
    "TrunclabError": "trunclab.errors",
    "check": "trunclab.audit.summary",
    "compare": "trunclab.analysis.external",
    "load_config": "trunclab.presets",
    "load_policy": "trunclab.run.policy",
    "load_study": "trunclab.results.load",
    "load_table": "trunclab.results.load",
    "make_config": "trunclab.presets",
    "replayable": "trunclab.fast.trust",
    "report": "trunclab.analysis.report",
    "run_probe": "trunclab.probe.launch",
    "train": "trunclab.study.study",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'trunclab' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
