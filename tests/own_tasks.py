"""Tasks whose values and best actions are known."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Carousel(gym.Env):
    """Round and round three states, whatever the agent does."""

    observation_space = spaces.Discrete(3)
    pays = (1.0, 5.0, 20.0)

    def __init__(self, box=False):
        self.action_space = spaces.Box(-1, 1, (1,)) if box else spaces.Discrete(1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = 0
        return self.state, {}

    def step(self, action):
        reward, self.state = self.pays[self.state], (self.state + 1) % 3
        return self.state, reward, False, False, {}


class Dial(gym.Env):
    """One step. The best action is (3.5, -20), in bounds that are not symmetric."""

    observation_space = spaces.Box(-1, 1, (1,))
    action_space = spaces.Box(np.float32([2, -50]), np.float32([4, -10]))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        assert self.action_space.contains(action)
        miss = (action - [3.5, -20]) / [1, 20]
        return np.zeros(1, np.float32), -10 * float(miss @ miss), True, False, {}


class Forbidden(gym.Env):
    """Action k pays k, for two steps. The observation says which of the three is forbidden."""

    observation_space = spaces.Box(0, 2, (1,))
    action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.observe(), {}

    def observe(self):
        self.forbidden = int(self.np_random.integers(3))
        return np.float32([self.forbidden])

    def action_masks(self):
        return np.arange(3) != self.forbidden

    def step(self, action):
        assert action != self.forbidden
        return self.observe(), float(action), False, False, {}


class Faint(gym.Env):
    """Naming the sign of a tiny offset from 1,000 pays 100."""

    observation_space = spaces.Box(0, 2000, (1,))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observe(), {}

    def observe(self):
        self.side = int(self.np_random.integers(2))
        return np.float32([999.75 + self.side / 2])

    def step(self, action):
        reward = 100.0 * (action == self.side)
        return self.observe(), reward, False, False, {}


class Signpost(gym.Env):
    """Pays for naming the side of a spot in a picture, or the other side if a flag is up."""

    observation_space = spaces.Dict(
        {"flag": spaces.Discrete(2), "picture": spaces.Box(0, 255, (6, 6, 1), np.uint8)}
    )
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        flag, side = self.np_random.integers(2, size=2)
        self.answer, self.seen = flag ^ side, {"flag": flag, "picture": np.zeros((6, 6, 1), "u1")}
        self.seen["picture"][2, 1 + 3 * side] = 255
        return self.seen, {}

    def step(self, action):
        return self.seen, float(action == self.answer), True, False, {}


class Licensed(Faint):
    """Only one copy may be open."""

    is_open = False

    def __init__(self, is_strict=True):
        assert not (is_strict and Licensed.is_open), "the licence is in use"
        Licensed.is_open = True

    def close(self):
        Licensed.is_open = False
