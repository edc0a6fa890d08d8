"""Read a stored study into pandas frames. Nothing that its files name is imported or run."""

import re
import warnings
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import yaml

from trunclab.errors import TrunclabError
from trunclab.results.files import TABLES, DamagedFile, flatten, read_run

KEYS = ["cell", "algo", "truncation_mode", "seed"]
FACTS = ["status", "rounds", "env_steps", "updates", "threshold", "error", "diverged", "notes"]
WHOLE = {"episode", "round", "env_steps", "updates", "terminated", "truncated", "state", "action"}


class Study(NamedTuple):
    runs: pd.DataFrame  # a row a run: its keys, run.json's facts, `path`, and a column a setting
    episodes: pd.DataFrame  # every run's episodes.csv, after its keys


def load_study(out: str | Path) -> Study:
    """A run with a damaged file gets the status `damaged`, and a warning names the file."""
    return Study(*_load_and_warn(out, "episodes"))


def load_table(out: str | Path, name: str) -> pd.DataFrame:
    """Every run's `training`, `evaluations` or `values` table."""
    if name not in TABLES:
        raise TrunclabError(f"there is no table {name}; the tables are {', '.join(TABLES)}")
    return _load_and_warn(out, name)[1]


def _load_and_warn(out: str | Path, name: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    runs, tables = load_tables(out, [name])
    for error in runs.error[runs.status == "damaged"]:
        warnings.warn(error, stacklevel=3)
    return runs, tables[name]


def load_tables(out: str | Path, names: list[str]) -> tuple[pd.DataFrame, dict[str, pd.DataFrame]]:
    records = []
    arrays: dict[str, list[Any]] = {name: [] for name in names}
    for folder in _run_folders(Path(out).expanduser()):
        record: dict[str, Any] = {"cell": folder.parent.name, "seed": int(folder.name[5:])}
        own = {}
        try:
            record = read_run(folder) | record
            record |= _settings(folder / "config.yaml")
            counts = record.get("rows", {})
            own = {name: _table(folder, name, counts[name]) for name in names if name in counts}
        except DamagedFile as error:
            record |= {"status": "damaged", "error": str(error)}
        records.append(record | {"path": str(folder)})
        for name in names:
            arrays[name].append(own.get(name, np.zeros((0, len(TABLES[name])))))

    runs = pd.DataFrame(records)
    runs = runs.reindex(columns=list(dict.fromkeys([*KEYS, *FACTS, "sources", *runs.columns])))
    runs["diverged"] = runs.diverged.eq(True)
    return runs, {name: _stacked(runs, name, arrays[name]) for name in names}


def setting_columns(runs: pd.DataFrame) -> list[str]:
    return [column for column in runs.columns if "." in column or column == "device"]


def _run_folders(out: Path) -> list[Path]:
    folders = [path for path in out.glob("*/seed_*/") if re.fullmatch(r"seed_\d+", path.name)]
    if not folders:
        inner = next(out.glob("*/*/seed_*/"), None)
        hint = f"; name one study, such as {inner.parents[1]}" if inner else ""
        raise TrunclabError(f"{out} holds no runs (folders like <cell>/seed_0){hint}")
    return sorted(folders, key=lambda path: (path.parent.name, int(path.name[5:])))


def _settings(path: Path) -> dict[str, Any]:
    try:
        return _parsed(re.sub(rb"(?m)^seed:.*$", b"", path.read_bytes()))
    except (OSError, yaml.YAMLError, AttributeError, KeyError) as error:
        raise DamagedFile(path, " ".join(f"{type(error).__name__}: {error}".split())) from error


@lru_cache(maxsize=8)  # a cell's runs differ only in the seed, and YAML is slow to parse
def _parsed(text: bytes) -> dict[str, Any]:
    settings = flatten(yaml.safe_load(text))
    for needed in ("env.id", "train.rounds", "train.collect", "device"):
        if needed not in settings:
            raise KeyError(needed)
    return settings


def _table(folder: Path, name: str, rows: int) -> Any:
    path = folder / f"{name}.csv"
    try:
        table = pd.read_csv(path, dtype=float)
        if list(table.columns) != list(TABLES[name]):
            table = table.rename(columns=lambda column: column.strip().lower())[list(TABLES[name])]
        values = table.to_numpy()
        values = values[~np.isnan(values).all(axis=1)]
    except (OSError, ValueError, KeyError) as error:
        raise DamagedFile(path, f"{type(error).__name__}: {error}") from error
    if len(values) != rows:
        raise DamagedFile(path, f"it has {len(values)} rows, not {rows}")
    if np.isnan(values[:, [column in WHOLE for column in TABLES[name]]]).any():
        raise DamagedFile(path, "a row is incomplete")
    return values


def _stacked(runs: pd.DataFrame, name: str, arrays: list[Any]) -> pd.DataFrame:
    owner = np.repeat(np.arange(len(runs)), [len(array) for array in arrays])
    table = pd.DataFrame(np.concatenate(arrays), columns=list(TABLES[name]))
    whole = WHOLE | ({"length"} if name == "episodes" else set())
    table = table.astype({column: int for column in table.columns if column in whole})
    return pd.concat([runs[KEYS].iloc[owner].reset_index(drop=True), table], axis=1)
