"""Tasks and wrappers that test what trunclab assumes of other people's environments."""

import random
import sys
import threading

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from toy_envs import Counter, Walk


class Repeat(gym.Wrapper):
    """A frame skip of four."""

    def step(self, action):
        for _ in range(4):
            result = self.env.step(action)
            if result[2] or result[3]:
                break
        return result


class PaysAtTimeout(gym.Wrapper):
    def step(self, action):
        observation, _, terminated, truncated, info = self.env.step(action)
        return observation, float(truncated), terminated, truncated, info


def skipping():
    return Repeat(gym.wrappers.TimeLimit(Counter(), 6))


def normalized():
    return gym.wrappers.NormalizeReward(gym.wrappers.NormalizeObservation(Counter()))


def clipped():
    return gym.wrappers.ClipReward(normalized(), -10, 10)


class Drawn(Counter):
    """Its constructor draws in every way there is, and every step shows what it drew."""

    observation_space = spaces.Box(0, 1, (5,))

    def __init__(self):
        super().__init__()
        sources = (np.random, random, np.random.default_rng(), random.Random(), self.np_random)
        self.drawn = np.float32([source.random() for source in sources])

    def observe(self):
        return self.drawn


class LateGlobals(Counter):
    observation_space = spaces.Box(-np.inf, np.inf, (3,))

    def observe(self):
        if self.t < 60:
            return np.zeros(3, np.float32)
        return np.float32([np.random.normal(), random.random(), random.gauss(0, 1)])


class Reused(Counter):
    def observe(self):
        self.__dict__.setdefault("buffer", np.zeros(1, np.float32))[:] = self.t
        return self.buffer


class Exits(Counter):
    def step(self, action):
        return sys.exit(0) if self.np_random_seed == 7 else super().step(action)


class Hangs(Counter):
    def step(self, action):
        threading.Event().wait()


class OneCopy(Walk):
    is_open = False

    def __init__(self):
        if OneCopy.is_open:
            raise RuntimeError("the licence is in use")
        OneCopy.is_open = True

    def close(self):
        OneCopy.is_open = False


class Curriculum(Counter):
    """It changes at its fourth episode, so the last ones alone replay well and restore wrongly."""

    episodes = 0

    def reset(self, **options):
        self.episodes += 1
        return super().reset(**options)

    def observe(self):
        return np.float32([self.t + 100 * (self.episodes > 3)])


class Steered(Counter):
    """Shows the action that it was given."""

    observation_space = spaces.Box(-np.inf, np.inf, (4,))
    action_space = spaces.Box(np.float32([1, -8, 0, -np.inf]), np.float32([3, 0, np.inf, np.inf]))

    def observe(self):
        return np.zeros(4, np.float32)

    def step(self, action):
        assert self.action_space.contains(action)
        return action, 0.0, False, False, {}


class Masked(Counter):
    """Allows fewer actions at each step, and none after the second."""

    action_space = spaces.MultiDiscrete([2, 3])

    def action_masks(self):
        return [[1, 1, 1, 0, 1], [0, 1, 1, 1, 0], [0, 0, 0, 0, 0]][self.t]

    def step(self, action):
        assert self.action_masks()[action[0]]
        assert self.action_masks()[2 + action[1]]
        return super().step(action)


class Mismasked(Masked):
    action_space = spaces.Discrete(4)


def renumbered():
    return gym.wrappers.TransformAction(Masked(), lambda action: [1, 0], spaces.Discrete(4))


class Pictured(Counter):
    observation_space = spaces.Dict(
        {"heading": spaces.Discrete(4), "view": spaces.Box(0, 255, (7, 7, 3), np.uint8)}
    )

    def observe(self):
        return {"heading": 3, "view": np.full((7, 7, 3), 200, np.uint8)}


class FarLimit(Walk):
    """Truncates itself at a step that random play never reaches."""

    edge = 0.6

    def flags(self):
        return bool(abs(self.x) > self.edge), self.t >= 200


class TruncatesOutside(Walk):
    def flags(self):
        return False, bool(abs(self.x) > 2)


class RarePrize(Counter):
    """One episode in `one_in` ends with a prize, which is less the later it comes."""

    observation_space = spaces.Discrete(1)

    def __init__(self, one_in):
        self.one_in = one_in

    def observe(self):
        return 0

    def step(self, action):
        self.t += 1
        won = self.np_random_seed % self.one_in == 0 and self.t > 5 + self.np_random_seed % 37
        return 0, won * (1 - self.t / 50), won, False, {}


def slipperier_lake():
    """Its table says that one move in ten slips, and in play two in three do."""
    claimed, lake = gym.make("FrozenLake-v1", success_rate=0.9), gym.make("FrozenLake-v1")
    claimed.unwrapped.step, claimed.unwrapped.reset = lake.unwrapped.step, lake.unwrapped.reset
    return claimed


gym.register("Skipping-v0", skipping)
gym.register("Counter-v0", Counter, max_episode_steps=12, reward_threshold=11)
gym.register("Cut-v0", Counter, kwargs={"truncate_at": 30}, reward_threshold=29)
