"""Environments that take their process down, hang, or have children."""

import ctypes
import multiprocessing
import os
import signal
import sys
import time

import gymnasium as gym
import numpy as np


class Fragile(gym.Env):
    """Pays 1 a step. The episodes of the run whose seed is `victim` go wrong in the way `how`."""

    observation_space = gym.spaces.Box(0, 1, (1,))
    action_space = gym.spaces.Discrete(2)

    def __init__(self, how=None, seed=None, victim=1):
        self.how = how if seed == victim else None

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        how, self.how = self.how, None
        if how == "exit":
            os._exit(0)
        if how == "segfault":
            ctypes.string_at(0)
        if how == "pre-empt":
            signal.raise_signal(signal.SIGUSR2)
        if how == "sleep":
            time.sleep(1000)
        if how == "freeze":
            ctypes.PyDLL(None).sigwait(bytes(128), bytes(8))  # no Python runs, no signal ends it
        if how == "spawn":
            child = multiprocessing.get_context("spawn").Process(target=sys.exit, args=(7,))
            child.start()
            child.join()
            assert child.exitcode == 7
        if how == "fork":
            child = multiprocessing.get_context("fork").Process(target=time.sleep, args=(1000,))
            child.start()
            time.sleep(0.1)
            child.terminate()
            child.join()
        return np.zeros(1, np.float32), 1.0, False, False, {}
