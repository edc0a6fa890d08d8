"""Tasks whose own step costs next to nothing, so that the benchmark sees trunclab's cost."""

import gymnasium as gym
import numpy as np


class Idle(gym.Env):
    observation_space = gym.spaces.Box(-1, 1, (4,), np.float32)
    action_space = gym.spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.observation = self.np_random.uniform(-1, 1, 4).astype(np.float32)
        return self.observation, {}

    def step(self, action):
        return self.observation, 1.0, False, False, {}


class Pictures(Idle):
    observation_space = gym.spaces.Box(0, 255, (84, 84, 1), np.uint8)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.observation = self.np_random.integers(256, size=(84, 84, 1), dtype=np.uint8)
        return self.observation, {}
