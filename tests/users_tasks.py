"""Tasks as users write them. Each docstring has the right score."""

import os
import secrets
import threading

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces, wrappers
from odd_envs import PaysAtTimeout
from stable_baselines3.common.atari_wrappers import ClipRewardEnv, EpisodicLifeEnv
from stable_baselines3.common.monitor import Monitor
from toy_envs import Counter, Walk

OWN_GENERATOR = np.random.default_rng()
STEPS = []
SIMULATORS = {}


class Game(Counter):
    """Three lives of four steps, and 10 points a step: 120 in 12 steps."""

    def __init__(self):
        super().__init__(terminate_at=12)
        self.ale, self.t = self, 0

    def lives(self):
        return 3 - self.t // 4

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, 10.0, *rest


def lives(limit=None, monitor=Monitor):
    game = wrappers.TimeLimit(Game(), limit) if limit else Game()
    return ClipRewardEnv(EpisodicLifeEnv(monitor(game)))


class OwnMonitor(gym.Wrapper):
    def step(self, action):
        *result, info = self.env.step(action)
        t = self.unwrapped.t
        return *result, {"episode": {"r": 10.0 * t, "l": t}} if any(result[2:]) else info


def strictly_monitored():
    return Monitor(wrappers.TimeLimit(Counter(), 20), allow_early_resets=False)


def clipped_over_own_monitor():
    return wrappers.ClipReward(OwnMonitor(Game()), 0, 1)


def lives_under_own_monitor():
    return lives(monitor=OwnMonitor)


class ClippedNormalizer(wrappers.NormalizeReward):
    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, min(reward, 10), *rest


def subclassed_normalizer():
    return wrappers.RecordEpisodeStatistics(ClippedNormalizer(wrappers.TimeLimit(Counter(), 20)))


class Guess(gym.Env):
    """Naming the side of a cue pays 1, for 10 steps: 10 at best, and 5 by chance."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,))

    def __init__(self, box=False, money=1.0, length=1.0, origin=0.0):
        self.action_space = spaces.Box(-1, 1, (1,)) if box else spaces.Discrete(2)
        self.money, self.length, self.origin = money, length, origin

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.observe(), {}

    def observe(self):
        self.side = int(self.np_random.integers(2))
        return np.float32([self.origin + self.length * self.side])

    def step(self, action):
        is_right, self.t = (np.ravel(action)[0] > 0) == self.side, self.t + 1
        info = {"is_success": is_right, "side": self.side, "word": "text"}
        return self.observe(), self.money * is_right, False, self.t == 10, info


class Held(Guess):
    """The cue stays for an episode, so one episode's statistics say nothing of it."""

    def observe(self):
        return super().observe() if self.t == 0 else np.float32([self.side])


class Standardize(gym.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.lock, self.moments = threading.Lock(), wrappers.utils.RunningMeanStd(shape=(1,))

    def observation(self, x):
        self.moments.update(x[None])
        return np.float32((x - self.moments.mean) / np.sqrt(self.moments.var + 1e-8))


def own_normalizer(**kwargs):
    return Standardize(Held(**kwargs))


class Secret(Counter):
    """Its constructor draws the one action of eight that pays, and every step shows it."""

    action_space = spaces.Discrete(8)

    def __init__(self, source):
        super().__init__(truncate_at=5)
        self.secret = {
            "torch": lambda: int(torch.randint(8, ())),
            "module": lambda: int(OWN_GENERATOR.integers(8)),
            "system": lambda: secrets.randbelow(8),
        }[source]()

    def step(self, action):
        observation, _, *flags, _ = super().step(action)
        reward = (action == self.secret) + self.secret / 100
        return observation, reward, *flags, {"secret": self.secret}


class Draws(Walk):
    """It draws at every step, from something that is not its own."""

    def __init__(self, source):
        self.source = source

    def reset(self, **options):
        self.fresh = np.random.default_rng()
        return super().reset(**options)

    def noise(self):
        return {
            "space": lambda: self.action_space.sample() - 0.5,
            "fresh": self.fresh.normal,
            "module": OWN_GENERATOR.normal,
            "torch": lambda: torch.randn(()).item(),
        }[self.source]()


class Remote(Walk):
    """Its state is in a simulator elsewhere, to which it holds a number."""

    def __init__(self):
        self.handle = max(SIMULATORS, default=0) + 1
        SIMULATORS[self.handle] = 0

    def reward(self):
        SIMULATORS[self.handle] += 1
        return SIMULATORS[self.handle]

    def close(self):
        del SIMULATORS[self.handle]


class RemoteWithoutClose(Counter):
    def __init__(self):
        super().__init__(truncate_at=10)
        self.handle, self.both = len(STEPS), np.zeros(2)
        self.view = self.both[:1]
        STEPS.append(0)

    def reset(self, **options):
        STEPS[self.handle] = self.both[0] = 0
        return super().reset(**options)

    def step(self, action):
        STEPS[self.handle] += 1
        self.both += 1
        observation, _, *rest = super().step(action)
        return observation, STEPS[self.handle] + self.view[0], *rest


class MaskInObservation(Counter):
    """Only one action of four is allowed, and no other may be taken."""

    action_space = spaces.Discrete(4)
    observation_space = spaces.Dict(x=spaces.Box(0, 1), action_mask=spaces.MultiBinary(4))

    def observe(self):
        self.allowed = self.np_random.integers(4)
        return {"x": np.zeros(1, np.float32), "action_mask": np.eye(4, dtype=np.int8)[self.allowed]}

    def step(self, action):
        assert action == self.allowed
        return super().step(action)


class Codes(Guess):
    """The cue is a 0 or a 1, in one byte of a picture."""

    def __init__(self, shape=(7, 7, 3)):
        super().__init__()
        self.observation_space = spaces.Box(0, 255, tuple(shape), np.uint8)

    def observe(self):
        picture = np.zeros(self.observation_space.shape, np.uint8)
        picture.flat[picture.size // 2] = super().observe()[0]
        return picture


def stacked():
    return wrappers.FrameStackObservation(Codes((40, 40, 3)), 4)


class BlowsUp(Guess):
    def step(self, action):
        observation, reward, _, truncated, info = super().step(action)
        if self.np_random.random() < 0.05:
            return observation * np.nan, reward, True, False, info
        return observation, reward, False, truncated, info


class Echo(Counter):
    """Pays its action."""

    def __init__(self, low, high, dtype="float32"):
        super().__init__(truncate_at=1)
        self.action_space = spaces.Box(low, float(high), (1,), np.dtype(dtype))

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, float(action[0]), *rest


def clipped_actions():
    return wrappers.ClipAction(Echo(2, 4))


class Coin(Counter):
    """One step, which pays 1 with a chance of `heads`."""

    def __init__(self, heads=0.8):
        super().__init__()
        self.heads = heads

    def step(self, action):
        won = self.np_random.random() < self.heads
        return self.observe(), float(won), True, False, {"is_success": True} if won else {}


class ManyActions(Counter):
    action_space = spaces.Discrete(16_384)


class Counted(Walk):
    edge = np.inf

    def step(self, action):
        STEPS.append(action)
        return super().step(action)


def counted_under_stock_wrappers():
    env = wrappers.TransformReward(wrappers.RecordEpisodeStatistics(Counted()), lambda r: 2 * r)
    return PaysAtTimeout(Monitor(wrappers.FrameStackObservation(env, 2)))


class CountedCurriculum(Counted):
    """Nothing shows that it counts its episodes until the 59th."""

    episodes = 0

    def reset(self, **options):
        self.episodes += 1
        return super().reset(**options)

    def reward(self):
        return float(self.episodes > 57)


class CurriculumOnItsClass(Counted):
    episodes = 0

    def reset(self, **options):
        CurriculumOnItsClass.episodes += 1
        return super().reset(**options)


class NoisyCurriculum(Counter):
    """A step pays 1 in ten episodes, and then 2, with noise that no seed fixes."""

    episodes = 0

    def reset(self, **options):
        self.episodes += 1
        return super().reset(**options)

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, 1 + (self.episodes > 10) + 1e-12 * int.from_bytes(os.urandom(3)), *rest
