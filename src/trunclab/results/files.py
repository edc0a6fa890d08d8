"""The names of a run's files, atomic writes, and run.json."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from filelock import FileLock, Timeout

from trunclab.errors import TrunclabError

FORMAT = 1

# The columns of each <name>.csv.
TABLES = {
    "episodes": (
        "episode",
        "env_steps",
        "length",
        "return",
        "shaped_return",
        "terminated",
        "truncated",
    ),
    "training": (
        "round",
        "env_steps",
        "updates",
        "epsilon",
        "loss",
        "q_mean",
        "timeout_fraction",
        "sampled_timeouts",
        "stored_timeouts",
    ),
    "evaluations": (
        "round",
        "env_steps",
        "return",
        "length",
        "value_predicted",
        "value_obtained",
        "value_bias",
        "value_error",
    ),
    "values": ("state", "row", "column", "value", "action", "true_within_limit", "true_unlimited"),
}


class Table(NamedTuple):
    columns: tuple[str, ...]  # those of `TABLES`, then any metrics of the agent's own
    rows: Any  # an array of numbers


class DamagedFile(TrunclabError):
    def __init__(self, path: Path, cause: object) -> None:
        super().__init__(path, cause)

    def __str__(self) -> str:
        return "{} is damaged: {}".format(*self.args)


def run_folder(out: Path, cell: str, seed: int) -> Path:
    return out / cell / f"seed_{seed}"


def flatten(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Dotted keys, the same for every cell: lists, `kwargs` and null become text."""
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        if isinstance(value, Mapping) and key != "kwargs":
            flat |= flatten(value, f"{prefix}{key}.")
        elif isinstance(value, Mapping | list):
            flat[prefix + key] = json.dumps(value, sort_keys=True, ensure_ascii=False, default=str)
        else:
            flat[prefix + key] = value if isinstance(value, int | float | str) else str(value)
    return flat


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Name the file in write errors; "No space left on device" does not by itself."""
    try:
        yield
    except OSError as error:
        raise TrunclabError(f"cannot write {path}: {error.strerror or error}") from error


@contextmanager
def atomic(path: Path) -> Iterator[BinaryIO]:
    """Write `path` whole or not at all. The caller holds the lock on its folder."""
    partial = path.with_name(f".{path.name}.partial")
    with naming(path):
        try:
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as file:
        file.write(text.encode())


def write_table(run_dir: Path, name: str, table: Table) -> None:
    """Write <name>.csv. Twelve digits keep whole numbers whole."""
    columns, rows = table
    line = ",".join(["%.12g"] * len(columns)) + "\n"
    body = (line * len(rows) % tuple(rows.ravel().tolist())).replace("nan", "")
    write_text(run_dir / f"{name}.csv", ",".join(columns) + "\n" + body)


def write_run(run_dir: Path, record: dict[str, Any]) -> None:
    write_text(run_dir / "run.json", json.dumps({"format": FORMAT} | record, indent=2) + "\n")


def read_run(run_dir: Path) -> dict[str, Any]:
    path = run_dir / "run.json"
    try:
        record = json.loads(path.read_bytes())
        if record["format"] > FORMAT:
            raise TrunclabError(
                f"{path} has format {record['format']}, and this trunclab reads formats up to "
                f"{FORMAT}; upgrade trunclab"
            )
        if missing := {"status", "algo", "truncation_mode", "seed"} - record.keys():
            raise KeyError(*sorted(missing))
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise DamagedFile(path, f"{type(error).__name__}: {error}") from error
    return record


@contextmanager
def study_lock(out: Path) -> Iterator[None]:
    """Be the only command that writes to the study. The system frees the lock after a kill."""
    lock = FileLock(out / ".lock")
    with naming(out):
        out.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(timeout=0.5)
        except Timeout:
            raise TrunclabError(
                f"another command is working in {out}; wait for it, or choose another out"
            ) from None
    try:
        yield
    finally:
        lock.release()
