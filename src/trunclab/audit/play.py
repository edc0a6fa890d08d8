"""Play an environment blindly, and note what the checks need to know."""

import math
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from hashlib import blake2b
from itertools import count

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from trunclab.spaces import Spaces


@dataclass
class Episode:
    seed: int
    actions: list[int] = field(default_factory=list)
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
    """Episodes of random play. Some repeat their actions, which reaches what dithering does not."""
    rng = np.random.default_rng(0)
    deadline, steps, episodes = time.monotonic() + seconds, 0, []
    for index in count():
        stickiness = (0.0, 0.0, 0.9, 1.0)[index % 4]
        actions = _random_actions(rng, spaces.actions, stickiness, longest, deadline)
        episodes.append(play(env, spaces, index, actions))
        steps += episodes[-1].length + 10  # a reset costs time too
        if steps > most_steps or time.monotonic() > deadline:
            break
    return episodes


def play(env: gym.Env, spaces: Spaces, seed: int, actions: Iterable[int]) -> Episode:
    row = np.empty(spaces.row_width, spaces.dtype)

    def remember(observation: object) -> None:
        spaces.encode(observation, row)
        if not np.isfinite(row).all():
            raise ValueError(f"an observation is not finite at step {episode.length}")
        kept = row.astype(np.float32).tobytes() if is_small(spaces) else blake2b(row.data).digest()
        episode.observations.append(kept)

    episode = Episode(seed)
    remember(env.reset(seed=seed)[0])
    for action in actions:
        observation, reward, terminated, truncated, _ = env.step(spaces.env_action(action))
        episode.actions.append(action)
        episode.rewards.append(float(np.asarray(reward).item()))
        if not math.isfinite(episode.rewards[-1]):
            raise ValueError(f"a reward is not finite at step {episode.length}")
        remember(observation)
        episode.terminated, episode.truncated = bool(terminated), bool(truncated)
        if terminated or truncated:
            break
    return episode


def _random_actions(
    rng: np.random.Generator, actions: int, stickiness: float, longest: int, deadline: float
) -> Iterator[int]:
    action = int(rng.integers(actions))
    for _ in range(longest):
        yield action
        if time.monotonic() > deadline:
            return
        if rng.random() >= stickiness:
            action = int(rng.integers(actions))
