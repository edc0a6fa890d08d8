"""A cell that was checked against its environment, and the records of its runs."""

import csv
import hashlib
import math
import platform
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

import yaml

import trunclab
from trunclab.architecture import Architecture
from trunclab.config import Config
from trunclab.envs.describe import settled
from trunclab.errors import TrunclabError
from trunclab.plugins import resolve
from trunclab.results import files

Fingerprints = dict[str, str]  # by module
LIBRARIES = ("trunclab", "torch", "gymnasium", "numpy", "numba", "hydra-core", "tensorboard")


@dataclass(frozen=True)
class Cell:
    config: Config  # with the time limit that is in force
    architecture: Architecture
    threshold: float | None
    source: Fingerprints

    @classmethod
    def checked(cls, config: Config) -> "Cell":
        """Raise now whatever would otherwise go wrong once training has begun."""
        config, task = settled(config)
        named = [config.reward.function, config.env.factory]
        named += [wrapper.function for wrapper in config.env.wrappers]
        modules = {getattr(resolve("", name), "__module__", "") for name in named if name}
        source = _fingerprints(task.modules | modules)
        return cls(config, Architecture.of(config, task.spaces), task.threshold, source)

    @cached_property
    def name(self) -> str:
        return self.config.cell

    @cached_property
    def settings_yaml(self) -> str:
        return yaml.safe_dump(self.config.settings, sort_keys=False)

    def config_for(self, seeds: Sequence[int]) -> Config:
        return replace(self.config, seeds=tuple(seeds))

    def require_same_source(
        self, records: Iterable[tuple[Path, Mapping[str, Any]]], trains: bool = True
    ) -> None:
        """Refuse to add to runs that other code made, or to pass them off as a changed task's."""
        own = {name: each for name, each in self.source.items() if trains or name != "trunclab"}
        for folder, record in () if self.config.allow_source_change else records:
            for source in record.get("sources", [])[-1:]:
                if changed := [m for m in source if own.get(m, source[m]) != source[m]]:
                    raise TrunclabError(
                        f"the source code of {', '.join(changed)} has changed since {folder} was "
                        "trained.\nUse a new out, or add allow_source_change=true to mix the "
                        "results knowingly."
                    )


class Run:
    """One seed's folder. Whoever writes to it holds its lock, or the study's."""

    def __init__(self, cell: Cell, out: Path, seed: int) -> None:
        self.cell, self.seed = cell, seed
        self.folder = files.run_folder(out, cell.name, seed)
        self.record = files.read_run(self.folder) if (self.folder / "run.json").exists() else {}

    @property
    def is_settled(self) -> bool:
        """Divergence is a result too. Any other failure is tried again."""
        return self.record.get("status") == "done" or bool(self.record.get("diverged"))

    def final_evaluation(self) -> float:
        """The last greedy return. A failed run is worse than any other."""
        if self.record["status"] != "done":
            return -math.inf
        with (self.folder / "evaluations.csv").open(encoding="utf-8-sig") as file:
            return float(list(csv.DictReader(file))[-1]["return"])

    def queue(self) -> None:
        if not self.record:
            with files.naming(self.folder):
                self.folder.mkdir(parents=True, exist_ok=True)
            settings = f"{self.cell.settings_yaml}seed: {self.seed}\n"
            files.write_text(self.folder / "config.yaml", settings)
            self._write("queued")

    def begin(self) -> None:
        self.queue()
        sources = self.record.get("sources", [])
        if sources[-1:] != [self.cell.source]:
            sources = [*sources, self.cell.source]
        self.record = {"sources": sources, "notes": self.record.get("notes", [])}
        self._write("running", versions=_versions())

    def note(self, text: str) -> None:
        if text not in self.record["notes"]:
            self._write(self.record["status"], notes=[*self.record["notes"], text])

    def end(self, status: str, tables: Mapping[str, files.Table], **facts: Any) -> None:
        for name, table in tables.items():
            files.write_table(self.folder, name, table)
        self._write(status, rows={name: len(each.rows) for name, each in tables.items()}, **facts)

    def crash(self, why: str, traceback: str) -> None:
        with suppress(TrunclabError):  # the disk may be the cause; the job reports it as well
            self._write("failed", error=why, diverged=False, traceback=traceback)

    def _write(self, status: str, **facts: Any) -> None:
        config = self.cell.config
        identity = {
            "status": status,
            "algo": config.algo.name,
            "truncation_mode": config.truncation_mode,
            "seed": self.seed,
            "threshold": self.cell.threshold,
        }
        record = identity | self.record | facts | {"status": status}
        files.write_run(self.folder, record)
        self.record = record


@cache
def _versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {name: version(name) for name in LIBRARIES}


def _fingerprints(modules: Iterable[str]) -> Fingerprints:
    """Of trunclab's training code, and of the files that define the task and its reward."""
    package = Path(trunclab.__file__).parent
    own = [p for p in sorted(package.rglob("*.py")) if _trains(p)]
    paths = {"trunclab": own}
    common = {"trunclab", "gymnasium", *sys.stdlib_module_names}
    for name in sorted(modules):
        file = getattr(sys.modules.get(name), "__file__", None)
        # Of Gymnasium only the task counts; its version is recorded anyway.
        is_task = name.split(".")[0] not in common or name.startswith("gymnasium.envs.")
        if file and is_task:
            paths[name] = [Path(file)]
    return {
        name: hashlib.sha256(b"".join(map(_text, group))).hexdigest()[:16]
        for name, group in paths.items()
    }


def _text(path: Path) -> bytes:
    return path.read_bytes().replace(b"\r\n", b"\n") if path.is_file() else b""


def _trains(path: Path) -> bool:
    """Changing a figure or a command's wording must not stop a continuation."""
    return path.parent.name not in ("analysis", "audit", "cli") and path.name != "recording.py"
