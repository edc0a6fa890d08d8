"""A trained policy: model.pt, written and read."""

import hashlib
import inspect
import io
import pickle
import zipfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from trunclab.algorithms import Agent, stock_agents
from trunclab.config.presets import load_config
from trunclab.envs.spaces import Spaces
from trunclab.errors import NOT_A_RUN, TrunclabError
from trunclab.jit.python_state import Plugins
from trunclab.results.files import DamagedFile, atomic, read_run
from trunclab.training.build import KEYS, construct, users_code
from trunclab.training.migrations import migrated, unstacked
from trunclab.training.surroundings import numerical_settings
from trunclab.training.witness import answers_the_same, numbers_of, set_numbers, witness
from trunclab.truncation import Mode

Array = NDArray[Any]
NEEDED = ("agent", "network")  # the roles whose code a policy runs


class Policy:
    """One seed's agent, acting greedily. Only policies that see a clock read `step`.

    Observations and masks are as the environment gives them.
    """

    def __init__(self, agent: Agent, known_masks: Array, wrappers: dict[str, Any]) -> None:
        self.agent, self.network = agent, agent.network
        self._wrappers = {name: each.numpy() for name, each in wrappers.items()}
        self._spaces, self._known_masks = agent.setup.spaces, known_masks
        self._scale = agent.setup.features.reward_scale.numpy()[0, 0]

    @torch.no_grad()
    def act(self, observation: Any, step: Any = 0, mask: Any = None) -> Any:
        """The best action, as `env.step` takes it; for a batch, as a vector environment does."""
        part, first = self._spaces.parts[0], observation
        for key in part.path:
            first = first[key]
        if np.ndim(first) != len(part.shape) + 1 or np.shape(first)[1:] != part.shape:
            action = self.agent.act(*self._see(observation, step, mask), False)
            return self._spaces.env_action(action.numpy().ravel())
        observation = observation if part.path else np.asarray(observation)
        if part.shape == self._spaces.plain_shape:
            rows = observation.astype(np.float32)
        else:
            each = range(len(first))
            rows = np.stack([self._row(_item(observation, i), _item(mask, i)) for i in each])
        actions = self.agent.act(*self._features(rows, step), False).numpy()
        return self._spaces.env_action(actions.reshape(len(rows), -1))

    @torch.no_grad()
    def value(self, observation: Any, step: int = 0, mask: Any = None) -> float:
        """The state's value, in the training reward's own units."""
        return float(self.agent.value(*self._see(observation, step, mask))[0] * self._scale)

    @torch.no_grad()
    def q_values(self, observation: Any, step: int = 0) -> NDArray[np.float32]:
        """A value for each action, allowed or not."""
        if not hasattr(self.agent, "q_values"):
            raise TrunclabError(f"{self.agent.config.algo.name} has no q_values; use policy.value")
        seen, _ = self._see(observation, step, None, needs_mask=False)
        return self.agent.q_values(seen).numpy()[0] * self._scale

    def restore_wrappers(self, env: Any) -> None:
        """Give the observation wrappers of `env` the statistics with which training ended."""
        from trunclab.envs.state import restore_statistics

        restore_statistics(env, self._wrappers)

    def _see(
        self, observation: Any, step: int, mask: Any, needs_mask: bool = True
    ) -> tuple[Any, Any]:
        return self._features(self._row(observation, mask, needs_mask)[None], step)

    def _features(self, rows: Array, step: Any) -> tuple[Any, Any]:
        features, batch = self.agent.setup.features, torch.from_numpy(rows)
        steps = torch.as_tensor(step).expand(1, len(rows))
        return features(batch[None], steps)[0], features.mask(batch)

    def _row(self, observation: Any, mask: Any, needs_mask: bool = True) -> Array:
        spaces, known = self._spaces, self._known_masks
        row = np.zeros(spaces.row_width, spaces.dtype)
        spaces.encode(observation, row, mask)
        if needs_mask and spaces.masked and mask is None and not spaces.mask_key:
            row[spaces.width :] = known[int(row[0] - spaces.parts[0].low[0])] if len(known) else 0
            if not row[spaces.width :].any():
                raise TrunclabError(
                    "this policy learned with action masks, and knows nothing of masked actions; "
                    'pass mask=info["action_mask"] or mask=env.action_masks()'
                )
        return row


def _item(batch: Any, index: int) -> Any:
    """A vector environment batches each part of a Dict or Tuple by itself."""
    if isinstance(batch, dict):
        return {key: _item(part, index) for key, part in batch.items()}
    if isinstance(batch, tuple):
        return tuple(_item(part, index) for part in batch)
    return None if batch is None else batch[index]


def save_policy(
    run_dir: Path, agent: Agent, index: int, masks: Array, wrappers: dict[str, Array]
) -> None:
    setup, roles = agent.setup, sorted(users_code(agent.config).keys() & NEEDED)
    statistics = {name: x[index : index + 1] for name, x in setup.features.state_dict().items()}
    with setup.stack.revealed(index):
        weights, answers = _copied(agent.network.state_dict()), witness(agent, index)
    model = {
        "network": {"spaces": setup.spaces.to_dict(), "clock_limit": setup.features.clock_limit},
        "weights": weights,
        "numbers": numbers_of(agent.network) if roles else {},
        "statistics": _copied(statistics),
        "witness": answers,
        "sources": {role: _source(setup.plugins[role]) for role in roles},
        "wrappers": {name: torch.tensor(each) for name, each in wrappers.items()},
        "masks": torch.tensor(masks[None]),
    }
    # torch.save hides a full disk behind an error of its own, so it writes to memory.
    buffer = io.BytesIO()
    torch.save(model, buffer)
    with atomic(run_dir / "model.pt") as file:
        file.write(buffer.getbuffer())


def load_policy(
    run_dir: str | Path, *, agent: type | None = None, network: Any = None,
    allow_source_change: bool = False,
) -> Policy:  # fmt: skip
    """The final policy of the run in `<out>/<cell>/seed_<k>`. It imports nothing that a file names.

    So if the run had your own `algo.agent` or `algo.network`, hand that class in.
    """
    run_dir = Path(run_dir)
    model, config = _read_model(run_dir), replace(load_config(run_dir), device="cpu")
    spaces = Spaces.from_dict(model["network"]["spaces"])
    model, config = migrated(model, config, spaces)
    plugins = Plugins(agent=stock_agents().get(config.algo.agent))
    for role, code in {"agent": agent, "network": network}.items():
        if name := users_code(config).get(role):
            if code is None:
                raise TrunclabError(
                    f"{run_dir} was trained with {KEYS[role]}={name}; import that, and call "
                    f"load_policy(run_dir, {role}={name.rpartition(':')[2]})"
                )
            plugins[role] = code

    mode = Mode(bootstraps=True, sees_clock=bool(model["network"]["clock_limit"]))
    with numerical_settings(config):
        loaded = construct(config, spaces, plugins, mode)
    if model["format"] < 3:
        model["weights"] = unstacked(model["weights"], loaded.network)
    changed = f"the code of {config.algo.name} has changed since {run_dir} was trained"
    try:
        loaded.network.eval().load_state_dict(model["weights"])
        set_numbers(loaded.network, model.get("numbers", {}))
        loaded.setup.features.load_state_dict(model["statistics"])
    except RuntimeError as error:
        raise TrunclabError(f"{changed}: {' '.join(str(error).split())}") from None
    sources = [(old, _source(plugins[role])) for role, old in model["sources"].items()]
    is_edited = any(old and new and old != new for old, new in sources)
    if not allow_source_change and (is_edited or not answers_the_same(loaded, model["witness"])):
        raise TrunclabError(
            f"{changed}. Go back to that code, or pass allow_source_change=True to use the old "
            "weights in the new."
        )
    return Policy(loaded, model["masks"][0].numpy(), model.get("wrappers", {}))


def _read_model(run_dir: Path) -> dict[str, Any]:
    if not (run_dir / "run.json").is_file():
        raise TrunclabError(NOT_A_RUN.format(run_dir))
    if (status := (record := read_run(run_dir))["status"]) != "done":
        raise TrunclabError(f"{run_dir} has no policy, because its status is {status}")
    path = run_dir / "model.pt"
    try:
        with zipfile.ZipFile(path) as archive:  # torch.load does not verify checksums
            if archive.testzip() is not None:
                raise DamagedFile(path, "a checksum does not match")
        return torch.load(path, weights_only=True) | {"format": record["format"]}
    except (OSError, zipfile.BadZipFile, RuntimeError, pickle.UnpicklingError) as error:
        raise DamagedFile(path, str(error).splitlines()[0]) from error


def _copied(tensors: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """A view would bring all that it is a view of into the file."""
    return {
        k: x.detach().cpu().clone(memory_format=torch.contiguous_format) for k, x in tensors.items()
    }


def _source(code: Any) -> str:
    with suppress(OSError, TypeError):  # a notebook keeps no source of classes
        return hashlib.sha256(inspect.getsource(code).encode()).hexdigest()[:16]
    return ""
