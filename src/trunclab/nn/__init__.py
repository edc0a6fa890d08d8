"""Networks, losses' helpers and the update, for algorithms that are written for one seed."""

from trunclab.nn.functional import (
    allowed,
    epsilon_greedy,
    gaussian_log_prob,
    of_action,
    standardized,
)
from trunclab.nn.layers import NoisyLinear, evaluating
from trunclab.nn.network import Network
from trunclab.nn.setup import Setup
from trunclab.nn.update import Target, Update

__all__ = [
    "Network",
    "NoisyLinear",
    "Setup",
    "Target",
    "Update",
    "allowed",
    "epsilon_greedy",
    "evaluating",
    "gaussian_log_prob",
    "of_action",
    "standardized",
]
