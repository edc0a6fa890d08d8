"""Read a stored study into pandas frames. Nothing that its files name is imported or run."""

import re
import warnings
import zipfile
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import yaml

from trunclab.config.presets import stored_config
from trunclab.errors import TrunclabError
from trunclab.results.files import (
    RUN_KEYS,
    TABLES,
    WHOLE,
    DamagedFile,
    Table,
    flatten,
    read_run,
    read_table,
    whole_lines,
)

FACTS = [
    *("status", "rounds", "env_steps", "updates", "threshold", "error", "diverged", "notes"),
    *("random_return", "random_return_se", "random_training_return", "endings", "timeouts"),
]
NO_MODEL = "is missing or damaged"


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
    for note in runs.notes.explode().dropna():
        if note.endswith(NO_MODEL):
            warnings.warn(note, stacklevel=3)
    return runs, tables[name]


def load_tables(out: str | Path, names: list[str]) -> tuple[pd.DataFrame, dict[str, pd.DataFrame]]:
    records = []
    tables: dict[str, list[Table]] = {name: [] for name in names}
    for folder in run_folders(Path(out).expanduser()):
        record: dict[str, Any] = {"cell": folder.parent.name, "seed": int(folder.name[5:])}
        own = {}
        try:
            record = read_run(folder) | record
            record |= _settings(folder / "config.yaml")
            own = _tables(folder, record, names)
            if record["status"] == "done" and not zipfile.is_zipfile(folder / "model.pt"):
                # The tables still hold.
                lost = f"{folder / 'model.pt'} {NO_MODEL}"
                record["notes"] = [*record.get("notes", []), lost]
        except DamagedFile as error:
            record |= {"status": "damaged", "error": str(error)}
        records.append(record | {"path": str(folder)})
        for name in names:
            tables[name].append(
                own.get(name, Table(TABLES[name], np.zeros((0, len(TABLES[name])))))
            )

    runs = pd.DataFrame(records)
    runs = runs.reindex(columns=list(dict.fromkeys([*RUN_KEYS, *FACTS, "sources", *runs.columns])))
    runs["diverged"] = runs.diverged.eq(True)
    return runs, {name: _stacked(runs, name, tables[name]) for name in names}


def setting_columns(runs: pd.DataFrame) -> list[str]:
    return [column for column in runs.columns if "." in column or column in ("device", "fast")]


def run_folders(out: Path) -> list[Path]:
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
    settings = flatten(stored := yaml.safe_load(text))
    for needed in ("env.id", "train.rounds", "train.collect", "device"):
        if needed not in settings:
            raise KeyError(needed)
    with suppress(TrunclabError):  # a later version's settings are shown as they are
        return flatten(stored_config(stored | {"seed": 0}).settings) | settings
    return settings


def _tables(folder: Path, record: dict[str, Any], names: list[str]) -> dict[str, Table]:
    """Those in `names`. The others are only checked."""
    stored = [name for name in TABLES if name in record.get("rows", {})]
    for name in stored:
        if name not in names:
            whole_lines(folder, name, record)
    return {name: read_table(folder, name, record) for name in stored if name in names}


def _stacked(runs: pd.DataFrame, name: str, tables: list[Table]) -> pd.DataFrame:
    """A metric that only some runs have is empty in the others."""
    columns = list(dict.fromkeys(column for table in tables for column in table.columns))
    owner = np.repeat(np.arange(len(runs)), [len(table.rows) for table in tables])
    rows, start = np.full((len(owner), len(columns)), np.nan), 0
    for own_columns, own in tables:
        rows[start : start + len(own), [columns.index(column) for column in own_columns]] = own
        start += len(own)
    whole = (WHOLE | ({"length"} if name == "episodes" else set())) & {*TABLES[name]}
    frame = pd.DataFrame(rows, columns=columns).astype(dict.fromkeys(whole, int))
    return pd.concat([runs[RUN_KEYS].iloc[owner].reset_index(drop=True), frame], axis=1)
