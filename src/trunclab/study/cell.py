"""A cell that was checked against its environment, and the records of its runs."""

import math
import platform
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.metadata import version
from itertools import pairwise
from pathlib import Path
from typing import Any

import yaml

from trunclab.config.schema import Config
from trunclab.envs.describe import assumption, settled
from trunclab.envs.spaces import Spaces
from trunclab.errors import TrunclabError
from trunclab.imports import noting_files
from trunclab.results import files
from trunclab.results.files import WRITTEN
from trunclab.study.memory import BYTES_PER_WEIGHT, require_room
from trunclab.study.provenance import (
    Fingerprints,
    fingerprints,
    of_data,
    opened_by,
    refresh,
)
from trunclab.study.reach import LIBRARIES


@dataclass(frozen=True)
class Cell:
    config: Config  # with the time limit that is in force
    spaces: Spaces
    bytes_per_seed: int
    threshold: float | None
    source: Fingerprints

    @classmethod
    def checked(cls, config: Config, known: dict[str, Any] | None = None) -> Cell:
        """Raise now whatever would otherwise go wrong once training has begun."""
        refresh(config)
        with noting_files(opened_by(config)):
            config, task = settled(config, known)
        source = fingerprints(config, task.modules)
        widths = pairwise(config.algo.hidden if not config.algo.network else ())
        require_room(BYTES_PER_WEIGHT * sum(a * b for a, b in widths), "cpu")  # before any is built
        from trunclab.training.launch import check, say_once  # late, as it imports torch

        config, spaces, size = check(config, task.spaces)
        if assumed := assumption(spaces, config.env):
            say_once(f"{assumed}.")
        return cls(config, spaces, size, task.threshold, source)

    @cached_property
    def name(self) -> str:
        return self.config.cell

    @cached_property
    def settings_yaml(self) -> str:
        return yaml.safe_dump(self.config.settings, sort_keys=False)


def checked_cells(configs: Iterable[Config]) -> list[Cell]:
    tasks: dict[str, Any] = {}  # each is looked at once
    return [Cell.checked(config, tasks) for config in configs]


class Run:
    """One seed's folder. Whoever writes to it holds its lock, or the study's."""

    def __init__(self, cell: Cell, out: Path, seed: int) -> None:
        self.cell, self.seed = cell, seed
        self.folder = files.run_folder(out, cell.name, seed)
        self.record = files.read_run(self.folder) if (self.folder / "run.json").exists() else {}

    @property
    def is_settled(self) -> bool:
        return _is_settled(self.record)

    def final_evaluation(self) -> float:
        """The last greedy return. A failed run is worse than any other."""
        if self.record["status"] != "done":
            return -math.inf
        table = files.read_table(self.folder, "evaluations", self.record)
        return float(table.rows[-1, table.columns.index("return")])

    def queue(self) -> None:
        if not self.record:
            with files.naming(self.folder):
                self.folder.mkdir(parents=True, exist_ok=True)
            settings = f"{self.cell.settings_yaml}seed: {self.seed}\n"
            files.write_text(self.folder / "config.yaml", settings)
            self._write("queued")

    def begin(self) -> None:
        self.queue()
        kept = self.record if holds_results(self.folder, self.record) else {}
        sources = kept.get("sources", [])
        assumed = assumption(self.cell.spaces, self.cell.config.env)
        notes = kept.get("notes", [assumed] if assumed else [])
        self.record = {"sources": _extended(sources, self.cell.source), "notes": notes}
        self._write("running", versions=versions())

    def record_files(self) -> None:
        """Add to its fingerprints the files that its task has opened since it was checked."""
        if (sources := self._sources()) != self.record["sources"]:
            self._write(self.record["status"], sources=sources)

    def note(self, text: str) -> None:
        if text not in self.record["notes"]:
            self._write(self.record["status"], notes=[*self.record["notes"], text])

    def end(self, status: str, tables: Mapping[str, files.Table], **facts: Any) -> None:
        sizes = {name: files.write_table(self.folder, name, each) for name, each in tables.items()}
        rows = {name: len(each.rows) for name, each in tables.items()}
        self._write(status, rows=rows, bytes=sizes, sources=self._sources(), **facts)

    def crash(self, why: str, traceback: str) -> None:
        with suppress(TrunclabError):  # the disk may be the cause; the job reports it as well
            self._write("failed", error=why, diverged=False, traceback=traceback)

    def _sources(self) -> list[Fingerprints]:
        return _extended(self.record["sources"], of_data(opened_by(self.cell.config)))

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


def _extended(sources: list[Fingerprints], now: Fingerprints) -> list[Fingerprints]:
    """With a new entry only if something has changed."""
    last = sources[-1] if sources else {}
    written = {key: WRITTEN for key, value in (*last.items(), *now.items()) if value == WRITTEN}
    is_same = last | now | written == now | last | written
    return [*(sources[:-1] if is_same else sources), last | now | written]


def holds_results(folder: Path, record: Mapping[str, Any]) -> bool:
    """Otherwise the run would start again, and its earlier code leaves no trace."""
    return _is_settled(record) or any(folder.glob("checkpoint*"))


def was_cut_off(out: Path) -> bool:
    """Whether a process that trained there ended without a word, as one does in a crash."""
    return any(b'"status": "running"' in path.read_bytes() for path in out.glob("*/*/run.json"))


def _is_settled(record: Mapping[str, Any]) -> bool:
    """Divergence is a result too. Any other failure is tried again."""
    return record.get("status") == "done" or bool(record.get("diverged"))


@cache
def versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {name: version(name) for name in LIBRARIES}
