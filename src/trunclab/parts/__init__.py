"""What algorithms are built from, yours included. Seeds are the first axis, and never mix."""

from trunclab.fast.trust import replayable
from trunclab.parts.acting import at_random, epsilon_greedy, greedy, sampled
from trunclab.parts.agent import Agent, Array, Lanes, Metrics
from trunclab.parts.experience import Experience, Minibatch
from trunclab.parts.forward import Forward, Seen
from trunclab.parts.layers import Conv, Dropout, LayerNorm, Linear, NoisyLinear, evaluating
from trunclab.parts.maths import (
    allowed,
    gaussian_log_prob,
    linear_schedule,
    of_action,
    standardized,
)
from trunclab.parts.network import Network
from trunclab.parts.replay import Batch, Replay
from trunclab.parts.rollout import Rollout
from trunclab.parts.seeds import Seeds
from trunclab.parts.setup import Setup
from trunclab.parts.update import Target, Update
from trunclab.streams import Draws

__all__ = [
    "Agent", "Array", "Batch", "Conv", "Draws", "Dropout", "Experience", "Forward", "Lanes",
    "LayerNorm", "Linear", "Metrics", "Minibatch", "Network", "NoisyLinear", "Replay", "Rollout",
    "Seeds", "Seen", "Setup", "Target", "Update", "allowed", "at_random", "epsilon_greedy",
    "evaluating", "gaussian_log_prob", "greedy", "linear_schedule", "of_action", "replayable",
    "sampled", "standardized",
]  # fmt: skip
