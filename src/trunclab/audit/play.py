"""Play an environment blindly, and note what the checks need to know."""

import math
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from hashlib import blake2b
from itertools import count

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from trunclab.envs.spaces import Spaces
from trunclab.envs.trial import Action, Chooser, at_random, moments


@dataclass
class Episode:
    seed: int
    actions: list[Action] = field(default_factory=list)
    # The start and the result of each step: small observations as float32, others as a digest.
    observations: list[bytes] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)
    terminated: bool = False
    truncated: bool = False

    @property
    def length(self) -> int:
        return len(self.actions)


def is_small(spaces: Spaces) -> bool:
    return spaces.row_width <= 128


def as_numbers(observations: list[bytes]) -> NDArray[np.float32]:
    """Small observations as rows."""
    return np.frombuffer(b"".join(observations), np.float32).reshape(len(observations), -1)


def explore(
    env: gym.Env, spaces: Spaces, longest: int, seconds: float, most_steps: int
) -> list[Episode]:
    """Episodes of random play, until the time or the steps are spent."""
    deadline, steps, episodes = time.monotonic() + seconds, 0, []
    for seed in count():
        episodes.append(_play(env, spaces, seed, at_random(spaces, seed), longest, deadline))
        steps += episodes[-1].length + 10  # a reset costs time too
        if steps > most_steps or time.monotonic() > deadline:
            break
    return episodes


def replay(env: gym.Env, spaces: Spaces, seed: int, actions: Iterable[Action]) -> Episode:
    remaining = iter(actions)
    return _play(env, spaces, seed, lambda row: next(remaining, None), math.inf, math.inf)


def _play(
    env: gym.Env, spaces: Spaces, seed: int, choose: Chooser, longest: float, deadline: float
) -> Episode:
    episode = Episode(seed)
    for t, (row, action, reward, *flags) in enumerate(moments(env, spaces, seed, choose)):
        if not (math.isfinite(reward) and (flags[0] or np.isfinite(row).all())):
            what = "an observation" if math.isfinite(reward) else "a reward"
            raise ValueError(f"{what} is not finite at step {t}")
        row = np.nan_to_num(row) if flags[0] else row  # no target reads a terminal observation
        kept = row.astype(np.float32).tobytes() if is_small(spaces) else blake2b(row.data).digest()
        episode.observations.append(kept)
        if t:
            episode.actions.append(action)
            episode.rewards.append(reward)
            episode.terminated, episode.truncated = flags
            if t == longest or time.monotonic() > deadline:
                break
    return episode
