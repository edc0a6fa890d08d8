"""checkpoint.npz: all that one seed needs to go on exactly where it stopped."""

import io
import pickle
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.lib.npyio import NpzFile
from numpy.typing import NDArray

from trunclab.algorithms import Agent
from trunclab.jit.python_state import PythonState
from trunclab.results.files import DamagedFile, atomic

Checkpoint = dict[str, dict[str, NDArray[Any]]]  # arrays by part and name
NAME = "checkpoint.npz"
_NUMPY: list[Any] = [np.ndarray, np.dtype, np.zeros(0).__reduce__()[0], np.int64().__reduce__()[0]]
_NUMPY += {type(np.dtype(code)) for code in "?bhilqBHILQefd"}
_NUMPY += [bytes]  # the data of an empty array


def agent_state(agent: Agent, index: int) -> dict[str, NDArray[Any]]:
    """That seed's tensors; and, of a user's code, its `state_dict` and its plain variables."""
    stack, file = agent.setup.stack, io.BytesIO()
    stack.rehome()
    state: dict[str, Any] = {"tensors": [each[index].clone() for each in stack.tensors()]}
    with stack.revealed(index):
        if not stack.is_all_ours:
            python = PythonState(agent)
            state |= {"agent": agent.state_dict(), "variables": python.plain_values()}
            state["digest"] = python.digest.hex()
        torch.save(state, file)
    return {"state": np.frombuffer(file.getbuffer(), np.uint8)}


def restore_agent(agent: Agent, index: int, saved: dict[str, NDArray[Any]]) -> bool:
    """Whether all that the agent can reach in Python is again as it was."""
    stack = agent.setup.stack
    try:
        with torch.serialization.safe_globals(_NUMPY):
            state = torch.load(io.BytesIO(saved["state"].data), weights_only=True)
        for tensor, old in zip(stack.tensors(), state["tensors"], strict=True):
            tensor[index] = old
        if "agent" not in state:
            return True
        with stack.revealed(index):
            agent.load_state_dict(state["agent"])
            PythonState(agent).load_plain_values(state["variables"])
            return PythonState(agent).digest.hex() == state["digest"]
    except pickle.UnpicklingError, ValueError, RuntimeError:
        return False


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
