"""Tiny environments with known behaviour, good and bad."""

import os
import random
import threading
import time

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from trunclab.envs.rewards import batched


class Counter(gym.Env):
    """The observation counts steps, and every step pays 1."""

    observation_space = spaces.Box(0, np.inf, (1,))
    action_space = spaces.Discrete(2)

    def __init__(self, terminate_at=None, truncate_at=None):
        self.terminate_at, self.truncate_at = terminate_at, truncate_at

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.observe(), {}

    def step(self, action):
        self.t += 1
        return self.observe(), 1.0, self.t == self.terminate_at, self.t == self.truncate_at, {}

    def observe(self):
        return np.array([self.t], np.float32)


class Sloppy(Counter):
    """Reuses its float64 buffer, returns NumPy scalars and arrays, and counts actions from 5."""

    action_space = spaces.Discrete(2, start=5)

    def observe(self):
        self.__dict__.setdefault("buffer", np.zeros((1, 1)))[:] = self.t
        return self.buffer

    def step(self, action):
        assert action in (5, 6)
        observation, reward, terminated, truncated, _ = super().step(action)
        return observation, np.array([reward]), np.array([terminated]), int(truncated), None


class WrongShape(Counter):
    observation_space = spaces.Box(0, np.inf, (3,))


class Nested(Counter):
    """Pays 1 for repeating the cue, which is deep inside the observation."""

    observation_space = spaces.Dict(
        {
            "noise": spaces.Box(-1, 1, (2,)),
            "inner": spaces.Tuple((spaces.MultiBinary(2), spaces.Discrete(3, start=-1))),
            "dials": spaces.MultiDiscrete([2, 3]),
        }
    )
    action_space = spaces.MultiDiscrete([3, 2], start=[-1, 0])

    def observe(self):
        self.cue = int(self.np_random.integers(-1, 2))
        noise = self.np_random.uniform(-1, 1, 2).astype(np.float32)
        return {"dials": [1, 2], "inner": ([0, 1], self.cue), "noise": noise}

    def step(self, action):
        assert self.action_space.contains(action)
        reward = float(action[0] == self.cue)
        return self.observe(), reward, True, False, {}


class Spot(Counter):
    """A picture with a bright spot on the left or right. Naming the side pays 1."""

    def __init__(self, shape=(8, 8, 3)):
        self.observation_space = spaces.Box(0, 255, tuple(shape), np.uint8)

    def observe(self):
        self.side = int(self.np_random.integers(2))
        picture = np.zeros(self.observation_space.shape, np.uint8)
        picture[2, 1 + 5 * self.side] = 255
        return picture

    def step(self, action):
        reward = float(action == self.side)
        return self.observe(), reward, False, False, {}


class Walk(gym.Env):
    """A noisy walk along a line, which ends at either edge. The audit should find no fault."""

    observation_space = spaces.Box(-20, 20, (1,))
    action_space = spaces.Discrete(2)
    edge = 6

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.t = 0.0, 0
        return np.array([self.x], np.float32), {}

    def step(self, action):
        self.x += action - 0.5 + self.noise()
        self.t += 1
        return np.array([self.x], np.float32), self.reward(), *self.flags(), {}

    def noise(self):
        return self.np_random.normal(0, 0.3)

    def reward(self):
        return -abs(self.x)

    def flags(self):
        return bool(abs(self.x) > self.edge), False


class Unpicklable(Walk):
    """It also carries state from one episode to the next."""

    def __init__(self):
        self.lock, self.episodes = threading.Lock(), 0

    def reset(self, **kwargs):
        self.episodes += 1
        return super().reset(**kwargs)

    def reward(self):
        return -abs(self.x) + self.episodes


class Unseeded(Walk):
    def noise(self):
        return np.random.default_rng().normal(0, 0.3)


class Disguised(Walk):
    def flags(self):
        return bool(abs(self.x) > self.edge or self.t >= 30), False


class BothFlags(Walk):
    def flags(self):
        return (bool(abs(self.x) > self.edge),) * 2


class InnerLimit(Walk):
    def flags(self):
        return bool(abs(self.x) > self.edge), self.t >= 20


class NeverEnds(Walk):
    edge = np.inf


class ClockReward(Walk):
    def reward(self):
        return 1 / self.t**2


class GridClockReward(Walk):
    def noise(self):
        return 0.0

    def reward(self):
        return -abs(self.x) - 0.01 * self.t


class NoisyReward(GridClockReward):
    def reward(self):
        return self.np_random.normal(self.x)


class Slow(Walk):
    def noise(self):
        time.sleep(0.001)
        return super().noise()


class Breaks(Walk):
    """Goes wrong at step 3 of episodes whose seed is a multiple of `one_in`."""

    def __init__(self, how=None, one_in=1):
        self.how, self.one_in = how, one_in

    def step(self, action):
        observation, reward, *rest = super().step(action)
        if self.t == 3 and self.np_random_seed % self.one_in == 0:
            if self.how == "raise":
                raise RuntimeError("the simulator fell over")
            if self.how == "exit":
                os._exit(1)
            observation = observation * np.nan if self.how == "observation" else observation
            reward = {"reward": np.inf, "huge": 1e30}.get(self.how, reward)
        return observation, reward, *rest


def double_limit():
    return gym.wrappers.TimeLimit(gym.wrappers.TimeLimit(Walk(), 20), 50)


def registered_inner_limit():
    return gym.wrappers.TimeLimit(InnerLimit(), 20)


def limited_counter():
    return gym.wrappers.TimeLimit(Counter(), 3)


def told(step, bonus=0.0):
    """A user's reward function, written for one step at a time."""
    if step.terminated:
        return -10
    return 100 if step.timeout else step.observation[0] + bonus


def not_a_number(step):
    return float("nan")


class GlobalRandom(Walk):
    def reset(self, *, seed=None, options=None):
        np.random.seed(seed)
        random.seed(seed)
        return super().reset(seed=seed)

    def noise(self):
        return np.random.normal(0, 0.2) + random.gauss(0, 0.2)


class PriceList(Walk):
    """Sound up to a limit of 10, and broken past it. It also cannot be closed."""

    def reward(self):
        return ([1.0] * 11)[self.t]

    def close(self):
        raise AttributeError("no window")


class Bonus(Walk):
    def reward(self):
        return -abs(self.x) + 10 * (self.t % 20 == 0)


class Hurry(GridClockReward):
    """Pays only at the end, and less the later that is."""

    edge = 1.9

    def reward(self):
        return 1 - self.t / 50 if abs(self.x) > self.edge else 0.0


class Skip(gym.Wrapper):
    def step(self, action):
        result = self.env.step(action)
        return result if result[2] or result[3] else self.env.step(action)


def scaled_lake():
    return gym.wrappers.TransformReward(gym.make("FrozenLake-v1"), lambda reward: 100 * reward)


@batched
def vandal(step):
    step.observation[:] = step.next_observation[:] = 0
    step.reward[:] *= 2
    return step.reward / 2


def picky(step):
    if step.t == 0 and step.observation[0] > 0.045:
        raise ValueError("too far right")
    return step.reward


gym.register("Walk-v0", Walk, max_episode_steps=40)
