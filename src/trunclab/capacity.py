"""How much room a run needs."""

from itertools import pairwise

from trunclab.architecture import Architecture
from trunclab.config import Config
from trunclab.spaces import Spaces

LARGE_FRAME_BYTES = 4096


def most_steps(config: Config) -> int | None:
    """An upper bound on a run's environment steps, if there is one."""
    collect, limit = config.train.collect, config.env.time_limit
    per_round = limit if collect == "episode" else collect
    return config.train.rounds * per_round if isinstance(per_round, int) else None


def replay_capacity(config: Config, spaces: Spaces) -> tuple[int, int]:
    """How many transitions, and how many frames, one seed's buffer holds."""
    transitions = min(config.train.buffer_size, most_steps(config) or config.train.buffer_size)
    # Each episode takes one frame more than it has steps. Large frames get room for episodes of
    # 8 steps on average; shorter ones make the buffer forget sooner.
    spare = transitions // 8 if _frame_bytes(spaces) >= LARGE_FRAME_BYTES else transitions
    return transitions, transitions + spare + spaces.frame_stack + 1


def bytes_per_seed(config: Config, architecture: Architecture) -> int:
    """An estimate of one seed's memory when its buffer is full, leaving out the environment's."""
    spaces, train = architecture.spaces, config.train
    transitions, frames = replay_capacity(config, spaces)
    replay = frames * _frame_bytes(spaces) + transitions * (24 + 32 * config.replay.prioritized)
    parameters = sum((a + 1) * b for a, b in pairwise(architecture.widths))
    parameters += sum(a * b * kernel**2 for a, b, kernel, _ in architecture.convolutions)
    activations = sum(architecture.widths) + spaces.width * (2 + len(architecture.convolutions))
    # Weights, target, two gradients, two moments, a checkpoint's copy; three passes, one back.
    return replay + 4 * (10 * parameters + 6 * train.batch_size * activations)


def _frame_bytes(spaces: Spaces) -> int:
    return spaces.width // spaces.frame_stack * (1 if spaces.dtype == "uint8" else 4)
