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

from trunclab.algorithms import AGENTS, KEYS, build, users_code
from trunclab.errors import NOT_A_RUN, TrunclabError
from trunclab.parts import Agent, Seen, Setup
from trunclab.presets import load_config
from trunclab.results.files import DamagedFile, atomic, read_run
from trunclab.run.made_up import made_up_rows
from trunclab.run.masks import KnownMasks
from trunclab.run.migrations import migrated
from trunclab.run.surroundings import without_a_trace
from trunclab.spaces import Spaces
from trunclab.streams import Draws, Stream
from trunclab.truncation import Mode

Array = NDArray[Any]
WITNESSES = 16  # made-up observations, whose answers show whether code still means the same
NEEDED = ("agent", "network")  # the roles whose code a policy runs


class Policy:
    """One seed's agent, acting greedily. Only policies that see a clock read `step`.

    Observations and masks are as the environment gives them.
    """

    def __init__(self, agent: Agent, known_masks: Array, wrappers: dict[str, Any]) -> None:
        self.agent, self.network = agent, agent.network
        self._wrappers = {name: each.numpy() for name, each in wrappers.items()}
        self._spaces, self._known_masks = agent.setup.spaces, known_masks
        self._seen = Seen.empty(self._spaces, 1, 1)
        self._scale = agent.setup.features.reward_scale.numpy()[0, 0]

    def act(self, observation: Any, step: int = 0, mask: Any = None) -> Any:
        """The best action, as `env.step` takes it."""
        return self._spaces.env_action(
            self.agent.act(self._see(observation, step, mask), None)[0, 0]
        )

    def value(self, observation: Any, step: int = 0, mask: Any = None) -> float:
        """The state's value, in the training reward's own units."""
        return float(self.agent.value(self._see(observation, step, mask))[0, 0] * self._scale)

    def q_values(self, observation: Any, step: int = 0) -> NDArray[np.float32]:
        """A value for each action, allowed or not."""
        if not hasattr(self.agent, "q_values"):
            raise TrunclabError(f"{self.agent.config.algo.name} has no q_values; use policy.value")
        self._spaces.encode(observation, self._seen.rows[0, 0])
        self._seen.t[0, 0] = step
        return self.agent.q_values(self._seen)[0, 0] * self._scale

    def restore_wrappers(self, env: Any) -> None:
        """Give the observation wrappers of `env` the statistics with which training ended."""
        from trunclab.envs.state import restore_statistics

        restore_statistics(env, self._wrappers)

    def _see(self, observation: Any, step: int, mask: Any) -> Seen:
        seen, spaces = self._seen, self._spaces
        spaces.encode(observation, seen.rows[0, 0], mask)
        seen.t[0, 0] = step
        if spaces.masked and mask is None and not spaces.mask_key:
            known = self._known_masks
            seen.mask[:] = (
                known[int(seen.rows[0, 0, 0] - spaces.parts[0].low[0])] if len(known) else 0
            )
            if not seen.mask.any():
                raise TrunclabError(
                    "this policy learned with action masks, and knows nothing of masked actions; "
                    'pass mask=info["action_mask"] or mask=env.action_masks()'
                )
        return seen


class PolicyWriter:
    def __init__(self, agent: Agent, masks: KnownMasks) -> None:
        self._agent, self._masks, setup = agent, masks, agent.setup
        self._seen = seen = Seen.empty(setup.spaces, len(setup.seeds), WITNESSES)
        seen.rows[:] = made_up_rows(setup.spaces, Draws([0], Stream.STARTS), WITNESSES)
        seen.t[:] = np.arange(WITNESSES) * (setup.features.clock_limit or 0) // WITNESSES
        self._answers = _answers(agent, seen)
        own = users_code(agent.config).keys() & NEEDED
        self._sources = {role: _source(setup.plugins[role]) for role in sorted(own)}
        # A user's constant may happen to be as long as the stack. With one seed it still is.
        self._constants: set[str] = set()
        if own:
            alone = replace(setup.config, seeds=(0,), device="cpu")
            with without_a_trace(setup.code):
                single = build(Setup(alone, setup.spaces, setup.plugins, setup.mode, trains=False))
            self._constants = {
                k for k, x in single.network.state_dict().items() if x.shape[:1] != (1,)
            }

    def save(self, run_dir: Path, lane: int, wrappers: dict[str, Array]) -> None:
        setup = self._agent.setup

        def own(tensors: dict[str, Any]) -> dict[str, torch.Tensor]:
            whole = {name: torch.as_tensor(each).detach().cpu() for name, each in tensors.items()}
            return {
                name: (x[lane : lane + 1] if x.ndim and name not in self._constants else x).clone(
                    memory_format=torch.contiguous_format
                )
                for name, x in whole.items()
            }

        model = {
            "network": {
                "spaces": setup.spaces.to_dict(),
                "clock_limit": setup.features.clock_limit,
            },
            "weights": own(self._agent.network.state_dict()),
            "statistics": own(setup.features.state_dict()),
            "witness": own({"rows": self._seen.rows, "t": self._seen.t} | self._answers),
            "sources": self._sources,
            "wrappers": {name: torch.tensor(each) for name, each in wrappers.items()},
        } | own({"masks": self._masks.allowed})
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
    plugins: dict[str, Any] = {"agent": AGENTS.get(config.algo.agent)}
    for role, code in {"agent": agent, "network": network}.items():
        if name := users_code(config).get(role):
            if code is None:
                raise TrunclabError(
                    f"{run_dir} was trained with {KEYS[role]}={name}; import that, and call "
                    f"load_policy(run_dir, {role}={name.rpartition(':')[2]})"
                )
            plugins[role] = code

    mode = Mode(bootstraps=True, sees_clock=bool(model["network"]["clock_limit"]))
    with torch.random.fork_rng([]):
        loaded = build(Setup(config, spaces, plugins, mode, trains=False))
    changed = f"the code of {config.algo.name} has changed since {run_dir} was trained"
    try:
        loaded.network.eval().load_state_dict(model["weights"])
        loaded.setup.features.load_state_dict(model["statistics"])
    except RuntimeError as error:
        raise TrunclabError(f"{changed}: {' '.join(str(error).split())}") from None
    sources = [(old, _source(plugins[role])) for role, old in model["sources"].items()]
    is_edited = any(old and new and old != new for old, new in sources)
    if not allow_source_change and (is_edited or not _answers_the_same(loaded, model["witness"])):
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


def _answers(agent: Agent, seen: Seen) -> dict[str, Array]:
    """Not discrete actions, as rounding tips a near tie, but the outputs that they come from."""
    agent.setup.seeds.draws.seek(0)
    answers = {"values": np.array(agent.value(seen), np.float32)}
    actions = np.array(agent.act(seen, None), np.float32)
    if seen.spaces.is_continuous:
        return answers | {"actions": actions}
    for i, forward in enumerate(seen.forwards):
        outputs = forward(seen)
        answers[f"outputs {i}"] = np.array(outputs[0] if isinstance(outputs, tuple) else outputs)
    return answers


def _answers_the_same(agent: Agent, witness: dict[str, torch.Tensor]) -> bool:
    old = {name: tensor.numpy() for name, tensor in witness.items()}
    new = _answers(agent, Seen(agent.setup.spaces, old.pop("rows"), old.pop("t")))
    return all(
        name in new
        and new[name].shape == then.shape
        and np.allclose(new[name], then, atol=1e-3 * np.abs(then).max() + 1e-5, equal_nan=True)
        for name, then in old.items()
    )


def _source(code: Any) -> str:
    with suppress(OSError, TypeError):  # a notebook keeps no source of classes
        return hashlib.sha256(inspect.getsource(code).encode()).hexdigest()[:16]
    return ""
