"""From settings to an agent whose code, written for one seed, runs for a whole stack."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from trunclab.algorithms import Agent, stock_agents
from trunclab.config.plugins import resolve
from trunclab.config.schema import Config
from trunclab.envs.spaces import UNBOUNDED, Spaces
from trunclab.errors import UPGRADE, TrunclabError
from trunclab.jit import sealed
from trunclab.jit.placeholders import Fallback, GraphBreak
from trunclab.jit.python_state import Plugins, PythonState
from trunclab.nn import Setup
from trunclab.streams import Stream
from trunclab.training.surroundings import seed_globals
from trunclab.truncation import Mode

KEYS = {
    "agent": "algo.agent",
    "network": "algo.network",
    "objective": "algo.objective",
    "loss": "train.loss",
}


def users_code(config: Config) -> dict[str, str]:
    """The name of each part of the learner that is the user's, by role."""
    algo, loss = config.algo, config.train.loss
    named = {
        "agent": algo.agent if algo.agent not in stock_agents() else None,
        "network": algo.network,
        "objective": algo.objective,
        "loss": loss if ":" in loss else None,
    }
    return {role: name for role, name in named.items() if name}


def find_plugins(config: Config) -> Plugins:
    found = {role: resolve(KEYS[role], name) for role, name in users_code(config).items()}
    kind = found.setdefault("agent", stock_agents().get(config.algo.agent, object))
    if not (isinstance(kind, type) and issubclass(kind, Agent)):
        raise TrunclabError(f"algo.agent={config.algo.agent}: must be a subclass of trunclab.Agent")
    if "explore" not in kind.act.__code__.co_varnames and kind.act.__code__.co_argcount == 3:
        raise TrunclabError(f"algo.agent={config.algo.agent} has the old `act`. {UPGRADE}")
    return Plugins(found)


def fitted(config: Config, spaces: Spaces, kind: Any) -> Spaces:
    """The spaces as an agent of that kind sees them, if it can act in them."""
    bounds = (*spaces.action_low, *spaces.action_high)
    is_bounded = all(abs(bound) < UNBOUNDED for bound in bounds)
    kinds = {"box", *["bounded box"] * is_bounded} if spaces.is_continuous else {"discrete"}
    if kinds.isdisjoint(kind.action_spaces):
        if spaces.is_continuous and "bounded box" in kind.action_spaces:
            raise TrunclabError(
                f"{config.algo.name} needs finite bounds on the actions of {config.env.name}; give "
                "their real size, as in env.action_bound=1, or use algo=ppo"
            )
        fit = (f"algo={k}" for k, each in stock_agents().items() if kinds & {*each.action_spaces})
        raise TrunclabError(
            f"{config.env.name} has {'continuous' if spaces.is_continuous else 'discrete'} "
            f"actions, which {config.algo.name} cannot take; use {' or '.join(fit)}"
        )
    return spaces if kind.factors_actions else spaces.joint()


def construct(config: Config, spaces: Spaces, plugins: Plugins, mode: Mode, **how: bool) -> Agent:
    """The agent of the first of `config.seeds`, with plain tensors on the CPU."""
    setup = Setup(config, spaces, plugins, mode, **how)
    seed_globals(config.seeds[0], Stream.WEIGHTS, 0)
    constructor: Any = setup.plugin("agent")
    return constructor(setup)


def build(config: Config, spaces: Spaces, plugins: Plugins, is_eager: bool) -> Agent:
    """Construct each seed's agent, and let the first hold the tensors of all."""
    is_sealed = config.fast and sealed.is_sealed(plugins["agent"])
    is_all_ours = is_sealed and len(plugins) == 1
    shared = None if is_all_ours else PythonState(plugins)
    agent = construct(config, spaces, plugins, config.mode, is_eager=is_eager)
    is_exposed = shared is not None and shared.digest != PythonState(plugins).digest
    if is_exposed and len(config.seeds) > 1:
        raise Fallback("its constructor changes a variable that all seeds would share")
    alone = (replace(config, seeds=(seed,), device="cpu") for seed in config.seeds[1:])
    others = [construct(each, spaces, plugins, config.mode) for each in alone]
    states = [PythonState(each, follows_code=False, with_values=False) for each in (agent, *others)]
    if not is_eager and (why := needs_real_tensors(agent, states[0])):
        raise GraphBreak(why)
    if len({state.digest for state in states}) > 1:
        raise Fallback("its constructor makes something besides tensors that differs by seed")

    setup = agent.setup
    setup.stack.is_sealed, setup.stack.is_all_ours = is_sealed, is_all_ours
    setup.stack.is_exposed = is_exposed
    constants = set(map(id, shared.of_kind(Tensor))) if shared else set()
    tensors = [_without(state.of_kind(Tensor), constants) for state in states]
    setup.stack.hold(tensors, states[0].of_kind(nn.Module))
    for part in setup.parts:
        part.bind()
    return agent


def needs_real_tensors(agent: Agent, state: PythonState) -> str | None:
    if state.of_kind(torch.optim.Optimizer):
        return "it has an optimiser of torch.optim"
    return "it has an `observe` of its own" if agent.observes else None


def _without(tensors: Sequence[Tensor], ids: set[int]) -> list[Tensor]:
    return [each for each in tensors if id(each) not in ids]
