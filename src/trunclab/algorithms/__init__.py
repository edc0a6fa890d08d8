"""The algorithms, a file each, and how one is built from settings."""

from typing import Any

from trunclab.algorithms.dqn import DQN
from trunclab.algorithms.ppo import PPO
from trunclab.algorithms.sac import SAC
from trunclab.algorithms.tabular import Tabular
from trunclab.config import Config
from trunclab.errors import TrunclabError
from trunclab.fast import trust
from trunclab.parts import Agent, Setup
from trunclab.parts.setup import Plugins
from trunclab.plugins import resolve

AGENTS: dict[str, type[Agent]] = {"dqn": DQN, "tabular": Tabular, "ppo": PPO, "sac": SAC}
KEYS = {
    "agent": "algo.agent",
    "network": "algo.network",
    "objective": "algo.objective",
    "loss": "train.loss",
}
trust.remember_definitions()


def users_code(config: Config) -> dict[str, str]:
    """The name of each part of the learner that is the user's, by role."""
    algo, loss = config.algo, config.train.loss
    named = {
        "agent": algo.agent if algo.agent not in AGENTS else None,
        "network": algo.network,
        "objective": algo.objective,
        "loss": loss if ":" in loss else None,
    }
    return {role: name for role, name in named.items() if name}


def find_plugins(config: Config) -> Plugins:
    found = {role: resolve(KEYS[role], name) for role, name in users_code(config).items()}
    return found if "agent" in found else found | {"agent": AGENTS[config.algo.agent]}


def build(setup: Setup) -> Agent:
    config, kind = setup.config, setup.plugins["agent"]
    if not (isinstance(kind, type) and issubclass(kind, Agent)):
        raise TrunclabError(f"algo.agent={config.algo.agent}: must be a subclass of trunclab.Agent")
    actions = "box" if setup.spaces.is_continuous else "discrete"
    if actions not in kind.action_spaces:
        fit = (f"algo={name}" for name, each in AGENTS.items() if actions in each.action_spaces)
        raise TrunclabError(
            f"{config.env.name} has {actions.replace('box', 'continuous')} actions, which "
            f"{config.algo.name} cannot take; use {' or '.join(fit)}"
        )
    constructor: Any = setup.plugin("agent")
    return constructor(setup)
