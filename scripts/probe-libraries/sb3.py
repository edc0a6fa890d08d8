"""Stable-Baselines3 or SBX in its default settings: sb3.py PACKAGE ALGORITHM ENV_ID [NOISE]"""

import sys
from importlib import import_module

import numpy as np
from stable_baselines3.common.noise import NormalActionNoise

package, algorithm, env_id, *noise = sys.argv[1:]
settings = {"action_noise": NormalActionNoise(np.zeros(1), np.array(noise, float))} if noise else {}
getattr(import_module(package), algorithm)("MlpPolicy", env_id, seed=0, **settings).learn(100_000)
