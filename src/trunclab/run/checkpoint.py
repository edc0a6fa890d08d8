"""checkpoint.npz: all that one seed needs to go on exactly where it stopped."""

import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.npyio import NpzFile
from numpy.typing import NDArray

from trunclab.results.files import DamagedFile, atomic

Checkpoint = dict[str, dict[str, NDArray[Any]]]  # arrays by part and name
NAME = "checkpoint.npz"


def write_checkpoint(run_dir: Path, checkpoint: Checkpoint) -> None:
    arrays: dict[str, Any] = {
        f"{part}.{name}": array
        for part, state in checkpoint.items()
        for name, array in state.items()
    }
    with atomic(run_dir / NAME) as file:
        np.savez(file, **arrays)


def read_checkpoint(run_dir: Path) -> Checkpoint:
    """Empty if there is none."""
    path = run_dir / NAME
    if not path.exists():
        return {}
    checkpoint: Checkpoint = {}
    try:
        with path.open("rb") as file, NpzFile(file) as arrays:  # checks each array's CRC
            for key, array in arrays.items():
                part, name = key.split(".", 1)
                checkpoint.setdefault(part, {})[name] = array
    except (OSError, ValueError, EOFError, NotImplementedError, zipfile.BadZipFile) as error:
        raise DamagedFile(path, error) from error
    return checkpoint


def remove_checkpoint(run_dir: Path) -> None:
    for name in (NAME, f".{NAME}.partial"):  # with any half-written one that a kill left
        (run_dir / name).unlink(missing_ok=True)
