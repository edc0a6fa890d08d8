"""An agent's answers to made-up observations, which show whether code still means the same."""

from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from trunclab.algorithms import Agent
from trunclab.envs.spaces import Spaces
from trunclab.errors import TrunclabError
from trunclab.jit.sampling import OwnStream
from trunclab.nn import evaluating
from trunclab.streams import RNG, Stream

COUNT = 16


def witness(agent: Agent, index: int, given: dict[str, Tensor] | None = None) -> dict[str, Tensor]:
    """The observations, or those of `given`, and the answers of the seed that `agent` holds."""
    setup, features, device = agent.setup, agent.setup.features, agent.config.device
    rows = given["rows"] if given else torch.from_numpy(made_up_rows(setup.spaces))
    t = given["t"] if given else torch.arange(COUNT)[None] * (features.clock_limit or 0) // COUNT
    observation = features(rows.to(device), t.to(device), slice(index, index + 1))[0]
    mask = features.mask(rows[0].to(device))
    outputs: list[Any] = []
    before = numbers_of(agent.network)
    with evaluating(agent.network), OwnStream(RNG([0], Stream.NOISE)), ExitStack() as hooks:
        values = agent.value(observation.clone(), mask)
        for module in agent.network.modules():
            hooks.enter_context(module.register_forward_hook(lambda *x: outputs.append(x[-1])))
        actions = agent.act(observation.clone(), mask, False)
    set_numbers(agent.network, before)  # a network may count its calls
    size = setup.spaces.action_size
    for name, x, shapes in (
        ("value", values, [(COUNT,)]),
        ("act", actions, [(COUNT, size), (COUNT * size,)][: 1 + (size == 1)]),
    ):
        if not isinstance(x, Tensor) or x.shape not in shapes:
            found = list(x.shape) if isinstance(x, Tensor) else type(x).__name__
            raise TrunclabError(
                f"for {COUNT} observations, the agent's `{name}` must give a tensor of shape "
                f"{list(shapes[-1])}, not {found}"
            )
    answers = {"values": values[None]}
    if setup.spaces.is_continuous:
        answers["actions"] = actions.reshape(1, COUNT, size)
    elif outputs and isinstance(outputs[-1], Tensor):  # rounding could tip an action in a tie
        answers["outputs"] = outputs[-1][None]
    return {"rows": rows, "t": t} | {
        k: x.detach().float().cpu().clone() for k, x in answers.items()
    }


def answers_the_same(agent: Agent, old: dict[str, Tensor]) -> bool:
    new = witness(agent, 0, old)
    return all(
        name in new
        and new[name].shape == then.shape
        and new[name].allclose(then, atol=1e-3 * then.abs().max().item() + 1e-5, equal_nan=True)
        for name, then in old.items()
        if name not in ("rows", "t")
    )


def numbers_of(network: nn.Module) -> dict[str, dict[str, float]]:
    """Each module's plain numbers, such as a schedule's counter, which no state dict holds."""
    return {
        path: {
            k: x
            for k, x in vars(module).items()
            if type(x) in (int, float, bool) and k != "training"
        }
        for path, module in network.named_modules()
    }


def set_numbers(network: nn.Module, numbers: dict[str, dict[str, float]]) -> None:
    for path, module in network.named_modules():
        vars(module).update(numbers.get(path, {}))


def made_up_rows(spaces: Spaces) -> NDArray[Any]:
    """[1, COUNT, row_width] observations of the right kinds."""
    rng, columns = RNG([0], Stream.STARTS), []
    for part in spaces.parts:
        uniform = rng.uniform(COUNT, part.size)
        if part.kind == "category":
            columns.append(np.floor(part.low + uniform * (np.subtract(part.high, part.low) + 1)))
        elif part.kind == "pixel":
            columns.append(np.floor(256 * uniform))
        else:
            columns.append(uniform.round() if spaces.dtype == "uint8" else 2 * uniform - 1)
    if spaces.masked:
        uniform = rng.uniform(COUNT, *spaces.choices) * spaces.exists
        allowed = uniform >= np.minimum(uniform.max(axis=-1, keepdims=True), 0.5)
        columns.append(allowed.reshape(1, COUNT, -1))
    return np.concatenate(columns, axis=2).astype(spaces.dtype)
