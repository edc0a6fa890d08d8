"""atlas.yaml, spelled out as studies."""

from dataclasses import dataclass, replace
from pathlib import Path

import yaml

DESIGN = yaml.safe_load(Path(__file__).with_name("atlas.yaml").read_bytes())
TASKS = DESIGN["tasks"]


@dataclass(frozen=True)
class Study:
    task: str
    algo: str
    limit: int
    modes: str
    max_seeds: int
    words: str = ""
    change: str = ""  # what a sweep alters, besides the limit

    @property
    def name(self) -> str:
        return "-".join(filter(None, [self.task, self.algo, str(self.limit), self.change]))

    @property
    def span(self) -> float:
        random, trained = TASKS[self.task]["span"]
        return trained - random

    @property
    def overrides(self) -> list[str]:
        task = TASKS[self.task]
        return (
            f"{task['words']} algo={self.algo} {self.words} {self.change} "
            f"truncation_mode={','.join(DESIGN['modes'][self.modes])} "
            f"env.time_limit={self.limit} eval.time_limit={task['limits'][0]} eval.every=null "
            f"seeds=auto max_seeds={self.max_seeds} claims=performance "
            f"margin={DESIGN['margin'] * self.span:.6g}"
        ).split()


def studies() -> list[Study]:
    """Those that form the rule come first."""
    found = [
        Study(limit=limit, **entry)
        for entry in DESIGN["map"]
        for limit in TASKS[entry["task"]]["limits"]
    ]
    named = {study.name: study for study in found}
    for sweep in DESIGN["sweeps"]:
        base = replace(named["{task}-{algo}-{limit}".format(**sweep)], modes="two")
        for key, values in sweep["vary"].items():
            found += [
                replace(base, limit=value)
                if key == "env.time_limit"
                else replace(base, change=f"{key}={value}")
                for value in values
            ]
    return sorted(found, key=lambda study: TASKS[study.task]["role"] == "test")
