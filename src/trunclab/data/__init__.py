"""Where an agent's steps are kept: the replay buffer and the rollout buffer."""

from trunclab.data.replay import Batch, ReplayBuffer
from trunclab.data.rollout import Transitions
from trunclab.data.rollout_buffer import Minibatch, RolloutBuffer

__all__ = ["Batch", "Minibatch", "ReplayBuffer", "RolloutBuffer", "Transitions"]
