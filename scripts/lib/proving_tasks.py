"""The proving ground's tasks. Each takes `box=True` for continuous actions.

They are written as users write theirs: plain Gymnasium, in odd units, under common wrappers. The
right answers are in proving_ground.py. All of them assume the default discount of 0.99.
"""

import gymnasium as gym
import numpy as np
from gymnasium import spaces, wrappers


class Task(gym.Env):
    """A choice between two actions, which for a Box is the side of its middle."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,))

    def __init__(self, box):
        self.action_space = spaces.Box(20, 80, (1,)) if box else spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.float32([self.start()]), {}

    def step(self, action):
        is_high = action == 1 if np.ndim(action) == 0 else action[0] > 50
        state, reward, terminated = self.move(bool(is_high))
        return np.float32([state]), reward, terminated, False, {"is_success": terminated}


class Endless(Task):
    def start(self):
        return 0

    def move(self, is_high):
        return 0, 1.0, False


class Doors(Task):
    """The first step either takes `prize` and ends, or enters a loop that pays `wage` for ever.

    The loop is worth 100 wages. Under `terminal` with a limit of T it is worth
    1 / (1 - 0.99 (1 - 1 / T)): 50 at 100 steps, and 67 at 200.
    """

    def __init__(self, box, prize, wage=1.0, noise=0.0):
        super().__init__(box)
        self.prize, self.wage, self.noise = prize, wage, noise

    def start(self):
        self.is_inside = False
        return 0

    def move(self, is_high):
        if is_high and not self.is_inside:
            return 0, self.prize, True
        self.is_inside = True
        return 1, self.np_random.normal(self.wage, self.noise), False


class Thermostat(Task):
    """Each step moves a tenth up or down, and costs the distance from 0 beyond a fifth."""

    def start(self):
        self.place = int(self.np_random.choice([-10, 10]))
        return self.place / 10

    def move(self, is_high):
        self.place = int(np.clip(self.place + (1 if is_high else -1), -15, 15))
        return self.place / 10, -max(abs(self.place) - 2, 0) / 10, False


class Cue(Task):
    """Naming the side of the cue pays 1. The constructor draws which side is which."""

    def __init__(self, box, noise=0.0):
        super().__init__(box)
        self.noise, self.sign = noise, 1 if SIDES.random() < 0.5 else -1

    def start(self):
        self.cue = self.np_random.choice([-1, 1])
        return self.sign * self.cue * self.np_random.uniform(0.5, 1)

    def move(self, is_high):
        reward = self.np_random.normal(is_high == (self.cue > 0), self.noise)
        return self.start(), reward, False


class Corridor(Task):
    """Ten steps to the right reach the door. Each costs 1, and one in five slips back."""

    def start(self):
        self.place = 0
        return self.place

    def move(self, is_high):
        self.place = max(self.place + (1 if is_high != (self.np_random.random() < 0.2) else -1), 0)
        return self.place, -1.0, self.place == 10


class Standardize(gym.ObservationWrapper):
    """Running statistics in a wrapper of one's own."""

    count, mean, squares = 0, 0.0, 0.0

    def observation(self, x):
        self.count += 1
        change = x.astype(float) - self.mean
        self.mean = self.mean + change / self.count
        self.squares = self.squares + change * (x - self.mean)
        return np.float32((x - self.mean) / np.sqrt(self.squares / self.count + 1e-8))


SIDES = np.random.default_rng()


def in_units(env, money=1.0, length=1.0, origin=0.0):
    env = wrappers.TransformObservation(env, lambda x: origin + length * x, None)
    return wrappers.TransformReward(env, lambda reward: money * reward)


def normalized_and_clipped(env):
    """The stack that most PPO scripts use."""
    env = wrappers.NormalizeObservation(wrappers.RecordEpisodeStatistics(env))
    env = wrappers.TransformObservation(env, lambda x: x.clip(-10, 10), None)
    return wrappers.ClipReward(wrappers.NormalizeReward(env), -10, 10)


def endless(box=False):
    return in_units(wrappers.TimeLimit(Endless(box), 200), money=-300, origin=7)


def wage(box=False):
    return wrappers.TimeLimit(Doors(box, prize=80), 200)


def wage_in_dollars(box=False):
    return in_units(wrappers.TimeLimit(Doors(box, 62, noise=0.5), 100), 1000, 100, 2900)


def wage_in_mills(box=False):
    return in_units(wrappers.TimeLimit(Doors(box, 62), 100), 0.001, 1e-5)


def toll(box=False):
    return wrappers.TimeLimit(Doors(box, -56, wage=-1), 100)


def toll_with_frame_skip(box=False):
    return wrappers.RepeatAction(wrappers.TimeLimit(Doors(box, -228, -1, noise=1), 400), 4)


def toll_under_a_monitor(box=False):
    env = wrappers.RecordEpisodeStatistics(wrappers.TimeLimit(Doors(box, -5.7e4, -1e3), 100))
    return in_units(env, money=0.01, origin=-40)


def thermostat(box=False):
    return in_units(wrappers.TimeLimit(Thermostat(box), 100), 5000, 100, 2900)


def thermostat_in_mills(box=False):
    return in_units(wrappers.TimeLimit(Thermostat(box), 500), 0.0001, 0.01)


def cue(box=False):
    return Standardize(in_units(wrappers.TimeLimit(Cue(box), 100), origin=300))


def noisy_cue(box=False):
    return normalized_and_clipped(wrappers.TimeLimit(Cue(box, noise=1), 200))


def corridor(box=False):
    return wrappers.FrameStackObservation(wrappers.TimeLimit(Corridor(box), 100), 2)


def long_corridor(box=False):
    return in_units(wrappers.TimeLimit(Corridor(box), 500), 250, 1e4, 1e6)
