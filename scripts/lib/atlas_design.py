"""atlas.yaml, spelled out as studies."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import yaml

DESIGN = yaml.safe_load(Path(__file__).with_name("atlas.yaml").read_bytes())
TASKS = DESIGN["tasks"]


@dataclass(frozen=True)
class Study:
    part: str
    task: str
    algo: str
    limit: int
    modes: str = "two"
    seeds: int | str = "auto"
    max_seeds: int | None = None
    words: str = ""
    change: str = ""  # what tells it from others of the same task, algorithm and limit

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
        words = (
            f"{task['words']} algo={self.algo} {self.words} "
            f"truncation_mode={','.join(DESIGN['modes'][self.modes])} "
            f"env.time_limit={self.limit} eval.time_limit={task['limits'][0]} "
            f"seeds={self.seeds} claims=performance margin={DESIGN['margin'] * self.span:.6g}"
        ).split()
        words += [f"max_seeds={self.max_seeds}"] * bool(self.max_seeds)
        return words + ["eval.every=0.25"] * ("eval.every=null" not in words)


def studies() -> list[Study]:
    """Those that form the forecast come first."""
    found = [
        study
        for part, entries in DESIGN["parts"].items()
        for entry in entries
        for study in _spelled_out(part, **entry)
    ]
    roles = ["form", "none", "test"]
    return sorted(found, key=lambda study: roles.index(TASKS[study.task]["role"]))


def _spelled_out(
    part: str, task: str, limits=(), words="", changes=None, offsets=(), gamma=None, **same
) -> Iterator[Study]:
    discount = f"gamma{gamma}-" * bool(gamma)
    changes = changes or {
        f"{discount}offset{offset:+g}": f"+reward.kwargs.offset={offset}"
        + f" train.gamma={gamma}" * bool(gamma)
        for offset in offsets
    }
    for limit, change in product(limits or TASKS[task]["limits"], changes or [""]):
        own = f"{words} {changes.get(change, '')}"
        yield Study(part, task, limit=limit, words=own, change=change, **same)
